"""What all figures share: one look, and panels under one legend."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import matplotlib as mpl
import pandas as pd
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.markers import TICKDOWN, TICKLEFT
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from hbounds.core.files import digest
from hbounds.core.settings import short
from hbounds.reporting.figures.looks import BLUE, GREEN, ORANGE, PALETTE, PINK, Looks
from hbounds.reporting.prose.naming import renamed
from hbounds.reporting.prose.wording import pieces
from hbounds.reporting.results import load_results
from hbounds.reporting.tables.selection import as_methods
from hbounds.reporting.tables.summary import largest_samples
from hbounds.store.plan import Plan
from hbounds.theory.expression import parse_bound
from hbounds.theory.general import Function

WIDTH = 5.5  # inches: a page's text width, at which the type is 7 to 8 points
_LINE = 0.13  # inches
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 7.7),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size", "lines.markersize"), 3),
    "axes.prop_cycle": cycler(color=PALETTE),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    "lines.linewidth": 1.2,
    "axes.titley": 1.0,  # a place that is left open is searched for at every draw
    "figure.labelsize": 8,
    "figure.dpi": 200,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a $ in a user's name is a $
}
# By the start of their columns in `comparison`.
BOUNDS = {
    "theorem": "theorem's bound",
    "distribution": "distribution bound",
    "set": "set bound",
    "conjecture": "your conjecture",
}
# Two bounds can agree, so the one that is drawn first is the wider.
BOUND_LOOKS: Looks = {
    BOUNDS["theorem"]: {"color": ORANGE, "linewidth": 2.4},
    BOUNDS["distribution"]: {"color": BLUE, "linewidth": 1.7},
    BOUNDS["set"]: {"color": PINK, "linewidth": 1.1},
    BOUNDS["conjecture"]: {"color": GREEN, "linewidth": 1.1},
}
# A bound's line, by its standing.
BOUND_LINES = {"proved": (), "refuted": (4, 2), "conjectured": (1, 1)}


@dataclass(frozen=True)
class Drawing:
    """A figure that is drawn only when asked for, so that several processes can share the work."""

    name: str
    title: str
    caption: str
    draw: Callable[[], Figure]
    data: pd.DataFrame  # what it shows, for its CSV


@dataclass(frozen=True)
class Sweep:
    plan: Plan
    tables: dict[str, pd.DataFrame]
    chosen: dict[str, pd.DataFrame]  # some of them, of the selected cells, under their methods

    @classmethod
    def of(cls, plan: Plan) -> "Sweep":
        tables, config = load_results(plan.root), plan.config
        names = ("cells", "comparison", "robustness")
        chosen = {name: as_methods(tables[name], tables["cells"], config) for name in names}
        return cls(plan, renamed(tables, config), renamed(chosen, config))

    @cached_property
    def trained(self) -> pd.DataFrame:
        """The finished cells, without witnesses, at each dataset's largest training size."""
        cells = self.chosen["cells"].query("status == 'ok'")
        return largest_samples(cells[~cells.dataset.str.startswith("witness:")])

    def transform(self, bound: Any, classes: int) -> Function:
        """Γ, with any ε, from a table's row that has `loss`, `variant` and `transform`."""
        config = self.plan.config
        choices = (one for data in config.datasets for one in config.losses_on(data))
        choice = next(one for one in choices if str(one.spec) == bound.loss_key)
        function = parse_bound(bound.transform, {**choice.spec.parameters, "c": classes})
        return lambda regret: function(regret) + (choice.epsilon if bound.variant == "user" else 0)

    def by_dataset(self, cells: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """For each dataset and norm: a piece of a file name, a title, and the cells."""
        for (name, norm), rows in cells.groupby(["dataset", "norm"], sort=False):
            if len(self.plan.config.norm) == 1:
                yield slug(name), name, rows
            else:
                yield f"{slug(name)}-l{short(norm)}", f"{name} (ℓ{short(norm)})", rows


class Facets:
    """A panel of this `height` in inches for each of the `titles`, which label the data's rows.

    They share the x axis, and with `sharey` both. Only the outer panels label a shared axis.
    """

    def __init__(
        self,
        data: pd.DataFrame,
        titles: Any,
        height: float = 1.15,
        columns: int = 4,
        sharey: bool = False,
    ) -> None:
        self._parts = dict(iter(data.assign(panel=titles).groupby("panel", sort=False)))
        columns = min(columns, count := len(self._parts))
        self._rows, self._columns = math.ceil(count / columns), columns
        tall = self._rows * height * (1.4 if columns <= 2 else 1)
        self.figure, self.axes = Figure(figsize=(WIDTH, 0.75 + tall)), list[Axes]()
        places = self.figure.add_gridspec(self._rows, columns)
        for place in range(count):
            first = self.axes[0] if place else None
            ax = self.figure.add_subplot(
                places[place], sharex=first, sharey=first if sharey else None
            )
            ax.xaxis.set_visible(place + columns >= count)
            ax.yaxis.set_visible(not (sharey and place % columns))
            self.axes.append(ax)

    def __iter__(self) -> Iterator[tuple[Axes, pd.DataFrame]]:
        return zip(self.axes, self._parts.values(), strict=True)

    def finished(self, x: str, y: str = "") -> Figure:
        labels = self.axes[0].get_yticklabels()
        margin = max(0.6, 0.3 + max((_inches(label.get_text()) for label in labels), default=0))
        room = (WIDTH - margin) / self._columns - 0.04
        titles = [wrapped(title, room) for title in self._parts]
        extra = _LINE * max(title.count("\n") for title in titles) * self._rows
        self.figure.set_figheight(max(self.figure.get_figheight(), _inches(y) + 0.9) + extra)
        for ax, title in zip(self.axes, titles, strict=True):
            ax.set_title(title)
            for axis in (ax.xaxis, ax.yaxis):
                axis.label.set_visible(False)
                axis.set_label_coords(0.5, 0.5)  # so that no draw searches for its place
        self.figure.supxlabel(x)
        self.figure.supylabel(y)
        with_legend(self.figure)
        for ax in self.axes:
            _mark_hidden_ticks(ax)
        return self.figure


def _mark_hidden_ticks(ax: Axes) -> None:
    """As one line of markers, which is far quicker than a tick for each."""
    for axis, marker in ((ax.xaxis, TICKDOWN), (ax.yaxis, TICKLEFT)):
        if ax.axison and not axis.get_visible():
            (low, high), places = sorted(axis.get_view_interval()), axis.get_majorticklocs()
            at = [place for place in places if low <= place <= high]
            x, y = (at, [0] * len(at)) if axis is ax.xaxis else ([0] * len(at), at)
            frame = getattr(ax, f"get_{axis.axis_name}axis_transform")()
            style: Any = {"marker": marker, "mew": _STYLE["axes.linewidth"], "clip_on": False}
            ax.add_artist(Line2D(x, y, linestyle="", color="k", transform=frame, **style))


def with_legend(figure: Figure) -> Figure:
    """With one for all its panels, and laid out once for all formats."""
    keys: dict[str, Any] = {}
    for ax in figure.axes:
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True):
            keys[wrapped(label, 1.35)] = handle
    lines = sum(sorted(key.count("\n") + 1 for key in keys)[::-3])
    figure.set_figheight(figure.get_figheight() + _LINE * max(0, lines - 2))
    figure.legend([*keys.values()], [*keys], loc="outside upper center", ncols=3)
    figure.set_layout_engine("constrained")
    figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
    figure.set_layout_engine(None)  # with "none", each save would first draw it in vain
    return figure


def slug(text: str) -> str:
    """A user's name as part of a file's name. Different names stay different."""
    safe = re.sub(r"[^a-z0-9_]+", "_", text.lower())[:40]
    return safe if safe == text else f"{safe}_{digest(text)[1:7]}"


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
    font = FontProperties(size=_STYLE["axes.titlesize"])
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, False)[0] for line in text.split("\n")) / 72


def logarithmic(ax: Axes, which: str) -> None:
    for name in which:
        getattr(ax, f"set_{name}scale")("log")
        axis = getattr(ax, f"{name}axis")
        axis.set(major_locator=LogLocator(numticks=6), minor_locator=NullLocator())
        axis.set_major_formatter(FuncFormatter(_plain))


def _plain(value: float, position: int) -> str:
    return f"{value:g}" if 0.001 <= value < 1e4 else f"1e{round(math.log10(value))}"


def styled() -> Any:
    return mpl.rc_context(_STYLE)
