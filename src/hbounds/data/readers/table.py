"""A file's contents as every reader hands them over, and the decimal mark of its numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.values import OTHER_MARK, TEXT, as_text, is_numeric, matches, number_pattern
from hbounds.hypotheses.images import ImageShape

BATCH_CELLS = 500_000  # in each batch, where a table is read in batches to bound the memory


@dataclass(frozen=True)
class Table:
    """Columns of numbers, of declared categories or of uninterpreted text.

    The frame's index holds each row's number in the file, from 1, for messages.
    """

    frame: pd.DataFrame
    origin: str  # the file, as messages name it
    unit: str = "row"  # what the index counts: "row", "line" or "file"
    has_names: bool = True  # False where the columns are only numbered
    has_types: bool = True  # the format tells text from numbers, as a text file does not
    label_columns: tuple[str, ...] = ()  # where the format itself sets the labels apart
    class_columns: tuple[str, ...] = ()  # whose class names and order the file records
    replaced_columns: tuple[str, ...] = ()  # the file's own, where pixels have taken their place
    white: float | None = None  # for images, the value of the brightest possible pixel
    image: ImageShape | None = None
    separator: str | None = None  # of a text file
    decimal: str | None = None  # the mark of its numbers, where the reader has settled it
    first_index: int | None = None  # of a LIBSVM file's features
    short_header: bool = False  # the header has no cell over the first column

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    @property
    def file_columns(self) -> tuple[str, ...]:
        """The columns as the user sees them in the file, which a config's keys refer to."""
        return self.replaced_columns or self.columns

    def place(self, position: int) -> str:
        """Where the frame's row at this position is in the file, such as "a.csv, line 7"."""
        return f"{self.origin}, {self.unit} {self.frame.index[position]}"

    def select(self, names: Iterable[str]) -> "Table":
        """The table with only these columns, in this order."""
        return replace(self, frame=self.frame[list(names)])

    def batches(self) -> Iterator["Table"]:
        batch_rows = max(1, BATCH_CELLS // max(1, self.frame.shape[1]))
        for start in range(0, len(self.frame), batch_rows):
            yield replace(self, frame=self.frame.iloc[start : start + batch_rows])


def concatenated(batches: Iterable[Table]) -> Table:
    tables = list(batches)
    return replace(tables[0], frame=pd.concat([table.frame for table in tables]))


def from_frame(frame: pd.DataFrame, origin: str) -> Table:
    """A table with distinct column names, and rows numbered from 1."""
    frame = frame.set_axis(distinct_names(frame.columns), axis="columns")
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(frame, origin)


def distinct_names(header: Iterable[object]) -> list[str]:
    """Trimmed column names. A blank or repeated one is renamed, as pandas would."""
    names = []
    taken = set()
    for index, cell in enumerate(header):
        stem = str(cell).strip() or f"Unnamed: {index}"
        name = stem
        copies = 0
        while name in taken:
            copies += 1
            name = f"{stem}.{copies}"
        names.append(name)
        taken.add(name)
    return names


@dataclass(frozen=True)
class DecimalEvidence:
    """What some columns' numbers show of their decimal mark. The keys are "." and ","."""

    counts: dict[str, int]  # of the cells that are a number with this decimal mark alone, as 1,5 is
    ambiguous: dict[str, str]  # the first cell like 1,234 that holds this mark, with its place

    def unsettled_cell(self, doubtful: set[str]) -> str | None:
        """An ambiguous cell with one of these marks, unless another number settles the mark."""
        if any(self.counts.values()):
            return None
        return next((cell for mark, cell in self.ambiguous.items() if mark in doubtful), None)

    def likelier_mark(self, usual: str) -> str:
        other = OTHER_MARK[usual]
        return other if self.counts[other] > self.counts[usual] else usual


def decimal_mark(table: Table, names: list[str]) -> str:
    """The decimal mark of these columns' numbers. If only cells like 1,234 show it, refuse."""
    doubtful = doubtful_marks(table, usual=".")
    evidence = decimal_evidence(table, names, doubtful)
    cell = evidence.unsettled_cell(doubtful)
    if cell:
        mark = "comma" if "," in evidence.ambiguous else "point"
        raise InputError(
            f"{cell} may have a decimal {mark} or grouped thousands; name the decimal mark, with "
            '`decimal: ","` or `decimal: "."`'
        )
    return evidence.likelier_mark(usual=".")


def doubtful_marks(table: Table, usual: str) -> set[str]:
    """The marks that may group thousands in this table, given the `usual` decimal mark.

    A file split by semicolons suggests decimal commas, and one split by commas decimal points.
    """
    suggested = {";": ",", ",": "."}.get(table.separator or "", usual)
    return {OTHER_MARK[usual], OTHER_MARK[suggested]}


def decimal_evidence(table: Table, names: list[str], doubtful: set[str]) -> DecimalEvidence:
    """The evidence in these columns. There is none unless a cell holds a `doubtful` mark."""
    columns = [table.frame[name] for name in names]
    texts = [_text_cells(column) for column in columns if not is_numeric(column)]
    cells = pd.concat(texts) if texts else pd.Series([], dtype=TEXT)
    if not any(cells.str.contains(mark, regex=False).any() for mark in doubtful):
        return DecimalEvidence(counts={".": 0, ",": 0}, ambiguous={})

    cells = as_text(cells)
    is_number = {mark: matches(cells, number_pattern(mark)) for mark in OTHER_MARK}
    counts = {}
    ambiguous = {}
    for mark, other in OTHER_MARK.items():
        counts[mark] = int(np.sum(is_number[mark] & ~is_number[other]))
        is_ambiguous = is_number[mark] & is_number[other] & matches(cells, f".*[{mark}].*")
        if is_ambiguous.any():
            first = int(is_ambiguous.argmax())
            row = first % len(table.frame)  # the columns lie end to end in `cells`
            ambiguous[mark] = f"{table.place(row)}: {cells.iloc[first]!r}"
    return DecimalEvidence(counts, ambiguous)


def _text_cells(column: pd.Series) -> pd.Series:
    """The column without Python's own numbers, which say nothing of how its text was typed."""
    if column.dtype == object:
        column = column.where([isinstance(cell, str) for cell in column])
    return column.astype(TEXT)
