"""Colours and dashes, and lines that are told apart by them."""

from collections.abc import Iterable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

# Okabe and Ito's (2008), which the colour-blind can tell apart.
PALETTE = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#999999", "#f0e442"]
BLUE, ORANGE, GREEN, RED, PINK, *_ = PALETTE

Looks = Mapping[str, dict[str, Any]]  # a line's properties, by its name in the legend


def colours(count: int) -> list[Any]:
    if count <= len(PALETTE):
        return PALETTE[:count]
    return [*colormaps["turbo"](np.linspace(0.05, 0.95, count))]


def coloured(names: Iterable[str]) -> Looks:
    distinct = dict.fromkeys(names)
    return {name: {"color": c} for name, c in zip(distinct, colours(len(distinct)), strict=True)}


def dashed(names: Iterable[str]) -> Looks:
    """Solid, dashed, and then with ever more dots between the dashes."""
    return {
        name: {"dashes": (4, 1.5, *(1, 1.5) * (place - 1)) if place else (), "marker": marker}
        for (place, name), marker in zip(enumerate(dict.fromkeys(names)), cycle("os^Dv"))
    }


def mean_lines(ax: Axes, rows: pd.DataFrame, x: str, y: str, **looks: Looks) -> None:
    """One for each combination of the columns in `looks`, and a legend's key for each value."""
    for names, line in rows.groupby([*looks], sort=False):
        parts = (look[name] for look, name in zip(looks.values(), names, strict=True))
        style = {key: value for part in parts for key, value in part.items()}
        ax.plot(line.groupby(x)[y].mean().dropna(), **style)
    for column, look in looks.items():
        for name in (name for name in look if (rows[column] == name).any()):
            # The space keeps Matplotlib from hiding a name that starts with _.
            ax.plot([], color="0.2", label=f" {name}")[0].set(**look[name])
