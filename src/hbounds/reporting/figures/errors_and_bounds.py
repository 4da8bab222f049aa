"""Figures of the estimation errors: against their bounds, and beside the gaps."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.figures.canvas import BOUNDS, Drawing, Facets, Sweep, logarithmic, wrapped
from hbounds.reporting.figures.looks import BLUE, ORANGE

_LEAST = 1e-3  # of a logarithmic axis
_MODELS = {"a model": BLUE, "with a vacuous bound": ORANGE}
_ERROR, _MOST_BARS = "target_estimation_error", 400


def against_bounds(sweep: Sweep) -> Iterator[Drawing]:
    rows = sweep.tables["comparison"]
    if any(rows[f"{kind}_bound_lo"].count() for kind in BOUNDS):
        caption = (
            "Each model's target estimation error on the evaluation points against the bounds on "
            "it; a point above the diagonal would fail. "
            "Points are estimates, and bars are intervals that contain the "
            f"true values, drawn for up to {_MOST_BARS} models a panel. "
            f"Values below {_LEAST:g} or above {10 * _top(rows):g} are drawn there."
        )
        yield Drawing("bounds", "errors against bounds", caption, partial(_against, rows), rows)


def _top(rows: pd.DataFrame) -> float:
    """The power of ten above every error. A cost can exceed 1."""
    return 10 ** float(np.ceil(np.log10(max(1.0, rows[f"{_ERROR}_estimate"].max() - 1e-9))))


def _against(rows: pd.DataFrame) -> Figure:
    top = _top(rows)
    kinds = [k for k in BOUNDS if k in ("theorem", "distribution") or rows[f"{k}_bound_lo"].count()]
    stacked = pd.concat(
        part.rename(columns=lambda name, kind=kind: name.removeprefix(f"{kind}_")).assign(
            title=f"{title}, γ {'>' if attacked else '='} 0"
        )
        for attacked, part in rows.groupby(rows.gamma > 0)
        for kind, title in BOUNDS.items()
        if kind in kinds
    )
    for ax, part in (grid := Facets(stacked, stacked.title, columns=len(kinds), sharey=True)):
        part = part[part.bound_estimate.notna()]
        (x, left, right), (y, low, high) = (
            part[[f"{name}_estimate", f"{name}_lo", f"{name}_hi"]]
            .to_numpy()
            .T.clip(_LEAST, 10 * top)
            for name in ("bound", _ERROR)
        )
        some = slice(None, None, 1 + len(x) // _MOST_BARS)
        ax.hlines(y[some], left[some], right[some], "0.5", linewidth=0.4, alpha=0.3)
        ax.vlines(x[some], low[some], high[some], "0.5", linewidth=0.4, alpha=0.3)
        if len(x):
            names = np.take([*_MODELS], part.vacuous.astype(int))
            ax.scatter(x, y, c=[_MODELS[n] for n in names], ec="w", linewidth=0.2, zorder=3)
            for name in np.unique(names):
                ax.plot([], "o", color=_MODELS[name], label=name)
        else:
            ax.text(0.95, 0.1, "none applies", transform=ax.transAxes, ha="right", color="0.4")
        ax.plot(*[[_LEAST / 2, 2 * top]] * 2, "k", linewidth=0.7, label="error = bound")
    logarithmic(grid.axes[0], "xy")
    grid.axes[0].set(xlim=(_LEAST / 1.4, 14 * top), ylim=(_LEAST / 1.4, 1.2 * top))
    return grid.finished("bound", "target estimation error")


def splits(sweep: Sweep) -> Iterator[Drawing]:
    parts = ["target_gap_estimate", f"{_ERROR}_estimate", "target_regret_lo", "target_regret_hi"]
    for name, title, cells in sweep.by_dataset(sweep.trained):
        means = cells.groupby(["gamma", "hypothesis_label", "loss"], sort=False)[parts].mean()
        caption = (
            f"{title}: the target regret as the set's minimizability gap plus the model's "
            "estimation error. Both are estimates, and means over seeds. A black line reaches the "
            "regret's certified upper end, where that is higher."
        )
        title, rows = f"where the regret comes from, on {title}", means.reset_index()
        yield Drawing(f"split-{name}", title, caption, partial(_splits, rows), rows)


def _splits(means: pd.DataFrame) -> Figure:
    losses, means = means.loss.unique(), means.sort_values("gamma", kind="stable")
    titles = means.hypothesis_label + means.gamma.map("\nγ = {:.4g}".format)
    labels = [wrapped(name, 1.6) for name in losses]
    lines = len(losses) * max(label.count("\n") + 1 for label in labels)
    for ax, part in (grid := Facets(means, titles, 0.13 * lines + 0.4, sharey=True)):
        gap, error = part.target_gap_estimate, part[f"{_ERROR}_estimate"]
        places = pd.Index(losses).get_indexer(part.loss)
        ax.barh(places, gap, color="0.7", label="minimizability gap")
        ax.barh(places, error, left=gap, color=BLUE, label="estimation error")
        ax.hlines(places, part.target_regret_lo, part.target_regret_hi, "k", linewidth=0.7)
    grid.axes[0].set_yticks(range(len(losses)), labels)
    grid.axes[0].set(ylim=(len(losses) - 0.4, -0.6), xlim=(0, None))
    return grid.finished("target regret")
