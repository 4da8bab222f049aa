"""What all figures share: one look, one colour and marker for each loss, and panel grids."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from hbounds.experiment.plan import Plan
from hbounds.files import digest
from hbounds.reporting.summaries import largest_samples
from hbounds.settings import short
from hbounds.theory.expression import parse_bound
from hbounds.theory.general import Function

WIDTH = 5.5  # inches: a page's text width, at which the type is 7 to 8 points
STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "axes.titlepad": 3,
    "figure.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "lines.linewidth": 1.1,
    "lines.markersize": 3,
    "legend.frameon": False,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a $ in a user's name is a $
}
# Okabe and Ito's colours without the yellow, then Paul Tol's muted ones.
PALETTE = [
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255"),
    *("#117733", "#999933", "#AA4499", "#44AA99", "#CC6677", "#661100", "#6699CC", "#555555"),
    *("#997700", "#004488", "#994455", "#225555"),
]
MARKERS = "os^Dv<>Ph*"
BOUND_LINES: dict[str, dict[str, Any]] = {
    "proved": {"color": "black", "linestyle": "-", "linewidth": 0.9},
    "refuted": {"color": "black", "linestyle": "--", "linewidth": 0.9},
    "conjectured": {"color": "black", "linestyle": ":", "linewidth": 0.9},
}
BOUND_NAMES = {
    "proved": "r that a proved bound needs",
    "refuted": "r that a false printed one needs",
    "conjectured": "r that your conjecture needs",
}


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

    @cached_property
    def colours(self) -> dict[str, str]:
        losses = dict.fromkeys([*self.tables["cells"].loss, *self.tables["calibration"].loss])
        return {loss: PALETTE[index % len(PALETTE)] for index, loss in enumerate(losses)}

    @cached_property
    def trained(self) -> pd.DataFrame:
        """The finished cells, without witnesses, at each dataset's largest training size."""
        cells = self.tables["cells"]
        return largest_samples(
            cells[(cells.status == "ok") & ~cells.dataset.str.startswith("witness:")]
        )

    def transform(self, bound: Any, classes: int) -> Function:
        """Γ, with any ε, from a table's row that has `loss`, `variant` and `transform`."""
        choice = next(one for one in self.plan.config.losses if str(one.spec) == bound.loss_key)
        function = parse_bound(bound.transform, {**choice.spec.parameters, "c": classes})
        return lambda regret: function(regret) + choice.epsilon * (bound.variant == "user")

    def by_dataset(
        self, cells: pd.DataFrame | None = None
    ) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """For each dataset and norm: a piece of a file name, a title, and the cells."""
        cells = self.trained if cells is None else cells
        for (name, norm), rows in cells.groupby(["dataset", "norm"], sort=False):
            plain = len(self.plan.config.norm) == 1
            tag = "" if plain else f"-l{short(norm)}"
            yield slug(name) + tag, name if plain else f"{name} (ℓ{short(norm)})", rows


def slug(text: str) -> str:
    """A user's name as part of a file's name. Different names stay different."""
    safe = re.sub(r"[^a-z0-9_]+", "_", text.lower())[:40]
    return safe if safe == text else f"{safe}_{digest(text)[1:7]}"


def wrapped(text: str, width: int) -> str:
    """In two lines at most."""
    lines = text.split("\n", 1)
    most = 2 if len(lines) == 1 else 1
    return "\n".join(textwrap.fill(line, width, max_lines=most, placeholder="…") for line in lines)


def panels(
    titles: Sequence[str],
    x: str,
    y: str,
    legend: Sequence[Any] = (),
    height: float = 1.2,
    columns: int = 0,
) -> tuple[Figure, list[Axes]]:
    """A grid with a panel for each title. Margins are fixed: a layout engine triples the time."""
    columns = columns or min(4, len(titles))
    rows, pitch = math.ceil(len(titles) / columns), height * (1.5 if columns <= 2 else 1)
    top = 0.32 + 0.16 * math.ceil(len(legend) / 3)
    total = rows * pitch + top + 0.05
    figure = Figure(figsize=(WIDTH, total))
    grid = figure.add_gridspec(
        rows,
        columns,
        left=0.115,
        right=0.975,
        top=1 - top / total,
        bottom=0.42 / total,
        wspace=0.5 if columns > 2 else 0.22,
        hspace=0.55 if columns > 2 else 0.3,
    )
    axes = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(wrapped(title, 84 // columns), y=1)
        ax.locator_params(nbins=3)
    figure.supxlabel(x, y=0.04 / total)
    figure.supylabel(y, x=0.004)
    if legend:
        figure.legend(handles=legend, loc="upper center", ncols=3, borderaxespad=0.1)
    return figure, axes


def key(label: str, **style: Any) -> Line2D:
    """An entry for a legend. The space keeps Matplotlib from hiding a name that starts with _."""
    return Line2D(
        [],
        [],
        label=" " + textwrap.shorten(label, 34, placeholder="…"),
        **{"color": "0.4", **style},
    )


def bound_keys(standings: Any) -> list[Line2D]:
    return [
        key(BOUND_NAMES[name], **line)
        for name, line in BOUND_LINES.items()
        if name in set(standings)
    ]


def logarithmic(ax: Axes, which: str) -> None:
    for name in which:
        getattr(ax, f"set_{name}scale")("log")
        axis = getattr(ax, f"{name}axis")
        axis.set_major_locator(LogLocator(numticks=6))
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(FuncFormatter(_plain))


def _plain(value: float, position: int) -> str:
    return f"{value:g}" if 0.001 <= value < 1e4 else f"1e{round(math.log10(value))}"


def styled() -> Any:
    return mpl.rc_context(STYLE)
