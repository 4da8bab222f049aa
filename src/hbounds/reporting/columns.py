"""What a column is. Each table's file in `tables/` declares its own, as `tables/cells.py` does.

A column is declared once. The CSV and Parquet files, the page, MLflow, `hb.evaluate` and the
manual's list all ask that declaration. Values are worked out from the store whenever the tables are
built, and any change to the source has them built again, so a finished sweep gains a new column at
its next `hbounds run` or `hbounds report`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto
from operator import attrgetter
from typing import Any, Generic, TypeVar

import pandas as pd

Source = TypeVar("Source")
Whole = TypeVar("Whole")
Row = dict[str, Any]


class ValueType(Enum):
    """Each with its type in pandas. A value of any type but `COUNT` may be missing."""

    TEXT = "object"
    NUMBER = "float64"
    INTEGER = "Int64"
    COUNT = "int64"
    BOOLEAN = "boolean"


TEXT = ValueType.TEXT
NUMBER = ValueType.NUMBER
INTEGER = ValueType.INTEGER
COUNT = ValueType.COUNT
BOOLEAN = ValueType.BOOLEAN


class InMlflow(Flag):
    """What a column becomes in its cell's run, which is first published while the sweep runs."""

    NOTHING = 0
    PARAMETER = auto()
    TAG = auto()
    METRIC = auto()
    FINAL_METRIC = auto()  # left out until all cells are read, since the others' models bound R*
    SELECTION_TAG = auto()  # likewise, and only in a sweep with `select`


class InSummary(Enum):
    """What `summary.csv` gives of a column of `cells.csv`, over the seeds and folds."""

    NOTHING = auto()
    MEAN = auto()
    MEAN_AND_STD = auto()


@dataclass(frozen=True)
class Column(Generic[Source]):
    """`value` takes what a row is made from, and gives None where the row has no value.

    - `meaning` is one or more sentences, for the manual and the page. `see` is the place in docs/
      that says more.
    - `heading` is its title on the page and in a paper's tables.
    - `on_page` adds a column of `cells.csv` to the page's table of models.
    - `of_network` gives its value in `hb.evaluate`, from a `NetworkOutcome`. Without that,
      `hb.evaluate` leaves it out.
    """

    name: str
    type: ValueType
    meaning: str
    value: Callable[[Source], Any]
    see: str = ""
    heading: str = ""
    on_page: bool = False
    mlflow: InMlflow = InMlflow.NOTHING
    summary: InSummary = InSummary.NOTHING
    of_network: Callable[[Any], Any] | None = None

    def via(self, part: Callable[[Whole], Source | None]) -> "Column[Whole]":
        """The same column, for rows whose source has this `part`. Without it a row is empty."""
        column: Column[Any] = self
        return replace(column, value=_chained(part, self.value))

    def field(self, suffix: str, attribute: str) -> "Column[Source]":
        """The column `<name>_<suffix>`, of one attribute of this column's value."""
        get = attrgetter(attribute)
        return replace(
            self,
            name=f"{self.name}_{suffix}",
            value=_chained(self.value, get),
            of_network=_chained(self.of_network, get) if self.of_network else None,
        )

    def ends(self) -> list["Column[Source]"]:
        """`_lo` and `_hi`, for a value that is an `Interval`. Only `_lo` keeps a `_std`."""
        return [self.field("lo", "lo"), self.field("hi", "hi")._without_std()]

    def confidence_ends(self) -> list["Column[Source]"]:
        """`_ci_low` and `_ci_high`, for a value that is a `ConfidenceInterval`."""
        return [self.field("ci_low", "low"), self.field("ci_high", "high")]

    def estimate_and_ends(self) -> list["Column[Source]"]:
        """`_estimate`, `_lo` and `_hi`, for a value that is the population's `Estimate`."""
        return [
            self.field("estimate", "value"),
            self.field("lo", "low")._without_std(),
            self.field("hi", "high")._without_std(),
        ]

    def _without_std(self) -> "Column[Source]":
        if self.summary is InSummary.MEAN_AND_STD:
            return replace(self, summary=InSummary.MEAN)
        return self


def _chained(first: Callable[[Any], Any], second: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """second(first(x)), or None where first(x) is None."""

    def chained(source: Any) -> Any:
        part = first(source)
        return None if part is None else second(part)

    return chained


@dataclass(frozen=True)
class TableSpec:
    """The table `<name>.csv`. Its `key` columns say what a row belongs to, and come first."""

    name: str
    meaning: str
    key: Sequence[Column[Any]] = ()
    columns: Sequence[Column[Any]] = ()

    def __post_init__(self) -> None:
        declared = names(self.all_columns)
        for name in declared:
            if declared.count(name) > 1:
                raise ValueError(f"{self.name}.csv declares {name!r} twice; rename one of the two")

    @property
    def all_columns(self) -> list[Column[Any]]:
        return [*self.key, *self.columns]

    def column(self, name: str) -> Column[Any]:
        return {column.name: column for column in self.all_columns}[name]

    def in_mlflow(self, role: InMlflow) -> list[str]:
        """The names of the columns that have this role."""
        return names(column for column in self.all_columns if role in column.mlflow)

    def rows(self, owner: Any, sources: Iterable[Any]) -> list[Row]:
        """A row for each source, after the key of the `owner` that they all belong to."""
        key = row_of(self.key, owner)
        return [key | row_of(self.columns, source) for source in sources]

    def frame(self, rows: Iterable[Row]) -> pd.DataFrame:
        frame = pd.DataFrame(list(rows), columns=names(self.all_columns))
        # Text is left as pandas takes it, since its type depends on the version.
        types = {c.name: c.type.value for c in self.all_columns if c.type is not TEXT}
        return frame.astype(types)


def names(columns: Iterable[Column[Any]]) -> list[str]:
    return [column.name for column in columns]


def row_of(columns: Iterable[Column[Source]], source: Source) -> Row:
    return {column.name: column.value(source) for column in columns}
