"""A figure of the estimation error and its bounds as lines, against some number."""

from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import LEAST, Look, finished, line_grid, logarithmic
from hbounds.reporting.prose.wording import BOUND_NAMES


@dataclass(frozen=True)
class ErrorLine:
    """The estimation error that the bounds are drawn beside. Its columns begin with `start`."""

    start: str
    name: str
    meaning: str


POPULATION = ErrorLine(
    "population_target_estimation_error",
    "population's estimation error",
    "the target's estimation error in the population, in its {confidence:g}% confidence interval, "
    "and the bounds on it for the evaluation points, in their certain intervals",
)
MEASURED = ErrorLine(
    "target_estimation_error",
    "measured",
    "the target's estimation error on the evaluation points, and the bounds on it, each in its "
    "certain interval",
)

_FINITE_SAMPLE = "finite-sample bound"
# By the start of their columns.
_BOUNDS = {
    **{f"{kind}_bound": name for kind, name in BOUND_NAMES.items()},
    "finite_sample": _FINITE_SAMPLE,
}
_LOOKS = {
    POPULATION.name: Look("black", marker="o"),
    MEASURED.name: Look("black", marker="o"),
    **canvas.bound_looks(marker="o"),
    _FINITE_SAMPLE: Look(canvas.PURPLE, marker="o"),
}
_PARTS = ["estimate", "lo", "hi"]
_MOST = 100  # a larger bound would squeeze the errors into a corner of the axis


def of(rows: pd.DataFrame, error: ErrorLine, panel: str, along: str) -> pd.DataFrame:
    """From rows of `Sweep.methods`. Its first columns are the `panel`, the `line` and `along`."""
    rows = rows.assign(**{f"finite_sample_{part}": rows.finite_sample_bound for part in _PARTS})
    lines = []
    for start, name in ({error.start: error.name} | _BOUNDS).items():
        values = {part: rows[f"{start}_{part}"] for part in _PARTS}
        keys = {panel: rows[panel], "line": name, along: rows[along].astype(float)}
        lines.append(pd.DataFrame(keys | values))
    return pd.concat(lines, ignore_index=True).dropna(subset=_PARTS, how="all")


def caption(rows: pd.DataFrame, error: ErrorLine, confidence: float) -> str:
    text = (
        f"{error.meaning.format(confidence=100 * confidence)}. "
        "Lines are estimates, and all are means over seeds. "
        f"Values below {LEAST:g} or above {_MOST:g} are drawn there."
    )
    if rows.finite_sample_bound.count():
        text += " The finite-sample bound is on the population's regret, with a high probability."
    return text


def draw(lines: pd.DataFrame, label: str) -> Figure:
    panel, _, along = lines.columns[:3]
    lines = lines.assign(**lines[_PARTS].clip(LEAST, _MOST))
    top = max(1.0, lines.estimate.max())
    order = lines[panel]
    lines = lines.sort_values(along, kind="stable")
    grid = line_grid(lines, along, "estimate", _LOOKS, titles=order)
    # Before the bands are drawn, since each would rescale every panel.
    logarithmic(grid.axes[0], "y")
    grid.set(ylim=(LEAST / 1.5, 2 * top))
    canvas.along_values(grid, lines[along])
    for (title, line), band in lines.groupby([panel, "line"]):
        ends = band[along], band.lo, band.hi
        grid.axes_dict[title].fill_between(*ends, color=_LOOKS[line].color, alpha=0.18, linewidth=0)
    return finished(grid, label, "target estimation error", height=0.9)
