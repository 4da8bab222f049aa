"""What a model hands over, and how well it does on the rest, against the cost of doing so."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import finished, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.naming import slug
from hbounds.reporting.sweep import Sweep

_PANELS = {
    "abstention_rate": "share handed over",
    "kept_error": "error on the rest",
    "target_risk_hi": "mean cost",
}
_KEYS = ["cell_id", "dataset", "hypothesis_label", "loss", "handover_cost"]


def handover(sweep: Sweep) -> Iterator[Drawing]:
    """One for the datasets that differ only in that cost."""
    cells, known = sweep.trained.dropna(subset="handover_cost"), sweep.plan.config.cells
    datasets = [known[key].dataset for key in cells.cell_id]
    alike = [repr((replace(d.spec, fold=None), d.target.name, d.train_sizes)) for d in datasets]
    for _, rows in cells.groupby([pd.Series(alike, cells.index, str), "norm"], sort=False):
        first = known[rows.cell_id.iloc[0]]
        title = first.dataset.key + f" (ℓ{first.norm:g})" * (len(sweep.plan.config.norm) > 1)
        caption = (
            f"{title}: the share of the evaluation rows that each model hands over, its error on "
            "the rest, and its mean cost, against the cost of handing a row over. An error costs "
            "1. Lines are means over seeds and any folds."
        )
        rows = rows[[*_KEYS, *_PANELS]]
        name = f"handover-{slug(title)}"
        title = f"handing over against its cost, on {title}"
        yield Drawing(name, Section.MODELS, title, caption, partial(_draw, rows), rows)


def _draw(rows: pd.DataFrame) -> Figure:
    long = rows.rename(columns=_PANELS).melt(_KEYS, list(_PANELS.values()), "panel")
    grid = sns.relplot(
        long.rename(columns={"hypothesis_label": "set"}),
        kind="line",
        x="handover_cost",
        y="value",
        hue="loss",
        style="set",
        markers=True,
        errorbar=None,
        facet_kws=canvas.FACETS | {"sharey": False},
        **panels(long.panel),
    )
    for ax in grid.axes.flat:
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
        ax.locator_params(axis="x", nbins=4)
    return finished(grid, "cost of handing a row over", height=1.6, subtitles=("loss", "set"))
