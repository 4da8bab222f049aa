"""Figures of the estimation errors: against their bounds, beside the gaps, and by sample size."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hbounds.reporting.figures.canvas import (
    PALETTE,
    WIDTH,
    Drawing,
    Sweep,
    key,
    logarithmic,
    panels,
    wrapped,
)
from hbounds.reporting.rows import SETUP
from hbounds.reporting.wording import threat

_LEAST = 1e-3  # of a logarithmic axis
_BOUNDS = {
    "theorem": ("theorem's bound", PALETTE[1]),
    "distribution": ("distribution bound", PALETTE[0]),
}
_ERROR, _MOST_BARS = "target_estimation_error", 400


def against_bounds(sweep: Sweep) -> Iterator[Drawing]:
    rows = sweep.tables["comparison"]
    if rows.distribution_bound_lo.notna().any() or rows.theorem_bound_lo.notna().any():
        caption = (
            "Each model's target estimation error against the bounds on it; a point above the "
            "diagonal would fail. Points are estimates, and bars are intervals that contain the "
            f"true values, drawn for up to {_MOST_BARS} models a panel. "
            f"Values below {_LEAST:g} or above {10 * _top(rows):g} are drawn there."
        )
        yield Drawing("bounds", "errors against bounds", caption, partial(_against, rows), rows)


def _top(rows: pd.DataFrame) -> float:
    """The power of ten above every error. A cost can exceed 1."""
    return 10 ** float(np.ceil(np.log10(max(1.0, rows[f"{_ERROR}_estimate"].max() - 1e-9))))


def _against(rows: pd.DataFrame) -> Figure:
    top = _top(rows)
    groups = list(rows.groupby(rows.gamma > 0))
    titles = [f"{name}, γ {'>' if g else '='} 0" for g, _ in groups for name, _ in _BOUNDS.values()]
    legend = [
        key("a model", marker="o", linestyle=""),
        key("with a vacuous bound", marker="o", linestyle="", markerfacecolor="white"),
        key("error = bound", color="black", linewidth=0.7),
    ]
    figure, axes = panels(titles, "bound", "target estimation error", legend, 1.35, columns=2)
    parts = [(part, kind) for _, part in groups for kind in _BOUNDS]
    for ax, (part, kind) in zip(axes, parts, strict=True):
        part, colour = part[part[f"{kind}_bound_estimate"].notna()], _BOUNDS[kind][1]
        (x, left, right), (y, low, high) = (
            [
                part[f"{name}_{end}"].to_numpy().clip(_LEAST, 10 * top)
                for end in ("estimate", "lo", "hi")
            ]
            for name in (f"{kind}_bound", _ERROR)
        )
        some = slice(None, None, 1 + len(x) // _MOST_BARS)
        ax.hlines(y[some], left[some], right[some], colour, linewidth=0.4, alpha=0.2)
        ax.vlines(x[some], low[some], high[some], colour, linewidth=0.4, alpha=0.2)
        faces = np.where(part[f"{kind}_vacuous"].astype(bool), "white", colour)
        ax.scatter(x, y, 7, list(faces), edgecolors=colour, linewidths=0.5, zorder=3)
        ax.plot([_LEAST / 2, 2 * top], [_LEAST / 2, 2 * top], color="black", linewidth=0.7)
        if not len(x):
            ax.text(0.95, 0.1, "none applies", transform=ax.transAxes, ha="right", color="0.4")
        logarithmic(ax, "xy")
        ax.set(xlim=(_LEAST / 1.4, 14 * top), ylim=(_LEAST / 1.4, 1.2 * top))
    return figure


def splits(sweep: Sweep) -> Iterator[Drawing]:
    parts = ["target_gap_estimate", f"{_ERROR}_estimate", "target_regret_lo", "target_regret_hi"]
    for name, title, cells in sweep.by_dataset():
        means = cells.groupby(["gamma", "hypothesis_label", "loss"], sort=False)[parts].mean()
        caption = (
            f"{title}: the target regret as the set's minimizability gap plus the model's "
            "estimation error. Both are estimates, and means over seeds. A black line reaches the "
            "regret's certified upper end, where that is higher."
        )
        title, rows = f"where the regret comes from, on {title}", means.reset_index()
        yield Drawing(f"split-{name}", title, caption, partial(_splits, rows), rows)


def _splits(means: pd.DataFrame) -> Figure:
    losses, setups = (
        means.loss.unique(),
        list(means.groupby(["gamma", "hypothesis_label"], sort=False)),
    )
    setups.sort(key=lambda setup: setup[0][0])
    columns = min(4, len(setups))
    rows = -(-len(setups) // columns)
    figure = Figure(
        figsize=(WIDTH, rows * (0.115 * len(losses) + 0.55) + 0.5), layout="constrained"
    )
    axes = figure.subplots(rows, columns, squeeze=False, sharex=True, sharey=True).ravel()
    places = np.arange(len(losses))
    for ax, ((gamma, label), part) in zip(axes, setups, strict=False):
        gap, error, lo, hi = part.set_index("loss").reindex(losses).iloc[:, 2:].to_numpy().T
        ax.barh(places, gap, color="0.7")
        ax.barh(places, error, left=gap, color=PALETTE[0])
        ax.hlines(places, lo, hi, color="black", linewidth=0.7)
        ax.set_title(f"{wrapped(label, 80 // columns)}\nγ = {gamma:.4g}")
        ax.locator_params("x", nbins=3)
        ax.tick_params(labelbottom=True)
    for ax in axes[len(setups) :]:
        ax.set_axis_off()
    axes[0].set_yticks(places, [name if len(name) < 25 else f"…{name[-23:]}" for name in losses])
    axes[0].set(ylim=(len(losses) - 0.4, -0.6), xlim=(0, None))
    figure.supxlabel("target regret")
    keys = [
        Patch(color="0.7", label="minimizability gap"),
        Patch(color=PALETTE[0], label="estimation error"),
    ]
    figure.legend(handles=keys, loc="outside upper center", ncols=2)
    return figure


def sample_sizes(sweep: Sweep) -> Iterator[Drawing]:
    rows = sweep.tables["comparison"]
    sized = rows[rows.groupby("dataset").train_size.transform("nunique") > 1]
    values = [f"{_ERROR}_estimate", "distribution_bound_estimate"]
    for name, title, part in sweep.by_dataset(sized):
        means = part.groupby([*SETUP, "loss"], sort=False)[values].mean().reset_index()
        caption = (
            f"{title}: the target estimation error and the distribution bound on it, as the "
            "training sample grows. Of the estimates' means over seeds, a line is the median over "
            f"the losses and a band their range. Values below {_LEAST:g} are drawn there."
        )
        title = f"errors by training size, on {title}"
        yield Drawing(f"sample-size-{name}", title, caption, partial(_sample_sizes, means), means)


def _sample_sizes(means: pd.DataFrame) -> Figure:
    lines: dict[str, dict[str, Any]] = {
        "target estimation error": {"color": "0.2", "marker": "o"},
        "distribution bound": {"color": PALETTE[0], "marker": "s"},
    }
    setups = [part for _, part in means.groupby(["hypothesis_label", "gamma"], sort=False)]
    titles = [f"{p.hypothesis_label.iloc[0]}\nγ = {threat(p.iloc[0])}" for p in setups]
    figure, axes = panels(titles, "training rows", "", [key(n, **s) for n, s in lines.items()])
    for ax, part in zip(axes, setups, strict=True):
        for column, style in zip(part.columns[-2:], lines.values(), strict=True):
            ends = (
                part.groupby("train_size")[column]
                .agg(["min", "median", "max"])
                .clip(_LEAST, 10 * _top(means))
            )
            sizes = ends.index.to_numpy(float)
            ax.fill_between(sizes, ends["min"], ends["max"], color=style["color"], alpha=0.15, lw=0)
            ax.plot(sizes, ends["median"], **style)
        logarithmic(ax, "xy")
        ax.set_ylim(_LEAST / 1.4, 1.4 * _top(means))
    return figure
