"""`hbounds check --plot`: the calibration curve, its envelope and the bound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.core.files import atomic
from hbounds.reporting.figures.canvas import WIDTH, logarithmic, styled, with_legend, wrapped
from hbounds.reporting.figures.looks import BLUE, ORANGE
from hbounds.theory.general import Function


def save_curves(
    path: Path, checks: Sequence[dict[str, Any]], psis: Sequence[Function | None]
) -> None:
    """A row for each check: on plain axes, and on logarithmic ones, which show small regrets."""
    with styled():
        figure = Figure(figsize=(WIDTH, 0.5 + 2.1 * len(checks)))
        for row in zip(figure.subplots(len(checks), 2, squeeze=False), checks, psis, strict=True):
            _draw(*row)
        with atomic(path) as stream:
            with_legend(figure).savefig(stream, format=path.suffix[1:].lower())


def _draw(axes: Any, found: dict[str, Any], psi: Function | None) -> None:
    curve = pd.DataFrame(found["curve"])
    t, r = curve.target_regret, curve.surrogate_regret
    top, fine = 1.1 * r.max() or 1.0, np.geomspace(t.min(), t.max(), 300)
    for ax in axes:
        ax.plot(t, r, "o", color=BLUE, label="least r found")
        ax.plot(t, curve.envelope, color=BLUE, label="its convex envelope")
        if psi:
            ax.plot(fine, psi(fine), "k--", label="r that the bound needs")
        if witness := found["witness"]:
            at = witness["target_regret"], witness["surrogate_regret"]
            ax.plot(*at, "x", color=ORANGE, markersize=7, label="witness")
        ax.set(xlabel="target regret t", ylabel="surrogate regret r", ylim=(-0.04 * top, top))
    claim = f"{found['verdict'].replace('_', ' ')}: {found['claim'].partition(', that')[0]}"
    axes[0].set_title(wrapped(f"{found['loss']}, {found['classes']} classes", 2.3))
    axes[1].set(title=wrapped(claim, 2.3), ylim=(r[r > 0].min() / 3 if r.any() else 1e-6, 2 * top))
    logarithmic(axes[1], "xy")
