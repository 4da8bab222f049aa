"""Figures of the losses and bounds themselves."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.losses.catalog import PAPER_AUXILIARIES
from hbounds.losses.spec import LossSpec
from hbounds.reporting.figures.canvas import (
    BOUND_LINES,
    WIDTH,
    Drawing,
    Facets,
    Sweep,
    logarithmic,
    with_legend,
)
from hbounds.reporting.figures.looks import coloured, mean_lines
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting

_NEEDS = {
    "proved": "a proved bound",
    "refuted": "a false printed one",
    "conjectured": "your conjecture",
}


def calibration(sweep: Sweep) -> Iterator[Drawing]:
    for classes, points in sweep.tables["calibration"].groupby("classes"):
        caption = (
            f"{classes} classes, no adversary, and a complete set, whose scores can be any real "
            "numbers: the least surrogate regret r that a "
            "search found for each target regret t, beside what each bound requires. Dividing by "
            "t or t², as each panel says, makes a bound κr or √(κr), with a constant κ, a level "
            "line. A point below a line refutes it, and where r is "
            "0 no bound can exist. Of several proved bounds, the higher line is the sharper."
        )
        name, title = (
            f"calibration-{classes}-classes",
            f"the best possible bounds at {classes} classes",
        )
        draw = partial(_calibration, sweep, classes, points)
        yield Drawing(name, title, caption, draw, points.drop(columns="loss_key"))


def _calibration(sweep: Sweep, classes: int, points: pd.DataFrame) -> Figure:
    stated, r = sweep.tables["tightness"].query("classes == @classes"), np.geomspace(1e-9, 100, 400)
    squared = stated.groupby("loss").exponent.max() > 1.5
    titles = points.loss + points.loss.map(squared).map({True: "\nr / t²", False: "\nr / t"})
    for ax, curve in (grid := Facets(points, titles)):
        power = 2 if squared[loss := curve.loss.iloc[0]] else 1
        scaled = curve.surrogate_regret / curve.target_regret**power
        ax.plot(curve.target_regret, scaled, "o", markersize=2.5, label="least r found")
        for bound in stated[(stated.loss == loss) & stated["transform"].notna()].itertuples():
            allowed = sweep.transform(bound, classes)(r).clip(min=1e-9)
            said = np.append(True, allowed[:-1] < 1)  # up to the first r that allows any t
            line: Any = {
                "dashes": BOUND_LINES[bound.standing],
                "label": f"r that {_NEEDS[bound.standing]} needs",
            }
            ax.plot(allowed[said], (r / allowed**power)[said], "k", linewidth=0.9, **line)
        top = max(1.15 * scaled.max(), 1e-3)
        ax.set(xlim=(-0.04, 1.04), ylim=(-0.05 * top, top))
        if scaled.max() > 5 * scaled.min() > 0 and power == 2:
            ax.set_ylim(scaled.min() / 2.2, 1.4 * scaled.max())
            logarithmic(ax, "y")
    return grid.finished("target regret t")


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
        draw = partial(_definition, lines, "t", "Φ(t)", None)
        yield Drawing("figure-1", "the auxiliaries and their bounds", caption, draw, lines)
    if "c_loss" in names:
        caption = (
            "The C-loss at u = 1 tends to max/hinge as T → 0. Left: the loss at three classes when "
            "the rivals tie. Right: its bound loosens towards the floor of ½ that Theorem 6 puts "
            "under max/hinge."
        )
        specs = [LossSpec.parse(f"c_loss:T={T}") for T in (1, 0.5, 0.2, 0.05)]
        lines = _lines(specs, lambda loss, t: loss(t[:, None] * t.new_tensor([1, 0, 0]), 0 * t))
        draw = partial(_definition, lines, "margin", "loss", 0.5)
        yield Drawing("c-loss", "the C-loss and its bound", caption, draw, lines)


def _lines(specs: list[LossSpec], value: Callable[[Any, Any], Any]) -> pd.DataFrame:
    """Each loss's values, whose `standing` is `loss`, and its least Γ of each at three classes."""
    import torch

    t, r, lines = torch.linspace(-2, 2, 201), np.linspace(0, 1, 101) ** 2, []
    for spec in specs:
        setting = Setting(3, spec.parameters)
        least: dict[str, Any] = {}
        for bound in results_for(spec.name, setting):
            if bound.transform and not bound.obstacle(setting):
                standing, allowed = bound.standing(setting), bound.transform(setting)(r)
                least[standing] = np.minimum(least.get(standing, np.inf), allowed)
        curves = [("loss", t.numpy(), value(spec.build(), t).numpy())]
        curves += [(standing, r, allowed) for standing, allowed in least.items()]
        lines += [(str(spec), *curve) for curve in curves]
    frame = pd.DataFrame(lines, columns=["loss", "standing", "x", "y"])
    return frame.explode(["x", "y"], ignore_index=True).astype({"x": float, "y": float})


def _definition(lines: pd.DataFrame, x: str, y: str, floor: float | None) -> Figure:
    left, right = (figure := Figure(figsize=(WIDTH, 2.5))).subplots(1, 2)
    # Two losses can share a bound, so each later line is thinner.
    colours = coloured(lines.loss)
    widths = zip(colours.items(), np.linspace(2.4, 0.9, len(colours)), strict=True)
    losses = {name: look | {"linewidth": width} for (name, look), width in widths}
    standings = {standing: {"dashes": dashes} for standing, dashes in BOUND_LINES.items()}
    mean_lines(left, lines.query("standing == 'loss'"), "x", "y", loss=losses)
    mean_lines(right, lines.query("standing != 'loss'"), "x", "y", loss=losses, standing=standings)
    if floor:
        right.axhline(floor, color="black", linestyle=":", label="floor for max/hinge")
    left.set(xlabel=x, ylabel=y, ylim=(0, 4))
    right.set(xlabel="surrogate regret r", ylabel="Γ(r)", xlim=(0, 1), ylim=(0, 1.5))
    return with_legend(figure)
