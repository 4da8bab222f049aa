"""A file's contents as every reader hands them over."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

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
