"""The main figure: for each loss, the measured estimation error beside the bounds on it."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import LEAST, finished, logarithmic, panels, wrapped
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.paper.main_table import subject
from hbounds.reporting.prose import wording
from hbounds.reporting.prose.wording import BOUND_NAMES
from hbounds.reporting.sweep import MainResult, Sweep
from hbounds.targets.catalog import TARGETS

_MEASURED = "measured"
# Each point's marker and area. Two bounds can agree, so the one that is drawn first is the larger.
_POINTS = {
    _MEASURED: ("o", 14),
    BOUND_NAMES["set"]: ("s", 34),
    BOUND_NAMES["distribution"]: ("D", 22),
    BOUND_NAMES["theorem"]: ("X", 22),
    BOUND_NAMES["conjecture"]: ("^", 18),
}


def main_figures(sweep: Sweep) -> Iterator[Drawing]:
    for result in sweep.main_results:
        is_rate = TARGETS[result.rows.target.iloc[0]].is_rate
        caption = (
            f"Estimation errors against their bounds: {subject(result)}. A bound holds if it is "
            "right of the measured error, and is vacuous in the grey band. All are estimates on "
            "the evaluation points. Values beyond the axis are drawn at its end."
        )
        data = _points(result)
        if len(data):
            name = f"errors-and-bounds-{result.name}"
            draw = partial(_draw, data, is_rate)
            yield Drawing(name, Section.MAIN, result.title, caption, draw, data)


def _points(result: MainResult) -> pd.DataFrame:
    """A row for each adversary, loss and point."""
    rows = result.rows.assign(
        adversary=[wording.adversary(row) for row in result.rows.itertuples()],
        vacuous_from=result.rows.worst_regret - result.rows.target_gap_estimate,
    )
    columns = {f"{kind}_bound_estimate": name for kind, name in BOUND_NAMES.items()}
    columns["target_estimation_error_estimate"] = _MEASURED
    keys = ["adversary", "loss", "vacuous_from"]
    points = rows.rename(columns=columns).melt(keys, list(_POINTS), "point", "estimate")
    return points.dropna(subset="estimate")


def _draw(points: pd.DataFrame, is_rate: bool) -> Figure:
    scale = 100 if is_rate else 1
    right = 3 * max(1.0, points.vacuous_from.max())
    labels = {loss: wrapped(loss, 1.6) for loss in points.loss.unique()}
    drawn = points.assign(
        estimate=scale * points.estimate.clip(LEAST, right / 1.2),
        loss=pd.Categorical(points.loss.map(labels), dict.fromkeys(labels.values())),
    )
    order = list(points.point.unique())
    is_measured = drawn.point == _MEASURED
    drawn = pd.concat([drawn[~is_measured], drawn[is_measured]])  # so that no bound hides it
    grid = sns.relplot(
        drawn,
        x="estimate",
        y="loss",
        **dict.fromkeys(("hue", "style", "size"), "point"),
        **dict.fromkeys(("hue_order", "style_order", "size_order"), order),
        palette={_MEASURED: "black", **canvas.BOUND_COLOURS},
        markers={name: marker for name, (marker, _) in _POINTS.items()},
        sizes={name: area for name, (_, area) in _POINTS.items()},
        linewidth=0.3,
        zorder=3,
        facet_kws=canvas.FACETS,
        **panels(points.adversary, most_columns=3),
    )
    for adversary, start in points.groupby("adversary").vacuous_from.mean().items():
        grid.axes_dict[adversary].axvspan(scale * start, scale * right, color="0.9", zorder=0)
    logarithmic(grid.axes[0], "x")
    grid.set(xlim=(scale * LEAST / 1.4, scale * right), ylim=(len(labels) - 0.5, -0.5))
    lines = len(labels) * canvas.most_lines(labels.values())
    label = "target estimation error" + (", %" if is_rate else "")
    return finished(grid, label, height=0.2 + canvas.LINE * lines * 0.9)
