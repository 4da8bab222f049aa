"""Figures with a row for each loss or result: the split of the regret, and tightness."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hbounds.reporting.display import dataset_name, result_name, threat
from hbounds.reporting.figures.canvas import WIDTH, Drawing, Sweep, wrapped
from hbounds.reporting.rows import ENDS
from hbounds.reporting.summaries import JUDGED, largest_samples

_SPLIT_COLUMNS, _MAP_COLUMNS = 4, 16


def _pages(items: list, size: int) -> Iterator[tuple[str, list]]:
    for first in range(0, len(items), size):
        yield f"-{first // size + 1}" * (len(items) > size), items[first : first + size]


def splits(sweep: Sweep) -> Iterator[Drawing]:
    for name, title, cells in sweep.by_dataset():
        setups = list(cells.groupby(["hypothesis_label", "gamma"], sort=False))
        for suffix, page in _pages(setups, _SPLIT_COLUMNS):
            caption = (
                f"{title}: each regret as shares of minimizability gap and estimation error, mean "
                "over seeds. The number is the regret's upper end, or with ≥ its lower end. The "
                "grey part is what the intervals leave open."
            )
            draw = partial(_splits, sweep, list(cells.loss.unique()), page)
            yield Drawing(f"split-{name}{suffix}", "Estimation error and gap", caption, draw)


def _splits(sweep: Sweep, losses: list[str], setups: list) -> Figure:
    height = 2 * (0.135 * len(losses) + 0.35) + 0.35
    figure = Figure(figsize=(WIDTH, height))
    layout = {"left": 0.2, "right": 0.995, "top": 1 - 0.55 / height, "bottom": 0.01, "wspace": 0.05}
    axes = figure.subplots(
        2, len(setups), squeeze=False, gridspec_kw=layout | {"hspace": 0.38 / (0.135 * len(losses))}
    )
    colours, places = [sweep.colours[loss] for loss in losses], np.arange(len(losses))
    for column, ((label, gamma), cells) in enumerate(setups):
        means = cells.groupby("loss")[ENDS].mean().reindex(losses)
        for ax, side in zip(axes[:, column], ("target", "surrogate"), strict=True):
            lo, hi = means[f"{side}_regret_lo"], means[f"{side}_regret_hi"]
            total = hi.where(np.isfinite(hi), lo)
            gap, error = (
                (means[f"{side}_{part}_lo"] / total.clip(lower=1e-12)).fillna(0).clip(0, 1)
                for part in ("gap", "estimation_error")
            )
            ax.barh(places, (total > 1e-12) * 1.0, color="0.9")
            ax.barh(places, gap, color=colours)
            ax.barh(
                places,
                error,
                left=gap,
                color="white",
                edgecolor=colours,
                hatch="//////",
                linewidth=0,
            )
            for place, value, bounded in zip(places, total, np.isfinite(hi), strict=True):
                if pd.notna(value):
                    text = format(value, ".3f" if value < 10 else ".0f" if value < 1e4 else ".0e")
                    ax.text(1.03, place, "≥" * (not bounded) + text, va="center", size=6.5)
            ax.set(xlim=(0, 1.4), ylim=(len(losses) - 0.4, -0.6))
            ax.set_title(f"{side} regret\n{wrapped(label, 16)}\nγ = {gamma:.4g}", x=0.4, y=1)
            ax.set_axis_off()
            for place, loss in zip(places, losses if column == 0 else [], strict=False):
                ax.text(
                    -0.04,
                    place,
                    loss if len(loss) < 25 else f"…{loss[-23:]}",
                    ha="right",
                    va="center",
                    size=7,
                )
    keys = [
        Patch(color="0.4", label="minimizability gap"),
        Patch(
            facecolor="white",
            edgecolor="0.4",
            hatch="//////",
            linewidth=0,
            label="estimation error",
        ),
        Patch(color="0.9", label="open"),
    ]
    figure.legend(handles=keys, loc="upper center", ncols=3, borderaxespad=0)
    return figure


def tightness_map(sweep: Sweep) -> Iterator[Drawing]:
    summary = sweep.tables["summary"]
    rows = largest_samples(summary[summary.verdict.isin(JUDGED)])
    # A result speaks of γ = 0 or of γ > 0, so this order gathers the map into two blocks.
    rows = rows.sort_values("gamma", kind="stable")
    rows = rows.assign(
        result=[f"{r.loss}: {result_name(r).replace('Theorem', 'Thm')}" for r in rows.itertuples()],
        setup=[
            f"{dataset_name(r)}, {r.hypothesis_label}, γ = {threat(r)}" for r in rows.itertuples()
        ],
    )
    for suffix, setups in _pages(list(rows.setup.unique()), _MAP_COLUMNS):
        caption = (
            "Tightness, the target regret over what the bound allows, mean over seeds. At 1 the "
            "bound is an equality, and above 1 it is violated. A * marks a vacuous bound, and a "
            "blank a result that does not apply or two regrets of 0."
        )
        draw = partial(_tightness_map, rows[rows.setup.isin(setups)])
        yield Drawing(f"tightness{suffix}", "Tightness", caption, draw)


def _tightness_map(rows: pd.DataFrame) -> Figure:
    import seaborn as sns

    results = rows.assign(attacked=rows.gamma > 0).sort_values(["attacked", "result"]).result
    order = {"index": results.unique(), "columns": rows.setup.unique()}
    values, vacuous = (
        rows.pivot_table(name, "result", "setup", dropna=False).reindex(**order)
        for name in ("tightness", "vacuous")
    )
    text = values.map(lambda v: f"{v:.2f}".removeprefix("0")) + vacuous.map(
        lambda v: "*" * (v == 1)
    )
    figure = Figure(figsize=(WIDTH, 0.17 * len(values) + 2), layout="constrained")
    ax = figure.add_subplot()
    labels = {
        "annot": text,
        "fmt": "",
        "annot_kws": {"size": 6},
        "xticklabels": 1,
        "yticklabels": 1,
    }
    colours = {"vmin": 0, "vmax": 1, "cmap": "cividis", "cbar_kws": {"aspect": 40}}
    sns.heatmap(values.clip(upper=2), linewidths=0.5, ax=ax, **labels, **colours)
    ax.set(xlabel="", ylabel="")
    ax.set_xticklabels(
        [wrapped(s, 52) for s in values.columns], rotation=50, ha="right", rotation_mode="anchor"
    )
    ax.set_yticklabels([s if len(s) < 45 else f"…{s[-43:]}" for s in values.index], rotation=0)
    return figure
