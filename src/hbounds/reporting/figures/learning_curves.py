"""For each loss, the estimation error and its bounds against the training size."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.core.settings import short
from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import BOUNDS, Drawing, Facets, Sweep, logarithmic, slug
from hbounds.reporting.figures.looks import RED, Looks

_LEAST = 1e-3  # of the logarithmic axis
_LINES = {
    "population_target_estimation_error": "population's estimation error",
    **{f"{kind}_bound": name for kind, name in BOUNDS.items()},
    "finite": (_FINITE := "finite-sample bound"),
}
_LOOKS: Looks = {
    next(iter(_LINES.values())): {"color": "k", "linewidth": 1.1},
    **canvas.BOUND_LOOKS,
    _FINITE: {"color": RED, "linewidth": 1.1},
}
_PARTS = ["estimate", "lo", "hi"]


def learning_curves(sweep: Sweep) -> Iterator[Drawing]:
    rows = sweep.chosen["comparison"]
    rows = rows.assign(**{f"finite_{part}": rows.finite_sample_bound for part in _PARTS})
    sized = rows[rows.groupby("dataset").train_size.transform("nunique") > 1]
    for name, dataset, cells in sweep.by_dataset(sized):
        for (label, gamma), part in cells.groupby(["hypothesis_label", "gamma"], sort=False):
            where, means = f"{dataset}, {label}, γ = {gamma:.4g}", _means(part)
            caption = (
                f"{where}: the target's estimation error in the population, in its "
                f"{100 * sweep.plan.config.confidence:g}% confidence interval, and the bounds on "
                "it for the evaluation points, in their certain intervals. Lines are estimates, "
                f"and all are means over seeds. Values below {_LEAST:g} are drawn there."
            )
            if part.finite_sample_bound.count():
                caption += (
                    " The finite-sample bound is on the population's regret, at that confidence."
                )
            file = f"learning-curve-{name}-{slug(label)}-{short(gamma).replace('.', '_')}"
            if len(means):
                yield Drawing(
                    file, f"learning curves on {where}", caption, partial(_draw, means), means
                )


def _means(cells: pd.DataFrame) -> pd.DataFrame:
    """A row for each loss, training size and line. An estimate needs one from every model."""
    lines = pd.concat(
        cells[["loss", "train_size"]].assign(line=name, **{p: cells[f"{key}_{p}"] for p in _PARTS})
        for key, name in _LINES.items()
    ).astype(dict.fromkeys([*_PARTS, "train_size"], float))
    groups = lines.groupby(["loss", "line", "train_size"], sort=False)
    means = groups.mean().where(groups.count().eq(groups.size(), axis=0))
    return means.dropna(how="all").reset_index()


def _draw(means: pd.DataFrame) -> Figure:
    top = 10 ** np.ceil(np.log10(max(1.0, means[means.line == means.line[0]].hi.max())))
    means = means.assign(**means[_PARTS].clip(_LEAST, 3 * top))
    grid = Facets(means, means.loss, 1.0, sharey=True)
    # Before anything is drawn, since each band would rescale every panel.
    logarithmic(grid.axes[0], "xy")
    ends = means.train_size.min() / 1.2, 1.2 * means.train_size.max()
    grid.axes[0].set(xlim=ends, ylim=(_LEAST / 1.5, 4 * top))
    ticks = np.sort(means.train_size.unique())[:: 1 + means.train_size.nunique() // 5]
    grid.axes[0].set_xticks(ticks, [f"{size:.0f}" for size in ticks])
    for ax, part in grid:
        for line in sorted(part.line.unique(), key=lambda line: line != BOUNDS["theorem"]):
            band, look = part[part.line == line].sort_values("train_size"), _LOOKS[line]
            ax.fill_between(band.train_size, band.lo, band.hi, fc=look["color"], alpha=0.18)
            if len(band := band[band.estimate.notna()]):
                ax.plot(band.train_size, band.estimate, "o-", mec="w", mew=0.75, label=line, **look)
    return grid.finished("training rows", "target estimation error")
