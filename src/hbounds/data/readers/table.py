"""A file's contents as every reader hands them over."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.values import OTHER_MARK, TEXT, as_text, is_numeric, matches, number_pattern
from hbounds.hypotheses.images import ImageShape

BATCH_CELLS = 500_000  # that are handled at a time, where a table is taken in batches


@dataclass(frozen=True)
class Table:
    """Columns of numbers, of declared categories or of uninterpreted text.

    The frame's index holds each row's number in the file, from 1, for messages.
    """

    frame: pd.DataFrame
    origin: str
    unit: str = "row"  # what the index counts
    named: bool = True  # False where the columns are only numbered
    labels: tuple[str, ...] = ()  # the label columns, where the format itself sets them apart
    white: float | None = None  # for images, the value of the brightest possible pixel
    image: ImageShape | None = None
    typed: bool = True  # the format tells text from numbers, as a text file does not
    declared: tuple[str, ...] = ()  # columns of classes, whose names and order the file records
    source: tuple[str, ...] = ()  # the file's own columns, where pixels have taken their place
    separator: str | None = None  # of a text file
    decimal: str | None = None  # the mark of its numbers, where the reader has settled it
    first_index: int | None = None  # of a LIBSVM file's features
    short_header: bool = False  # the header has no cell over the first column

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    def place(self, position: int) -> str:
        return f"{self.origin}, {self.unit} {self.frame.index[position]}"

    def batches(self) -> Iterator["Table"]:
        size = max(1, BATCH_CELLS // max(1, self.frame.shape[1]))
        for start in range(0, len(self.frame), size):
            yield replace(self, frame=self.frame.iloc[start : start + size])


def concatenated(batches: Iterable[Table]) -> Table:
    first, *others = batches
    return replace(first, frame=pd.concat([table.frame for table in (first, *others)]))


def from_frame(frame: pd.DataFrame, origin: str, labels: tuple[str, ...] = ()) -> Table:
    frame = frame.set_axis(distinct_names(frame.columns), axis="columns")
    return Table(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), origin, labels=labels)


def distinct_names(header: Iterable[object]) -> list[str]:
    """Trimmed column names. A blank or repeated one is renamed, as pandas would."""
    names: dict[str, None] = {}
    for index, cell in enumerate(header):
        name = stem = str(cell).strip() or f"Unnamed: {index}"
        copies = 0
        while name in names:
            copies += 1
            name = f"{stem}.{copies}"
        names[name] = None
    return list(names)


@dataclass(frozen=True)
class Marks:
    """What some columns' numbers show of their decimal mark. Both are by the mark."""

    only: dict[str, int]  # how many fit it alone
    either: dict[str, str]  # the first that holds it and fits both, as 1,234 does, with its place

    def doubt(self, doubtful: set[str]) -> str:
        """A cell with one of these marks, unless any number shows which is the decimal one."""
        cells = [cell for mark, cell in self.either.items() if mark in doubtful]
        return cells[0] if cells and not any(self.only.values()) else ""


def doubtful_marks(table: Table, usual: str) -> set[str]:
    """Those that may group thousands. Beside semicolons a point may, and beside commas a comma."""
    suggested = {";": ",", ",": "."}.get(table.separator or "", usual)
    return {OTHER_MARK[usual], OTHER_MARK[suggested]}


def marks_in(table: Table, names: list[str], doubtful: set[str]) -> Marks:
    """Nothing is counted unless a cell holds one of the `doubtful` marks."""
    texts = [_typed_text(column) for name in names if not is_numeric(column := table.frame[name])]
    cells = pd.concat(texts) if texts else pd.Series([], dtype=TEXT)
    if not any(cells.str.contains(mark, regex=False).any() for mark in doubtful):
        return Marks(dict.fromkeys(OTHER_MARK, 0), {})
    cells = as_text(cells)
    fits = {mark: matches(cells, number_pattern(mark)) for mark in OTHER_MARK}
    only = {mark: int(np.sum(fits[mark] & ~fits[other])) for mark, other in OTHER_MARK.items()}
    either = {}
    for mark in OTHER_MARK:
        for at in np.flatnonzero(fits["."] & fits[","] & matches(cells, f".*[{mark}].*"))[:1]:
            either[mark] = f"{table.place(at % len(table.frame))}: {cells.iloc[at]!r}"
    return Marks(only, either)


def _typed_text(column: pd.Series) -> pd.Series:
    """Without Python's own numbers, which show no mark."""
    if column.dtype == object:
        column = column.where([isinstance(cell, str) for cell in column])
    return column.astype(TEXT)


def decimal_mark(table: Table, names: list[str]) -> str:
    """The mark that these columns' numbers show. One that only 1,234 shows is not guessed."""
    doubtful = doubtful_marks(table, ".")
    marks = marks_in(table, names, doubtful)
    if cell := marks.doubt(doubtful):
        mark = "comma" if "," in marks.either else "point"
        raise InputError(
            f"{cell} may have a decimal {mark} or grouped thousands; name the decimal mark, with "
            '`decimal: ","` or `decimal: "."`'
        )
    return "," if marks.only[","] > marks.only["."] else "."
