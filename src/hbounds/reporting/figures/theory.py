"""Figures of the losses and bounds themselves."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.losses.catalog import AUXILIARIES, PAPER_AUXILIARIES
from hbounds.losses.spec import LossSpec
from hbounds.reporting.figures.canvas import (
    BOUND_LINES,
    PALETTE,
    WIDTH,
    Drawing,
    Sweep,
    bound_keys,
    key,
    panels,
)
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting

_SECTION = "The losses and their bounds"
_C_LOSS_PATH = ((1, 0), (1, 1), (0.5, 1), (0.2, 1), (0.05, 1))


def calibration(sweep: Sweep) -> Iterator[Drawing]:
    for classes, points in sweep.tables["calibration"].groupby("classes"):
        caption = (
            f"{classes} classes, a complete set, no adversary: the least surrogate regret r that a "
            "search found for each target regret t, beside what each bound requires. Dividing by "
            "t or t² makes a bound a level line. A point below a line refutes it, and where r is "
            "0 no bound can exist."
        )
        yield Drawing(
            f"calibration-{classes}-classes",
            _SECTION,
            caption,
            partial(_calibration, sweep, points),
        )


def _calibration(sweep: Sweep, points: pd.DataFrame) -> Figure:
    classes, everything = int(points.classes.iloc[0]), sweep.tables["tightness"]
    everything = everything[everything.classes == classes]
    stated = everything[everything["transform"].notna()]
    legend = [key("numerically best", marker="o", linestyle=""), *bound_keys(stated.standing)]
    figure, axes = panels(points.loss.unique(), "target regret t", "", legend)
    for ax, (loss, curve) in zip(axes, points.groupby("loss", sort=False), strict=True):
        power = 2 if everything[everything.loss == loss].exponent.max() > 1.5 else 1
        t, r = curve.target_regret, np.geomspace(1e-9, 100, 400)
        scaled = curve.surrogate_regret / t**power
        ax.plot(t, scaled, "o", color=sweep.colours[loss], markersize=2.5)
        for bound in stated[stated.loss == loss].itertuples():
            allowed = sweep.transform(bound, classes)(r).clip(min=1e-9)
            ax.plot(allowed, r / allowed**power, **BOUND_LINES[bound.standing])
        top = max(2.2 * scaled[t <= 0.3].max(), 1.1 * scaled[t <= 0.8].max(), 1e-3)
        ax.set(xlim=(-0.03, 1.03), ylim=(-0.04 * top, top))
        ax.text(0.04, 0.98, "r / t" + "²" * (power == 2), transform=ax.transAxes, va="top")
    return figure


def definitions(sweep: Sweep) -> Iterator[Drawing]:
    caption = (
        "The paper's Figure 1. Left: the auxiliary functions, with ρ = 0.8. Right: Γ for the "
        "constrained losses. The dashed curves are as printed, and fail from three classes on."
    )
    yield Drawing("figure-1", _SECTION, caption, partial(_figure_one, sweep))
    caption = (
        "The C-loss moves from logistic (T = 1, u = 0) to max/hinge (u = 1, T → 0). Left: the loss "
        "at three classes when the rivals tie. Right: its bound, which u does not change, loosens "
        "towards the floor of ½ that Theorem 6 puts under max/hinge."
    )
    yield Drawing("c-loss", _SECTION, caption, _c_loss)


def _pair() -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(WIDTH, 2.3))
    axes = figure.subplots(
        1, 2, gridspec_kw={"left": 0.07, "right": 0.98, "top": 0.96, "bottom": 0.17}
    )
    axes[1].set(xlabel="surrogate regret r", ylabel="Γ(r)", xlim=(0, 1), ylim=(0, 1.5))
    return figure, axes


def _figure_one(sweep: Sweep) -> Figure:
    import torch

    figure, (left, right) = _pair()
    t, r = torch.linspace(-2, 2, 401), np.linspace(0, 1, 201)
    for index, name in enumerate(PAPER_AUXILIARIES):
        loss, parameters = f"constrained/{name}", {"rho": 0.8} if name == "rho" else {}
        # Hinge and ρ-margin share a bound, so the later line is thinner.
        style = {
            "color": sweep.colours.get(loss, PALETTE[8 + index]),
            "linewidth": 2.6 - 0.5 * index,
        }
        left.plot(t, AUXILIARIES[name].build(**parameters)(t), label=name, **style)
        setting = Setting(3, parameters)
        for bound in results_for(loss, setting):
            if bound.transform and not bound.obstacle(setting):
                dash = BOUND_LINES[bound.standing(setting)]["linestyle"]
                right.plot(r, bound.transform(setting)(r), linestyle=dash, **style)
    left.set(xlabel="t", ylabel="Φ(t)", ylim=(0, 4))
    left.legend()
    right.legend(handles=bound_keys(["proved", "refuted"]), loc="lower right")
    return figure


def _c_loss() -> Figure:
    import torch

    figure, (left, right) = _pair()
    margin, r = torch.linspace(-1.5, 3, 301), np.linspace(0, 1, 401) ** 2
    scores, labels = margin[:, None] * torch.eye(3)[0], torch.zeros(len(margin), dtype=torch.long)
    for colour, (T, u) in zip(PALETTE, _C_LOSS_PATH, strict=False):
        spec = LossSpec.parse("c_loss", {"T": T, "u": u})
        left.plot(margin, spec.build()(scores, labels), color=colour, label=f"T = {T}, u = {u}")
        setting = Setting(3, spec.parameters)
        for bound in results_for("c_loss", setting):
            if bound.transform:
                right.plot(
                    r, bound.transform(setting)(r), color=colour, linewidth=1.1 if u else 2.6
                )
    left.plot(margin, LossSpec("max/hinge").build()(scores, labels), "k:", label="max/hinge")
    left.set(xlabel="margin", ylabel="loss")
    left.legend()
    right.axhline(0.5, color="black", linestyle=":", label="floor for max/hinge")
    right.legend(loc="lower right")
    return figure
