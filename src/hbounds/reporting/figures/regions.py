"""Decision regions on two-dimensional data."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hbounds.reporting.figures.canvas import colours, finished, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.prose.wording import risk_phrase
from hbounds.reporting.sweep import Sweep
from hbounds.store.prepared import load_dataset

_PIXELS = 120
_MOST_KEYS = 12  # in the legend
_SHOWN = ["cell_id", "hypothesis_label", "loss", "clean_error", "target_risk_lo"]


def regions(sweep: Sweep) -> Iterator[Drawing]:
    for name, title, cells in sweep.by_dataset(sweep.trained):
        data_id = sweep.plan.config.cells[cells.cell_id.iloc[0]].data_id
        if sweep.plan.store.data(data_id).values()["description"]["features"] != 2:
            continue
        first = cells[(cells.gamma == cells.gamma.min()) & (cells.seed == cells.seed.iloc[0])]
        first = first[
            (first.kind != "all") & (first.fold.fillna(0) == cells.fold.fillna(0).iloc[0])
        ]
        ranked = first.sort_values("target_risk_lo", kind="stable")
        sets = (ranked[ranked.hypothesis_label == name] for name in first.hypothesis_label.unique())
        rows = pd.concat(part.iloc[[0, -1] if len(part) > 1 else slice(None)] for part in sets)
        if len(rows):
            caption = (
                f"{title}, γ = {rows.gamma.iloc[0]:.4g}: the decision regions of each set's best "
                "and worst loss for the first seed, with the target's clean risk. The Bayes "
                "panel shows the best prediction at the nearest data point, and some of the points."
            )
            draw = partial(_regions, sweep, data_id, rows)
            title = f"decision regions, on {title}"
            yield Drawing(f"regions-{name}", Section.MODELS, title, caption, draw, rows[_SHOWN])


def _regions(sweep: Sweep, data_id: str, cells: pd.DataFrame) -> Figure:
    import torch
    from scipy.spatial import KDTree

    from hbounds.store.models import stored_model

    data, cell = (
        load_dataset(sweep.plan.store, data_id),
        sweep.plan.config.cells[cells.cell_id.iloc[0]],
    )
    target = cell.target.on(data.description.classes, data.test.p, data.description.repeats)
    x, p = (
        np.vstack([data.test.x, data.train.x]),
        np.vstack([data.test.outcomes, data.train.outcomes]),
    )
    low, high = x.min(0), x.max(0) + 1e-9
    pixels = np.stack(np.meshgrid(*np.linspace(low, high, _PIXELS).T), -1).reshape(-1, 2)
    # Each model's scores at the pixels, and then at the evaluation points.
    places = torch.tensor(np.vstack([pixels, data.test.x]))[None]
    models = (stored_model(sweep.plan.store.model(cell_id))[1] for cell_id in cells.cell_id)
    scores = [target.gain(np.vstack([p[KDTree(x).query(pixels)[1]], data.test.outcomes]))]
    scores += [model.scores(places)[0].detach() for model in models if model]
    names = [*(f"class {name}" for name in data.description.classes), *target.actions]
    palette = np.array(list(colours(names).values()))
    titles = pd.DataFrame({"panel": ["Bayes", *(cells.hypothesis_label + ": " + cells.loss)]})
    grid = sns.FacetGrid(titles, **panels(titles.panel, most_columns=3))
    for ax, decided in zip(grid.axes, (target.decide(h).numpy() for h in scores), strict=True):
        image = palette[decided[: len(pixels)].reshape(_PIXELS, _PIXELS, -1)].mean(2)
        extent = low[0], high[0], low[1], high[1]
        ax.imshow(image, alpha=0.6, aspect="auto", origin="lower", extent=extent)
        risk = target.conditional_risk(data.test.outcomes, decided[len(pixels) :]).mean()
        ax.text(0.5, -0.1, risk_phrase(cells.iloc[0], risk), transform=ax.transAxes, ha="center")
        ax.set_axis_off()
    grid.axes[0].scatter(x[:300, 0], x[:300, 1], s=0.6, color="black", linewidths=0)
    keys = zip(names[:_MOST_KEYS], palette, strict=False)
    grid.add_legend({name: Patch(color=colour, alpha=0.6) for name, colour in keys})
    return finished(grid, "", height=1.4)
