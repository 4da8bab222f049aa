"""The error against the γ attacked."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.figures.canvas import MARKERS, Drawing, Sweep, key, panels

_DASHES: list[Any] = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]


def robustness(sweep: Sweep) -> Iterator[Drawing]:
    table = sweep.tables["robustness"]
    for name, title, cells in sweep.by_dataset():
        rows = table[table.cell_id.isin(cells.cell_id)]
        rows = rows[rows.groupby("cell_id").attack_gamma.transform("size") > 2]  # two make no curve
        if len(rows):
            caption = (
                f"{title}: error against the γ attacked, mean over seeds. A line is the error that "
                "the attack found, and the band above it reaches to the certified upper end."
            )
            yield Drawing(
                f"robustness-{name}",
                f"error against γ, on {title}",
                caption,
                partial(_robustness, sweep, rows),
                rows,
            )


def _robustness(sweep: Sweep, rows: pd.DataFrame) -> Figure:
    markers = {
        name: MARKERS[i % len(MARKERS)] for i, name in enumerate(rows.hypothesis_label.unique())
    }
    dashes = {
        gamma: _DASHES[i % len(_DASHES)] for i, gamma in enumerate(sorted(rows.gamma.unique()))
    }
    legend = [key(name, marker=marker, linestyle="") for name, marker in markers.items()]
    legend += [key(f"trained at γ = {gamma:.4g}", linestyle=dash) for gamma, dash in dashes.items()]
    figure, axes = panels(rows.loss.unique(), "γ attacked", "target risk", legend)
    keys = ["loss", "hypothesis_label", "gamma"]
    means = (
        rows.groupby([*keys, "attack_gamma"])[["target_risk_lo", "target_risk_hi"]]
        .mean()
        .reset_index()
    )
    panel = dict(zip(rows.loss.unique(), axes, strict=True))
    for (loss, label, gamma), line in means.groupby(keys):
        ax, colour = panel[loss], sweep.colours[loss]
        ax.fill_between(
            line.attack_gamma,
            line.target_risk_lo,
            line.target_risk_hi,
            color=colour,
            alpha=0.25,
            linewidth=0,
        )
        ax.plot(
            line.attack_gamma,
            line.target_risk_lo,
            color=colour,
            marker=markers[label],
            linestyle=dashes[gamma],
        )
        ax.set_ylim(0, 1.03 * max(1.0, means.target_risk_hi.max()))
    return figure
