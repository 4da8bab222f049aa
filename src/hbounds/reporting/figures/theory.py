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
    PALETTE,
    WIDTH,
    Drawing,
    Sweep,
    bound_keys,
    key,
    logarithmic,
    panels,
)
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting


def calibration(sweep: Sweep) -> Iterator[Drawing]:
    for classes, points in sweep.tables["calibration"].groupby("classes"):
        caption = (
            f"{classes} classes, a complete set, no adversary: the least surrogate regret r that a "
            "search found for each target regret t, beside what each bound requires. Dividing by "
            "t or t², as each panel says, makes κr or √(κr) a level line. "
            "A point below a line refutes it, and where r is "
            "0 no bound can exist. Of several proved bounds, the higher line is the sharper."
        )
        yield Drawing(
            f"calibration-{classes}-classes",
            f"the best possible bounds at {classes} classes",
            caption,
            partial(_calibration, sweep, points),
            points.drop(columns="loss_key"),
        )


def _calibration(sweep: Sweep, points: pd.DataFrame) -> Figure:
    classes, everything = int(points.classes.iloc[0]), sweep.tables["tightness"]
    everything = everything[everything.classes == classes]
    stated = everything[everything["transform"].notna()]
    legend = [key("least r found", marker="o", linestyle=""), *bound_keys(stated.standing)]
    exponents = everything.groupby("loss").exponent.max()
    powers = {loss: 2 if exponents[loss] > 1.5 else 1 for loss in points.loss.unique()}
    figure, axes = panels(list(powers), "target regret t", "", legend)
    for ax, (loss, curve) in zip(axes, points.groupby("loss", sort=False), strict=True):
        power = powers[loss]
        t, r = curve.target_regret, np.geomspace(1e-9, 100, 400)
        scaled = curve.surrogate_regret / t**power
        ax.plot(t, scaled, "o", color=sweep.colours[loss], markersize=2.5)
        for bound in stated[stated.loss == loss].itertuples():
            allowed = sweep.transform(bound, classes)(r).clip(min=1e-9)
            said = np.append(True, allowed[:-1] < 1)  # up to the first r that allows any t
            ax.plot(allowed[said], (r / allowed**power)[said], **BOUND_LINES[bound.standing])
        top = max(1.15 * scaled.max(), 1e-3)
        ax.set(xlim=(-0.04, 1.04), ylim=(-0.05 * top, top))
        if scaled.max() > 5 * scaled.min() > 0 and power == 2:
            logarithmic(ax, "y")
            ax.set_ylim(scaled.min() / 2.2, 1.4 * scaled.max())
            ax.set_yticks(
                [tick for tick in (0.1, 0.3, 1, 3, 10, 30) if tick == np.clip(tick, *ax.get_ylim())]
            )
        ax.set_ylabel("r / t" + "²" * (power == 2), labelpad=1)
    return figure


def definitions(sweep: Sweep) -> Iterator[Drawing]:
    """Those that speak of a loss in the sweep."""
    names = {choice.spec.built_in for choice in sweep.plan.config.losses}
    if any(name.startswith("constrained/") for name in names):
        caption = (
            "The paper's Figure 1. Left: the auxiliary functions, with ρ = 0.8. Right: the "
            "sharpest proved Γ for the constrained losses. The dashed curves are as printed, and "
            "fail from three classes on."
        )
        specs = [
            LossSpec.parse(f"constrained/{n}" + ":rho=0.8" * (n == "rho"))
            for n in PAPER_AUXILIARIES
        ]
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
        lines += [
            pd.DataFrame({"loss": str(spec), "standing": s, "x": x, "y": y}) for s, x, y in curves
        ]
    return pd.concat(lines)


def _definition(lines: pd.DataFrame, x: str, y: str, floor: float | None) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.1))
    margins = {"left": 0.08, "right": 0.98, "top": 0.96, "bottom": 0.18, "wspace": 0.25}
    left, right = figure.subplots(1, 2, gridspec_kw=margins)
    for index, (loss, curves) in enumerate(lines.groupby("loss", sort=False)):
        # Two losses can share a bound, so each later line is thinner.
        style = {"color": PALETTE[index], "linewidth": 2.4 - 0.45 * index}
        for standing, curve in curves.groupby("standing"):
            if standing == "loss":
                left.plot(
                    curve.x,
                    curve.y,
                    label=loss.removeprefix("constrained/").rpartition(":")[2],
                    **style,
                )
            else:
                right.plot(curve.x, curve.y, linestyle=BOUND_LINES[standing]["linestyle"], **style)
    keys = [key("proved"), key("as printed", linestyle="--")]
    if floor:
        right.axhline(floor, color="black", linestyle=":")
        keys[1] = key("floor for max/hinge", color="black", linestyle=":")
    left.set(xlabel=x, ylabel=y, ylim=(0, 4))
    right.set(xlabel="surrogate regret r", ylabel="Γ(r)", xlim=(0, 1), ylim=(0, 1.5))
    left.legend()
    right.legend(handles=keys, loc="lower right")
    return figure
