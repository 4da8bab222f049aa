"""For each loss, the estimation error and its bounds against the training size."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.core.settings import short
from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import LEAST, Look, finished, line_grid, logarithmic
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.prose.naming import slug
from hbounds.reporting.prose.wording import BOUND_NAMES
from hbounds.reporting.sweep import Sweep

_POPULATION = "population's estimation error"
_FINITE_SAMPLE = "finite-sample bound"
# By the start of their columns.
_LINES = {
    "population_target_estimation_error": _POPULATION,
    **{f"{kind}_bound": name for kind, name in BOUND_NAMES.items()},
    "finite_sample": _FINITE_SAMPLE,
}
_LOOKS = {
    _POPULATION: Look("black", marker="o"),
    **canvas.bound_looks(marker="o"),
    _FINITE_SAMPLE: Look(canvas.PURPLE, marker="o"),
}
_PARTS = ["estimate", "lo", "hi"]


def learning_curves(sweep: Sweep) -> Iterator[Drawing]:
    methods = sweep.methods
    sized = methods[methods.groupby("dataset").train_size.transform("nunique") > 1]
    for name, dataset, of_dataset in sweep.by_dataset(sized):
        for (label, gamma), rows in of_dataset.groupby(["hypothesis_label", "gamma"], sort=False):
            where = f"{dataset}, {label}, γ = {gamma:.4g}"
            caption = (
                f"{where}: the target's estimation error in the population, in its "
                f"{100 * sweep.plan.config.confidence:g}% confidence interval, and the bounds on "
                "it for the evaluation points, in their certain intervals. Lines are estimates, "
                f"and all are means over seeds. Values below {LEAST:g} are drawn there."
            )
            if rows.finite_sample_bound.count():
                caption += (
                    " The finite-sample bound is on the population's regret, at that confidence."
                )
            file = f"learning-curve-{name}-{slug(label)}-{short(gamma).replace('.', '_')}"
            lines = _lines(rows)
            if lines.estimate.count():
                draw = partial(_draw, lines)
                yield Drawing(file, Section.LEARNING_CURVES, where, caption, draw, lines)


def _lines(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each loss, line and training size."""
    rows = rows.assign(**{f"finite_sample_{part}": rows.finite_sample_bound for part in _PARTS})
    lines = []
    for start, name in _LINES.items():
        values = {part: rows[f"{start}_{part}"] for part in _PARTS}
        sizes = rows.train_size.astype(float)
        lines.append(pd.DataFrame({"loss": rows.loss, "line": name, "train_size": sizes, **values}))
    return pd.concat(lines, ignore_index=True).dropna(subset=_PARTS, how="all")


def _draw(lines: pd.DataFrame) -> Figure:
    largest = lines[lines.line == lines.line.iloc[0]].hi.max()
    top = 10 ** np.ceil(np.log10(max(1.0, largest)))
    lines = lines.assign(**lines[_PARTS].clip(LEAST, 3 * top))
    lines = lines.sort_values("train_size", kind="stable")
    grid = line_grid(lines, "train_size", "estimate", _LOOKS)
    # Before the bands are drawn, since each would rescale every panel.
    logarithmic(grid.axes[0], "xy")
    sizes = np.sort(lines.train_size.unique())
    grid.set(xlim=(sizes[0] / 1.3, 1.3 * sizes[-1]), ylim=(LEAST / 1.5, 4 * top))
    ticks = _apart(sizes)
    grid.axes[0].set_xticks(ticks, [f"{size:.0f}" for size in ticks])
    for (loss, line), band in lines.groupby(["loss", "line"]):
        ends = band.train_size, band.lo, band.hi
        grid.axes_dict[loss].fill_between(*ends, color=_LOOKS[line].color, alpha=0.18, linewidth=0)
    return finished(grid, "training rows", "target estimation error", height=0.9)


def _apart(sizes: np.ndarray) -> list[float]:
    """Those that get a tick: each a third of the axis or more past the last, so that labels fit."""
    least_ratio = (sizes[-1] / sizes[0]) ** (1 / 3)
    ticks = [sizes[0]]
    for size in sizes[1:]:
        if size >= ticks[-1] * least_ratio:
            ticks.append(size)
    return ticks
