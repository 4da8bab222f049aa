"""A file's contents as every reader hands them over."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import pandas as pd

from hbounds.data.values import OTHER_MARK, as_text, is_numeric, matches, number_pattern
from hbounds.errors import InputError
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


def decimal_mark(table: Table, names: list[str]) -> str:
    """The mark that these columns' numbers show. One that only 1,234 shows is not guessed."""
    mark, doubt = shown_mark(table, names, ".")
    if doubt:
        raise InputError(
            f'{doubt} may have a decimal comma or grouped thousands; add `decimal: ","` '
            'for the first, or `decimal: "."` for the second'
        )
    return mark


def shown_mark(table: Table, names: list[str], usual: str) -> tuple[str, str]:
    """The `usual` decimal mark, unless more numbers fit only the other.

    If no number shows either, it also names the first cell that the two would read differently.
    """
    other = OTHER_MARK[usual]
    only = {usual: 0, other: 0}
    doubt = ""
    texts = [_typed_text(column) for name in names if not is_numeric(column := table.frame[name])]
    if not any(text.str.contains(other, regex=False).any() for text in texts):
        return usual, doubt
    for text in texts:
        fits = {mark: matches(text, number_pattern(mark)) for mark in only}
        for mark in only:
            only[mark] += int((fits[mark] & ~fits[OTHER_MARK[mark]]).sum())
        either = fits[usual] & fits[other] & matches(text, f".*[{other}].*")
        if not doubt and either.any():
            row = int(either.argmax())
            doubt = f"{table.place(row)}: {text.iloc[row]!r}"
    return other if only[other] > only[usual] else usual, "" if any(only.values()) else doubt


def _typed_text(column: pd.Series) -> pd.Series:
    """Without Python's own numbers, which show no mark."""
    if column.dtype == object:
        column = column.where([isinstance(cell, str) for cell in column])
    return as_text(column)
