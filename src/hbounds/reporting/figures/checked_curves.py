"""`hbounds check --plot`: the calibration curve, its envelope and the bound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hbounds.core.files import atomic
from hbounds.reporting.figures.canvas import BLUE, ORANGE, WIDTH, logarithmic, styled, wrapped
from hbounds.theory.general import Function


def save_curves(
    path: Path, checks: Sequence[dict[str, Any]], psis: Sequence[Function | None]
) -> None:
    """A row for each check: on plain axes, and on logarithmic ones, which show small regrets."""
    with styled():
        figure = Figure(figsize=(WIDTH, 0.2 + 2.3 * len(checks)), layout="constrained")
        rows = figure.subplots(len(checks), 2, squeeze=False)
        for (plain, small), found, psi in zip(rows, checks, psis, strict=True):
            _draw_row(plain, small, found, psi)
        with atomic(path) as stream:
            figure.savefig(stream, format=path.suffix[1:].lower())


def _draw_row(plain: Axes, small: Axes, found: dict[str, Any], psi: Function | None) -> None:
    curve = pd.DataFrame(found["curve"])
    for ax in (plain, small):
        _draw(ax, curve, psi, found["witness"])
    regrets = curve.surrogate_regret
    top = 1.1 * regrets.max() or 1.0
    least = regrets[regrets > 0].min() / 3 if regrets.any() else 1e-6
    loss = f"{found['loss']}, {found['classes']} classes"
    claim = f"{found['verdict'].replace('_', ' ')}: {found['claim'].partition(', that')[0]}"
    plain.set(title=wrapped(loss, 2.3), ylim=(-0.04 * top, top))
    small.set(title=wrapped(claim, 2.3), ylim=(least, 2 * top))
    logarithmic(small, "xy")
    plain.legend()
    small.legend().remove()


def _draw(ax: Axes, curve: pd.DataFrame, psi: Function | None, witness: Any) -> None:
    t = curve.target_regret
    sns.scatterplot(x=t, y=curve.surrogate_regret, color=BLUE, label="least r found", ax=ax)
    sns.lineplot(x=t, y=curve.envelope, color=BLUE, label="its convex envelope", ax=ax)
    if psi:
        fine = np.geomspace(t.min(), t.max(), 300)
        ax.plot(fine, psi(fine), "k--", label="r that the bound needs")
    if witness:
        at = witness["target_regret"], witness["surrogate_regret"]
        ax.plot(*at, "x", color=ORANGE, markersize=7, markeredgewidth=1.5, label="witness")
    ax.set(xlabel="target regret t", ylabel="surrogate regret r")
