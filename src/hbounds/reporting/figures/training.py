"""Figures with a panel for each loss: along training, against sample size, and against γ."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.display import threat
from hbounds.reporting.figures.canvas import (
    BOUND_LINES,
    MARKERS,
    Drawing,
    Sweep,
    bound_keys,
    key,
    logarithmic,
    panels,
    slug,
)
from hbounds.reporting.summaries import JUDGED

_LEAST = 1e-4  # smaller regrets are drawn here, on logarithmic axes
_DASHES: list[Any] = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1))]


def trajectories(sweep: Sweep) -> Iterator[Drawing]:
    for name, title, cells in sweep.by_dataset():
        for gamma, rows in cells.groupby("gamma"):
            caption = (
                f"{title}, γ = {gamma:.4g}: regrets along training for the first seed, estimated "
                "on a sample of the evaluation points. The large mark is the last step. A model "
                f"drawn hollow is not covered by the bound. Regrets below {_LEAST:g} are "
                "drawn there."
            )
            draw = partial(_trajectories, sweep, rows[rows.seed == rows.seed.iloc[0]])
            yield Drawing(
                f"training-{name}-gamma{gamma:g}", "Regrets along training", caption, draw
            )


def _trajectories(sweep: Sweep, cells: pd.DataFrame) -> Figure:
    bounds, curves = sweep.tables["bounds"], sweep.tables["curves"]
    bounds = bounds[bounds.cell_id.isin(cells.cell_id) & bounds.verdict.isin(JUDGED)]
    curves = dict(list(curves[curves.cell_id.isin(cells.cell_id)].groupby("cell_id")))
    markers = {
        name: MARKERS[i % len(MARKERS)] for i, name in enumerate(cells.hypothesis_label.unique())
    }
    legend = [key(name, marker=marker) for name, marker in markers.items()] + bound_keys(
        bounds.standing
    )
    figure, axes = panels(cells.loss.unique(), "surrogate regret", "target regret", legend)
    for ax, (loss, rows) in zip(axes, cells.groupby("loss", sort=False), strict=True):
        own, colour, seen = bounds[bounds.loss == loss], sweep.colours[loss], []
        for cell in rows.itertuples():
            curve = curves[cell.cell_id]
            x, y = (
                curve[f"{side}_regret_estimate"].clip(_LEAST, 1e4)
                for side in ("surrogate", "target")
            )
            face = colour if cell.cell_id in set(own.cell_id) else "white"
            style: dict[str, Any] = {
                "color": colour,
                "marker": markers[cell.hypothesis_label],
                "markerfacecolor": face,
            }
            ax.plot(x, y, markersize=2, linewidth=0.7, markeredgewidth=0.5, **style)
            ax.plot(x.iloc[-1], y.iloc[-1], markersize=4.5, **style)
            seen += list(x)
        grid = np.geomspace(np.nanmin([*seen, 0.1]) / 2, np.nanmax([*seen, 1]) * 2, 60)
        for bound in own.drop_duplicates(["transform", "standing"]).itertuples():
            allowed = sweep.transform(bound, int(rows.classes.iloc[0]))(grid)
            ax.plot(grid, allowed, **BOUND_LINES[bound.standing])
        if not len(own):
            ax.text(0.03, 0.99, "no bound", transform=ax.transAxes, va="top", color="0.4", size=6.5)
        logarithmic(ax, "xy")
        ax.set_xlim(grid[0], grid[-1])
        ax.set_ylim(min(ax.get_ylim()[0], 0.05), 3)
    return figure


def sample_sizes(sweep: Sweep) -> Iterator[Drawing]:
    summary = sweep.tables["summary"]
    sized = summary[summary.groupby("dataset").train_size.transform("nunique") > 1]
    for name, title, rows in sweep.by_dataset(sized):
        for (label, gamma), part in rows.groupby(["hypothesis_label", "gamma"], sort=False):
            caption = (
                f"{title}, {label}, γ = {threat(part.iloc[0])}: both estimation errors and "
                "the proved bound on the target's, as the training sample grows. Means over "
                f"seeds; a band spans an interval's two ends. Values below {_LEAST:g} are "
                "drawn there."
            )
            file = f"sample-size-{name}-{slug(label)}-gamma{gamma:g}"
            yield Drawing(
                file, "Against the training size", caption, partial(_sample_sizes, sweep, part)
            )


def _sample_sizes(sweep: Sweep, summary: pd.DataFrame) -> Figure:
    lines: dict[str, dict[str, Any]] = {"target": {"marker": "o"}, "surrogate": {"linestyle": "--"}}
    legend = [key(f"{side} estimation error", **line) for side, line in lines.items()]
    figure, axes = panels(
        summary.loss.unique(), "training rows", "", legend + bound_keys(["proved"])
    )
    for ax, (loss, rows) in zip(axes, summary.groupby("loss", sort=False), strict=True):
        colour = sweep.colours[loss]
        series = [
            (rows, f"{side}_estimation_error", {"color": colour, **line})
            for side, line in lines.items()
        ]
        series.append((rows[rows.standing == "proved"], "bound", BOUND_LINES["proved"]))
        for part, name, style in series:
            ends = part.groupby("train_size")[[f"{name}_lo", f"{name}_hi"]].min().clip(_LEAST, 1e4)
            sizes, (lo, hi) = ends.index.to_numpy(float), ends.to_numpy(float).T
            ax.fill_between(sizes, lo, hi, color=style["color"], alpha=0.15, linewidth=0)
            ax.plot(sizes, hi, **style)
        logarithmic(ax, "xy")
    return figure


def robustness(sweep: Sweep) -> Iterator[Drawing]:
    table = sweep.tables["robustness"]
    for name, title, cells in sweep.by_dataset():
        rows = table[table.cell_id.isin(cells.cell_id)]
        rows = rows[rows.groupby("cell_id").attack_gamma.transform("size") > 1]
        if len(rows):
            caption = (
                f"{title}: error against the γ attacked, mean over seeds. A line is the error that "
                "the attack found, and the band above it reaches to the certified upper end."
            )
            yield Drawing(
                f"robustness-{name}", "Robust error", caption, partial(_robustness, sweep, rows)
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
    figure, axes = panels(rows.loss.unique(), "γ attacked", "error", legend)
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
        ax.set_ylim(0, 1.03)
    return figure
