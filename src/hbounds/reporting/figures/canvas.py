"""What all figures share: seaborn's theme at a page's width, and labels that fit."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from hbounds.reporting.prose.wording import BOUND_NAMES, pieces

# In inches.
WIDTH = 5.5  # a page's text width, at which the type is 7 to 8 points
LINE = 0.13  # of text
_LEAST_MARGIN = 0.6  # left of the panels
_LEGEND_ENTRY = 1.35
_TITLE_POINTS = 7.7
_END_MARGIN = 0.07  # beyond the first and the last value, as a share of their distance
_TICKS_ACROSS = 14  # as many labels as fit in the width of a page

DOTS_PER_INCH = 200
LEAST = 1e-3  # on a logarithmic axis of errors
_THEME: dict[str, Any] = {
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), _TITLE_POINTS),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    "font.sans-serif": ["DejaVu Sans"],  # which has the paper's symbols, on every machine
    "legend.frameon": False,
    "figure.labelsize": 8,
    "savefig.dpi": DOTS_PER_INCH,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0,
    "axes.titley": 1.0,  # a place that is left open is searched for at every draw
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a $ in a user's name is a $
}
BLUE, ORANGE, GREEN, RED, PURPLE, *_ = sns.color_palette("colorblind")
# A bound has one colour in all figures.
BOUND_COLOURS = {
    BOUND_NAMES["theorem"]: RED,
    BOUND_NAMES["distribution"]: BLUE,
    BOUND_NAMES["set"]: ORANGE,
    BOUND_NAMES["conjecture"]: GREEN,
}
# A bound's line, by its standing.
DASHES = {"proved": "", "refuted": (4, 2), "conjectured": (1, 1)}

# For `relplot`. `finished` moves the legend, so seaborn need not make room for it.
FACETS = {"legend_out": False}


@dataclass(frozen=True)
class Look:
    """A line's properties in Matplotlib. With no width, it is only its markers."""

    color: Any
    linewidth: float = 1.1
    marker: str = ""


def bound_looks(marker: str = "") -> dict[str, Look]:
    """Two bounds can agree, so the one that is drawn first is the wider."""
    widths = zip(BOUND_COLOURS.items(), (2.6, 1.8, 1.0, 1.0), strict=True)
    return {name: Look(colour, width, marker) for (name, colour), width in widths}


@contextmanager
def styled() -> Iterator[None]:
    """A caller's own settings of Matplotlib are back afterwards."""
    with mpl.rc_context():
        sns.set_theme("paper", "whitegrid", "colorblind", rc=_THEME)
        yield


def colours(names: Iterable[str]) -> dict[str, Any]:
    """As seaborn would choose them: its theme's while those last, and otherwise even hues."""
    distinct = list(dict.fromkeys(names))
    palette = None if len(distinct) <= len(sns.color_palette()) else "husl"
    return dict(zip(distinct, sns.color_palette(palette, len(distinct)), strict=True))


def panels(titles: pd.Series, most_columns: int = 4) -> dict[str, Any]:
    """The arguments that give a seaborn grid a panel for each of a column's values."""
    order = list(titles.unique())
    return {"col": titles.name, "col_order": order, "col_wrap": min(most_columns, len(order))}


def line_grid(
    data: pd.DataFrame, x: str, y: str, looks: dict[str, Look], titles: pd.Series
) -> sns.FacetGrid:
    """A panel for each of the `titles`, and in it each `line` through its points as they come.

    With a dozen panels, this takes half the time of `relplot`.
    """
    names = [name for name in looks if (data.line == name).any()]
    properties = pd.DataFrame([asdict(looks[name]) for name in names]).to_dict("list")
    grid = sns.FacetGrid(
        data, hue="line", hue_order=names, hue_kws=properties, legend_out=False, **panels(titles)
    )
    return grid.map(pyplot.plot, x, y).add_legend()


def finished(
    grid: sns.FacetGrid, x: str, y: str = "", height: float = 1.1, subtitles: Collection[str] = ()
) -> Figure:
    """At the page's width, with the legend above, and so many inches for each row of panels.

    The legend's `subtitles` are left out, since its columns would part them from their entries.
    """
    figure = grid.figure
    pyplot.close(figure)  # seaborn has registered it there, which would keep it in memory
    rows, columns = grid.axes.flat[0].get_gridspec().get_geometry()
    ticks = [label.get_text() for label in grid.axes.flat[0].get_yticklabels()]
    margin = max(_LEAST_MARGIN, 0.3 + max(map(_inches, ticks), default=0))
    titles = [wrapped(str(name), (WIDTH - margin) / columns - 0.04) for name in grid.col_names]
    for ax, title in zip(grid.axes.flat, titles, strict=True):
        ax.set(title=title, xlabel="", ylabel="")
    if x:
        figure.supxlabel(x)
    if y:
        figure.supylabel(y)

    legend_lines = _legend_above(grid, subtitles) if grid.legend else 0
    panel_height = height * (1.4 if columns <= 2 else 1) + LINE * most_lines(titles)
    total = rows * panel_height + LINE * legend_lines + 0.55
    figure.set_size_inches(WIDTH, max(total, _inches(y) + 0.7))
    return laid_out(figure)


def _legend_above(grid: sns.FacetGrid, subtitles: Collection[str]) -> int:
    """Move seaborn's legend there, and give its lines of text."""
    handles = []
    labels = []
    for handle, text in zip(grid.legend.legend_handles, grid.legend.get_texts(), strict=True):
        if text.get_text() not in subtitles:
            handles.append(handle)
            labels.append(wrapped(text.get_text(), _LEGEND_ENTRY))
    grid.legend.remove()
    per_row = 4 if max(map(_inches, labels)) < 1 else 3
    grid.figure.legend(handles, labels, loc="outside upper center", ncols=per_row)
    return math.ceil(len(labels) / per_row) * most_lines(labels)


def laid_out(figure: Figure) -> Figure:
    """Once for all formats."""
    figure.set_layout_engine("constrained")
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)  # with "none", each save would first draw it in vain
    return figure


def most_lines(texts: Iterable[str]) -> int:
    return max(text.count("\n") + 1 for text in texts)


def wrapped(text: str, inches: float) -> str:
    """All of it, in lines of that width. They break after a space or a sign, if they can."""
    lines = []
    for paragraph in text.strip().split("\n"):
        lines.append("")
        for word in pieces(paragraph):
            for piece in [word] if _inches(word.strip()) <= inches else word:
                if _inches((lines[-1] + piece).strip()) > inches and lines[-1]:
                    lines.append("")
                lines[-1] += piece
    return "\n".join(line.strip() for line in lines)


@cache
def _inches(text: str) -> float:
    """Of its widest line, at the size of a title."""
    font = FontProperties(family="DejaVu Sans", size=_TITLE_POINTS)
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, False)[0] for line in text.split("\n")) / 72


def logarithmic(ax: Axes, which: str, most_ticks: int = 6) -> None:
    for name in which:
        getattr(ax, f"set_{name}scale")("log")
        axis = getattr(ax, f"{name}axis")
        axis.set(major_locator=LogLocator(numticks=most_ticks), minor_locator=NullLocator())
        axis.set_major_formatter(FuncFormatter(_plain))


def along_values(grid: sns.FacetGrid, values: pd.Series) -> None:
    """An x axis with ticks at the values. It is logarithmic if they span a factor of 10 or more."""
    ticks = np.sort(values.unique())
    is_logarithmic = ticks[0] > 0 and ticks[-1] >= 10 * ticks[0]
    ax = grid.axes[0]
    if is_logarithmic:
        logarithmic(ax, "x")
    places = np.log(ticks) if is_logarithmic else ticks
    span = places[-1] - places[0]
    margin = _END_MARGIN * (span or 1)
    limits = np.array([places[0] - margin, places[-1] + margin])
    ax.set_xlim(np.exp(limits) if is_logarithmic else limits)

    # So that their labels fit, each tick is a share of the axis past the last.
    _, columns = ax.get_gridspec().get_geometry()
    least_distance = span * columns / _TICKS_ACROSS
    shown = [0]
    for index, place in enumerate(places):
        if place > places[shown[-1]] + least_distance:
            shown.append(index)
    ax.set_xticks(ticks[shown], [f"{tick:g}" for tick in ticks[shown]])


def _plain(value: float, position: int) -> str:
    return f"{value:g}" if 0.001 <= value < 1e4 else f"1e{round(math.log10(value))}"
