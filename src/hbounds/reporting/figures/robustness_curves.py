"""The error against the γ attacked."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from hbounds.reporting.figures.canvas import Drawing, Facets, Sweep
from hbounds.reporting.figures.looks import coloured, dashed, mean_lines

_TRAINED = "trained at γ = {:.4g}"


def robustness(sweep: Sweep) -> Iterator[Drawing]:
    table = sweep.chosen["robustness"]
    for name, title, cells in sweep.by_dataset(sweep.trained):
        rows = table[table.cell_id.isin(cells.cell_id)]
        rows = rows[rows.groupby("cell_id").attack_gamma.transform("size") > 2]  # two make no curve
        if len(rows):
            caption = (
                f"{title}: error against the γ attacked, mean over seeds. A line is the error that "
                "the attack found, and the band above it reaches to the certified upper end."
            )
            title = f"error against γ, on {title}"
            yield Drawing(f"robustness-{name}", title, caption, partial(_robustness, rows), rows)


def _robustness(rows: pd.DataFrame) -> Figure:
    rows = rows.assign(set=rows.hypothesis_label, trained=rows.gamma.map(_TRAINED.format))
    ends = ["target_risk_lo", "target_risk_hi"]
    groups = rows.groupby(["loss", "set", "trained", "attack_gamma"], sort=False)
    means = groups[ends].mean().reset_index()
    colours, dashes = coloured(means.set), dashed(means.trained)
    for ax, part in (grid := Facets(means, means.loss, sharey=True)):
        mean_lines(ax, part, "attack_gamma", ends[0], set=colours, trained=dashes)
        for (name, _), line in part.sort_values("attack_gamma").groupby(["set", "trained"]):
            band = line.attack_gamma, *line[ends].T.to_numpy()
            ax.fill_between(*band, fc=colours[name]["color"], alpha=0.25)
    grid.axes[0].set_ylim(0, 1.03 * max(1.0, means[ends[1]].max()))
    return grid.finished("γ attacked", "target risk")
