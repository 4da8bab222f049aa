"""Figures of the losses and of their bounds' Γ, which need no trained model."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.losses.catalog import PAPER_AUXILIARIES
from hbounds.losses.spec import LossSpec
from hbounds.reporting.figures.canvas import DASHES, finished, laid_out
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.sweep import Sweep
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting

_BOUND = "Γ(r)"


def definitions(sweep: Sweep) -> Iterator[Drawing]:
    """Those that speak of a loss in the sweep."""
    names = {choice.spec.built_in for choice in sweep.plan.config.losses}
    if any(name.startswith("constrained/") for name in names):
        caption = (
            "The paper's Figure 1. Left: the auxiliary functions, with ρ = 0.8. Right: the "
            "sharpest proved Γ for the constrained losses. The dashed curves are as printed, and "
            "fail from three classes on."
        )
        auxiliaries = [{"rho": "rho:rho=0.8"}.get(name, name) for name in PAPER_AUXILIARIES]
        specs = [LossSpec.parse(f"constrained/{name}") for name in auxiliaries]
        lines = _lines(specs, lambda loss, t: loss.auxiliary(t))
        draw = partial(_draw, lines, "t", "Φ(t)", None)
        title = "the auxiliaries and their bounds"
        yield Drawing("figure-1", Section.THEORY, title, caption, draw, lines)
    if "c_loss" in names:
        caption = (
            "The C-loss at u = 1 tends to max/hinge as T → 0. Left: the loss at three classes when "
            "the rivals tie. Right: its bound loosens towards the dotted floor of ½ that Theorem 6 "
            "puts under max/hinge."
        )
        specs = [LossSpec.parse(f"c_loss:T={T}") for T in (1, 0.5, 0.2, 0.05)]
        lines = _lines(specs, lambda loss, t: loss(t[:, None] * t.new_tensor([1, 0, 0]), 0 * t))
        draw = partial(_draw, lines, "margin", "loss", 0.5)
        yield Drawing("c-loss", Section.THEORY, "the C-loss and its bound", caption, draw, lines)


def _lines(specs: list[LossSpec], value: Callable[[Any, Any], Any]) -> pd.DataFrame:
    """Each loss's values, whose `standing` is `loss`, and its least Γ of each at three classes."""
    import torch

    t = torch.linspace(-2, 2, 201)
    r = np.linspace(0, 1, 101) ** 2
    lines = []
    for spec in specs:
        setting = Setting(3, spec.parameters)
        least: dict[str, Any] = {}
        for bound in results_for(spec.name, setting):
            if bound.transform and not bound.obstacle(setting):
                standing = bound.standing(setting)
                allowed = bound.transform(setting)(r)
                least[standing] = np.minimum(least.get(standing, np.inf), allowed)
        curves = [("loss", t.numpy(), value(spec.build(), t).numpy())]
        curves += [(standing, r, allowed) for standing, allowed in least.items()]
        lines += [(str(spec), *curve) for curve in curves]
    frame = pd.DataFrame(lines, columns=["loss", "standing", "x", "y"])
    return frame.explode(["x", "y"], ignore_index=True).astype({"x": float, "y": float})


def _draw(lines: pd.DataFrame, x: str, y: str, floor: float | None) -> Figure:
    lines = lines.assign(panel=np.where(lines.standing == "loss", y, _BOUND))
    grid = sns.FacetGrid(lines, col="panel", col_order=[y, _BOUND], sharex=False, sharey=False)
    grid.map_dataframe(
        sns.lineplot,
        x="x",
        y="y",
        hue="loss",
        size="loss",  # two losses can share a bound, so each later line is thinner
        sizes=(0.9, 2.4),
        style="standing",
        dashes={"loss": "", **DASHES},
        estimator=None,
    )
    grid.add_legend(label_order=list(lines.loss.unique()))
    left, right = grid.axes.flat
    if floor:
        right.axhline(floor, color="black", linestyle=":")
    figure = finished(grid, "", height=1.4)
    left.set(xlabel=x, ylim=(0, 4))
    right.set(xlabel="surrogate regret r", xlim=(0, 1), ylim=(0, 1.5))
    return laid_out(figure)
