"""A file's contents as every reader hands them over."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from hbounds.data.values import OTHER_MARK, as_text, is_numeric, matches, number_pattern
from hbounds.errors import InputError
from hbounds.hypotheses.images import ImageShape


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

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    def place(self, position: int) -> str:
        return f"{self.origin}, {self.unit} {self.frame.index[position]}"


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
    texts = [as_text(column) for name in names if not is_numeric(column := table.frame[name])]
    if not any(text.str.contains(",", regex=False).any() for text in texts):
        return "."
    only = {".": 0, ",": 0}
    doubt = None
    for text in texts:
        fits = {mark: matches(text, number_pattern(mark)) for mark in only}
        for mark in only:
            only[mark] += int((fits[mark] & ~fits[OTHER_MARK[mark]]).sum())
        either = fits["."] & fits[","] & matches(text, ".*,.*")
        if doubt is None and either.any():
            doubt = f"{table.place(row := int(either.argmax()))}: {text.iloc[row]!r}"
    if doubt and not any(only.values()):
        raise InputError(
            f'{doubt} may have a decimal comma or grouped thousands; add `decimal: ","` '
            'for the first, or `decimal: "."` for the second'
        )
    return "," if only[","] > only["."] else "."
