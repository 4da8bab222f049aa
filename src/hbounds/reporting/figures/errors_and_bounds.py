"""Every model's estimation error against each bound on it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import BLUE, LEAST, ORANGE, finished, logarithmic, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.prose.wording import BOUND_NAMES
from hbounds.reporting.sweep import Sweep

_COLOURS = {"a model": BLUE, "with a vacuous bound": ORANGE}
_PARTS = ["estimate", "lo", "hi"]
_MOST_BARS = 400


def against_bounds(sweep: Sweep) -> Iterator[Drawing]:
    rows = sweep.tables["comparison"]
    if any(rows[f"{kind}_bound_estimate"].count() for kind in BOUND_NAMES):
        caption = (
            "Each model's target estimation error on the evaluation points against the bounds on "
            "it; a point above the diagonal would fail. Points are estimates, and bars are "
            f"intervals that contain the true values, drawn for up to {_MOST_BARS} models a panel. "
            f"Values below {LEAST:g} or above {10 * _top(rows):g} are drawn there."
        )
        title = "every model against its bounds"
        yield Drawing("bounds", Section.MODELS, title, caption, partial(_draw, rows), rows)


def _top(rows: pd.DataFrame) -> float:
    """The power of ten above every error. A cost can exceed 1."""
    largest = max(1.0, rows.target_estimation_error_estimate.max() - 1e-9)
    return 10 ** float(np.ceil(np.log10(largest)))


def _pairs(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each model and kind of bound that it has."""
    pairs = []
    for attacked, models in rows.groupby(rows.gamma > 0):
        for kind, name in BOUND_NAMES.items():
            errors = {f"error_{p}": models[f"target_estimation_error_{p}"] for p in _PARTS}
            bounds = {f"bound_{p}": models[f"{kind}_bound_{p}"] for p in _PARTS}
            pair = pd.DataFrame(errors | bounds).clip(LEAST, 10 * _top(rows))
            pair["kind"] = kind
            pair["panel"] = f"{name},\nγ {'>' if attacked else '='} 0"
            is_vacuous = models[f"{kind}_vacuous"].fillna(False).astype(int)
            pair["model"] = np.take(list(_COLOURS), is_vacuous)
            pairs.append(pair.dropna(subset="bound_estimate"))
    return pd.concat(pairs, ignore_index=True)


def _draw(rows: pd.DataFrame) -> Figure:
    top = _top(rows)
    pairs = _pairs(rows)
    grid = sns.relplot(
        pairs,
        x="bound_estimate",
        y="error_estimate",
        hue="model",
        palette=_COLOURS,
        linewidth=0.2,
        zorder=3,
        facet_kws=canvas.FACETS,
        **panels(pairs.panel, most_columns=pairs.kind.nunique()),
    )
    for panel, of_panel in pairs.groupby("panel"):
        ax = grid.axes_dict[panel]
        _draw_bars(ax, of_panel[:: 1 + len(of_panel) // _MOST_BARS])
        ax.plot([LEAST / 2, 2 * top], [LEAST / 2, 2 * top], "k", linewidth=0.7)
    logarithmic(grid.axes[0], "x", most_ticks=4)  # four panels leave no room for more
    logarithmic(grid.axes[0], "y")
    grid.set(xlim=(LEAST / 1.4, 14 * top), ylim=(LEAST / 1.4, 1.2 * top))
    return finished(grid, "bound", "target estimation error", height=1.3)


def _draw_bars(ax: Axes, pairs: pd.DataFrame) -> None:
    ax.hlines(pairs.error_estimate, pairs.bound_lo, pairs.bound_hi, "0.5", lw=0.4, alpha=0.3)
    ax.vlines(pairs.bound_estimate, pairs.error_lo, pairs.error_hi, "0.5", lw=0.4, alpha=0.3)
