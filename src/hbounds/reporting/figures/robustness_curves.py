"""The error against the γ attacked."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import colours, finished, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.sweep import Sweep

_ENDS = ["target_risk_lo", "target_risk_hi"]


def robustness(sweep: Sweep) -> Iterator[Drawing]:
    table = sweep.chosen["robustness"]
    for name, dataset, cells in sweep.by_dataset(sweep.trained):
        rows = table[table.cell_id.isin(cells.cell_id)]
        rows = rows[rows.groupby("cell_id").attack_gamma.transform("size") > 2]  # two make no curve
        if len(rows):
            caption = (
                f"{dataset}: error against the γ attacked, mean over seeds. A line is the error "
                "that the attack found, and the band above it reaches to the certified upper end."
            )
            title = f"error against γ, on {dataset}"
            draw = partial(_draw, rows)
            yield Drawing(f"robustness-{name}", Section.MODELS, title, caption, draw, rows)


def _draw(rows: pd.DataFrame) -> Figure:
    trained = rows.gamma.map("trained at γ = {:.4g}".format)
    rows = rows.assign(set=rows.hypothesis_label, trained=trained)
    points = rows.groupby(["loss", "set", "trained", "attack_gamma"], sort=False)
    means = points[_ENDS].mean().reset_index()
    palette = colours(means.set)
    grid = sns.relplot(
        means,
        kind="line",
        x="attack_gamma",
        y="target_risk_lo",
        hue="set",
        style="trained",
        palette=palette,
        markers=True,
        estimator=None,
        facet_kws=canvas.FACETS,
        **panels(means.loss),
    )
    for (loss, name, _), line in means.sort_values("attack_gamma").groupby(
        ["loss", "set", "trained"]
    ):
        band = line.attack_gamma, line.target_risk_lo, line.target_risk_hi
        grid.axes_dict[loss].fill_between(*band, color=palette[name], alpha=0.25, linewidth=0)
    grid.axes[0].locator_params(axis="x", nbins=3)
    grid.set(ylim=(0, 1.03 * max(1.0, means.target_risk_hi.max())))
    return finished(grid, "γ attacked", "target risk", subtitles=("set", "trained"))
