"""`hbounds check --plot`: the calibration curve, its envelope and the bound."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.files import atomic
from hbounds.reporting.figures.canvas import PALETTE, WIDTH, key, logarithmic, styled, wrapped
from hbounds.theory.general import Function

_STYLES: dict[str, dict[str, Any]] = {
    "least r found": {"marker": "o", "linestyle": "", "color": PALETTE[0]},
    "its convex envelope": {"color": PALETTE[0], "linewidth": 0.8},
    "r that the bound needs": {"color": "black", "linestyle": "--", "linewidth": 0.9},
    "witness": {"marker": "x", "linestyle": "", "color": PALETTE[1], "markersize": 7},
}


def save_curves(
    path: Path, checks: Sequence[dict[str, Any]], psis: Sequence[Function | None]
) -> None:
    """A row for each check: on plain axes, and on logarithmic ones, which show small regrets."""
    with styled():
        figure = Figure(figsize=(WIDTH, 0.5 + 2.1 * len(checks)), layout="constrained")
        drawn: set[str] = set()
        for axes, found, psi in zip(
            figure.subplots(len(checks), 2, squeeze=False), checks, psis, strict=True
        ):
            curve = pd.DataFrame(found["curve"])
            t, r = curve.target_regret, curve.surrogate_regret
            lines = {"least r found": (t, r), "its convex envelope": (t, curve.envelope)}
            if psi:
                lines["r that the bound needs"] = (
                    fine := np.geomspace(t.min(), t.max(), 300),
                    psi(fine),
                )
            if witness := found["witness"]:
                lines["witness"] = [witness["target_regret"]], [witness["surrogate_regret"]]
            drawn |= lines.keys()
            top, positive = 1.1 * r.max() or 1.0, r[r > 0]
            for ax in axes:
                for name, line in lines.items():
                    ax.plot(*line, **_STYLES[name])
                ax.set(xlabel="target regret t", ylim=(-0.04 * top, top))
            axes[1].set_ylim(positive.min() / 3 if len(positive) else 1e-6, 2 * top)
            logarithmic(axes[1], "xy")
            axes[0].set_ylabel("surrogate regret r")
            axes[0].set_title(wrapped(f"{found['loss']}, {found['classes']} classes", 42))
            claim = found["claim"].partition(", that")[0]
            axes[1].set_title(wrapped(f"{found['verdict'].replace('_', ' ')}: {claim}", 42))
        keys = [key(name, **style) for name, style in _STYLES.items() if name in drawn]
        figure.legend(handles=keys, loc="outside upper center", ncols=4)
        with atomic(path) as stream:
            figure.savefig(stream, format=path.suffix[1:].lower())
