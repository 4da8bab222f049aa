"""Each loss's error on each class, from the most frequent class to the rarest."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import finished, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.naming import slug
from hbounds.reporting.prose import wording
from hbounds.reporting.sweep import Sweep

_MOST_NAMED_CLASSES = 12
_LONGEST_UPRIGHT_NAME = 2  # in characters


def class_errors(sweep: Sweep) -> Iterator[Drawing]:
    """One for each entry of `datasets`."""
    cells = sweep.trained
    entries = [sweep.plan.config.cells[cell_id].dataset.key for cell_id in cells.cell_id]
    for entry, of_entry in cells.groupby(pd.Series(entries, cells.index, str), sort=False):
        means = _means(of_entry, sweep.tables["classes"])
        caption = (
            f"{entry}: the error on each class's evaluation rows, from the class with the most "
            "training rows to the one with the fewest. Lines are means over seeds and any folds."
        )
        if of_entry.gamma.any():
            caption += " Under an adversary they are certified, unless there are only attacks."
        title = f"the error by class, on {entry}"
        draw = partial(_draw, means)
        yield Drawing(f"classes-{slug(entry)}", Section.CLASSES, title, caption, draw, means)


def _means(cells: pd.DataFrame, classes: pd.DataFrame) -> pd.DataFrame:
    """A row for each setting, loss and class, with the class's `place` from 1."""
    settings = [
        f"{cell.dataset}, {cell.hypothesis_label}\n{wording.adversary(cell)}"
        for cell in cells.itertuples()
    ]
    rows = cells[["cell_id", "dataset", "loss"]].assign(setting=settings).merge(classes)
    rows["frequency"] = rows.train_rows.fillna(rows.eval_rows)
    frequencies = rows.groupby(["dataset", "class"], sort=False).frequency.mean()
    places = frequencies.groupby("dataset").rank(method="first", ascending=False)

    keys = ["dataset", "setting", "loss", "class"]
    means = rows.groupby(keys, sort=False)[["train_rows", "error"]].mean().reset_index()
    return means.join(places.rename("place"), on=["dataset", "class"])


def _draw(means: pd.DataFrame) -> Figure:
    columns = 2 if means.setting.nunique() == 4 else 3  # so that four panels make a square
    grid = sns.relplot(
        means.assign(error=100 * means.error),
        kind="line",
        x="place",
        y="error",
        hue="loss",
        palette=canvas.colours(means.loss),
        marker="o" if means.place.max() <= _MOST_NAMED_CLASSES else "",
        estimator=None,
        facet_kws=canvas.FACETS | {"sharex": False},
        **panels(means.setting, most_columns=columns),
    )
    for setting, rows in means.drop_duplicates(["setting", "class"]).groupby("setting"):
        if len(rows) <= _MOST_NAMED_CLASSES:
            names = [canvas.wrapped(name, 0.8) for name in rows["class"]]
            rotation = 0 if max(map(len, names)) <= _LONGEST_UPRIGHT_NAME else 90
            grid.axes_dict[setting].set_xticks(rows.place, names, rotation=rotation)
    return finished(grid, "class, from the most frequent to the rarest", "error, %", height=1.3)
