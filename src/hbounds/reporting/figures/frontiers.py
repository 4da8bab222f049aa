"""Target against surrogate estimation error: the models, the worst members, and the bounds."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.core.settings import short
from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import LEAST, Look, finished, line_grid, logarithmic
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.naming import slug
from hbounds.reporting.prose.wording import BOUND_NAMES
from hbounds.reporting.sweep import Sweep

_X = "surrogate_estimation_error_estimate"
_Y = "target_estimation_error_estimate"
_FRONTIER = "frontier: the worst members found"
_SETUP = ["dataset", "norm", "hypothesis_label", "gamma"]
_LOSS = ["loss_key", "weighted"]


def frontiers(sweep: Sweep) -> Iterator[Drawing]:
    for name, dataset, rows in sweep.by_dataset(sweep.tables["bound_curves"]):
        for (label, gamma), part in rows.groupby(["hypothesis_label", "gamma"], sort=False):
            where = f"{dataset}, {label}, γ = {gamma:.4g}"
            caption = (
                f"{where}: the target's estimation error against the surrogate's, both estimated "
                "on the evaluation points from the best members found. From a theorem down to the "
                "distribution bound is the price of covering every distribution, and from there to "
                "the set bound that of the gap. Up to the frontier, the error is real. "
                "Values beyond an axis are drawn at its end."
            )
            file = f"frontier-{name}-{slug(label)}-{short(gamma).replace('.', '_')}"
            data = _lines(sweep, part)
            if len(data):
                yield Drawing(file, Section.FRONTIERS, where, caption, partial(_draw, data), data)


def _lines(sweep: Sweep, curves: pd.DataFrame) -> pd.DataFrame:
    """A row for each point that is drawn. Curves are means over any folds."""
    losses = curves[[*_SETUP, *_LOSS, "loss"]].drop_duplicates()

    def of_these(table: str) -> pd.DataFrame:
        return losses.merge(sweep.tables[table].drop(columns="loss"), on=_SETUP + _LOSS)

    places = curves.assign(level=curves.groupby(["loss", "fold"], dropna=False).cumcount())
    lines = []
    for kind, name in BOUND_NAMES.items():
        lines.append(places.assign(line=name, **{_Y: places[f"{kind}_bound_estimate"]}))
    lines.append(of_these("frontier").assign(line=_FRONTIER))
    means = pd.concat(lines).groupby(["loss", "line", "level"], sort=False)[[_X, _Y]].mean()
    models = of_these("comparison").sort_values("train_size")
    sizes = models.train_size.map("trained on {:.0f} rows".format, "ignore")
    models = models.assign(line=sizes.astype(object).fillna("trained"))
    points = pd.concat([means.reset_index(), models])[["loss", "line", _X, _Y]].dropna()
    return losses[["loss"]].merge(points)


def _draw(data: pd.DataFrame) -> Figure:
    is_bound = data.line.isin(BOUND_NAMES.values())
    left, right = data[is_bound][_X].agg(["min", "max"]) if is_bound.any() else (1e-4, 10.0)
    top = 2 * max(1.0, data[~is_bound][_Y].max())
    drawn = data.assign(**{_X: data[_X].clip(left, right), _Y: data[_Y].clip(LEAST, top)})

    # No member was found between two points, so no line joins them.
    looks = canvas.bound_looks() | {_FRONTIER: Look("black", 0, "P")}
    trained = [name for name in data.line.unique() if name not in looks]
    for name, shade in zip(trained, sns.color_palette("crest", len(trained)), strict=True):
        looks[name] = Look(shade, 0, "o")
    grid = line_grid(drawn, _X, _Y, looks, titles=drawn.loss)
    logarithmic(grid.axes[0], "x", most_ticks=3)
    logarithmic(grid.axes[0], "y")
    grid.set(xlim=(left / 1.5, 1.5 * right), ylim=(LEAST / 1.5, 1.2 * top))
    return finished(grid, "surrogate estimation error", "target estimation error", height=0.9)
