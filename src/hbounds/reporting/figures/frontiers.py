"""The central figure: target against surrogate estimation error, with all that bounds it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hbounds.core.settings import short
from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import BOUNDS, Drawing, Facets, Sweep, logarithmic, slug

_X, _Y = "surrogate_estimation_error_estimate", "target_estimation_error_estimate"
_FRONTIER, _LEAST = "frontier: the worst members found", 1e-3
_SETUP, _LOSS = ["dataset", "norm", "hypothesis_label", "gamma"], ["loss_key", "weighted"]


def frontiers(sweep: Sweep) -> Iterator[Drawing]:
    if not len(curves := sweep.tables.get("bound_curves", ())):
        return
    for name, dataset, rows in sweep.by_dataset(curves):
        for (label, gamma), part in rows.groupby(["hypothesis_label", "gamma"], sort=False):
            where, data = f"{dataset}, {label}, γ = {gamma:.4g}", _lines(sweep, part)
            caption = (
                f"{where}: the target's estimation error against the surrogate's, both estimated "
                "on the evaluation points from the best members found. From a theorem down to the "
                "distribution bound is the price of covering every distribution, and from there to "
                "the set bound that of the gap. Up to the frontier, the error is real. "
                "Values beyond an axis are drawn at its end."
            )
            file = f"frontier-{name}-{slug(label)}-{short(gamma).replace('.', '_')}"
            title = f"errors, frontier and bounds on {where}"
            yield Drawing(file, title, caption, partial(_draw, data), data)


def _lines(sweep: Sweep, curves: pd.DataFrame) -> pd.DataFrame:
    """A row for each point that is drawn. Curves are means over any folds."""
    losses = curves[[*_SETUP, *_LOSS, "loss"]].drop_duplicates()

    def of_these(table: str) -> pd.DataFrame:
        return losses.merge(sweep.tables[table].drop(columns="loss"), on=_SETUP + _LOSS)

    places = curves.assign(level=curves.groupby(["loss", "fold"], dropna=False).cumcount())
    lines = [
        places.assign(line=n, **{_Y: places[f"{k}_bound_estimate"]}) for k, n in BOUNDS.items()
    ]
    lines.append(of_these("frontier").assign(line=_FRONTIER))
    means = pd.concat(lines).groupby(["loss", "line", "level"], sort=False)[[_X, _Y]].mean()
    models = of_these("comparison").sort_values("train_size")
    sizes = models.train_size.map("trained on {:.0f} rows".format, "ignore")
    models = models.assign(line=sizes.astype(object).fillna("trained"))
    points = pd.concat([means.reset_index(), models])[["loss", "line", _X, _Y]].dropna()
    return losses[["loss"]].merge(points)


def _draw(data: pd.DataFrame) -> Figure:
    curved = data.line.isin([*BOUNDS.values(), _FRONTIER])
    left, right = (data[data.line.isin(BOUNDS.values())][_X].agg(end) for end in ("min", "max"))
    left, right = (1e-4, 10.0) if pd.isna(left) else (left, right)
    top = 2 * max(1.0, data[~data.line.isin(BOUNDS.values())][_Y].max())
    trained = data.line[~curved].unique()
    darkening = colormaps["viridis"](np.linspace(0.85, 0.05, len(trained) + 2)[1:-1])
    shades = dict(zip(trained, darkening, strict=True))
    grid = Facets(data, data.loss, 1.0, sharey=True)
    for line in (name for name in BOUNDS.values() if (data.line == name).any()):
        grid.axes[0].plot([], label=line)  # so that the legend lists the bounds first
    for ax, part in grid:
        for line, points in part.groupby("line", sort=False):
            x, y = points[_X].to_numpy().clip(left, right), points[_Y].to_numpy().clip(_LEAST)
            if line in shades:
                ax.plot(x, y, "o", color=shades[line], markersize=2.5, label=line, zorder=3)
            elif line == _FRONTIER:  # no member was found between them, so no line joins them
                ax.plot(x, y, "k+", markersize=4, markeredgewidth=0.8, label=line, zorder=4)
            else:
                ax.plot(x, y.clip(max=top), label=line, **canvas.BOUND_LOOKS[line])
    logarithmic(grid.axes[0], "xy")
    grid.axes[0].xaxis.set_major_locator(LogLocator(numticks=4))
    grid.axes[0].set(xlim=(left / 1.5, 1.5 * right), ylim=(_LEAST / 1.5, 1.2 * top))
    return grid.finished("surrogate estimation error", "target estimation error")
