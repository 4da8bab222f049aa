"""What a model hands over, and how well it does on the rest, against the cost of doing so."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.figures.canvas import Drawing, Facets, Sweep, slug
from hbounds.reporting.figures.looks import coloured, dashed, mean_lines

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
        shown = f"handing over against its cost, on {title}", caption, partial(_handover, rows)
        yield Drawing(f"handover-{slug(title)}", *shown, rows)


def _handover(rows: pd.DataFrame) -> Figure:
    long = rows.melt(_KEYS, list(_PANELS))
    looks = {"loss": coloured(long.loss), "hypothesis_label": dashed(long.hypothesis_label)}
    for ax, part in (grid := Facets(long, long.variable.map(_PANELS), 1.8)):
        mean_lines(ax, part, "handover_cost", "value", **looks)
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
    return grid.finished("cost of handing a row over")
