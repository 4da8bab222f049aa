"""Decision regions on two-dimensional data."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure

from hbounds.experiment.prepared import load_dataset
from hbounds.reporting.figures.canvas import PALETTE, Drawing, Sweep, key, panels
from hbounds.reporting.wording import risk_phrase

_PIXELS = 120
_SHOWN = ["cell_id", "hypothesis_label", "loss", "clean_error", "target_risk_lo"]


def regions(sweep: Sweep) -> Iterator[Drawing]:
    for name, title, cells in sweep.by_dataset():
        data_id = sweep.plan.config.cells[cells.cell_id.iloc[0]].data_id
        if sweep.plan.store.data(data_id).values()["description"]["features"] != 2:
            continue
        first = cells[(cells.gamma == cells.gamma.min()) & (cells.seed == cells.seed.iloc[0])]
        first = first[
            (first.kind != "all") & (first.fold.fillna(-1) == cells.fold.fillna(-1).iloc[0])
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
            draw, data = partial(_regions, sweep, data_id, rows), rows[_SHOWN]
            yield Drawing(f"regions-{name}", f"decision regions, on {title}", caption, draw, data)


def _regions(sweep: Sweep, data_id: str, cells: pd.DataFrame) -> Figure:
    import torch
    from scipy.spatial import KDTree

    from hbounds.experiment.models import stored_model

    data = load_dataset(sweep.plan.store, data_id)
    x, p = (
        np.concatenate(pair) for pair in ((data.test.x, data.train.x), (data.test.p, data.train.p))
    )
    low, high = x.min(0), x.max(0) + 1e-9
    grid = np.stack(np.meshgrid(*np.linspace(low, high, _PIXELS).T), -1)
    cell, test_p = sweep.plan.config.cells[cells.cell_id.iloc[0]], torch.tensor(data.test.p)
    target = cell.target.on(data.description.classes, data.test.p, data.description.repeats)
    bayes = target.decide(torch.tensor(target.gain(p))).numpy()
    maps = [bayes[KDTree(x).query(grid)[1]]]
    with torch.no_grad():
        models = [stored_model(sweep.plan.store.model(c))[1] for c in cells.cell_id]
        scores = [m.scores(torch.tensor(data.test.x)[None])[0] for m in models if m]
        maps += [
            target.decide(m.scores(torch.tensor(grid).flatten(0, -2)[None])[0])
            .view(grid.shape[:-1])
            .numpy()
            for m in models
            if m
        ]
    errors = [
        float(target.conditional_risk(test_p, target.decide(h)).mean())
        for h in (target.gain(test_p), *scores)
    ]
    colours = [PALETTE[label % len(PALETTE)] for label in range(p.shape[1])]
    names = data.description.classes[:12]
    legend = [
        key(f"class {n}", color=c, marker="s", linestyle="", alpha=0.6)
        for n, c in zip(names, colours, strict=False)
    ]
    figure, axes = panels(
        ["Bayes", *(cells.hypothesis_label + ": " + cells.loss)], "", "", legend, 1.4
    )
    for ax, labels, error in zip(axes, maps, errors, strict=True):
        extent = low[0], high[0], low[1], high[1]
        ax.imshow(to_rgba_array(colours, 0.6)[labels], aspect="auto", origin="lower", extent=extent)
        ax.text(
            0.5,
            -0.03,
            risk_phrase(cells.iloc[0], error),
            transform=ax.transAxes,
            ha="center",
            va="top",
        )
        ax.set_axis_off()
    axes[0].scatter(x[:300, 0], x[:300, 1], s=0.6, color="black", linewidths=0)
    return figure
