"""A table as a paper prints it: blocks of rows, each under a heading, in grouped columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd

from hbounds.core.settings import short

VACUOUS = "†"  # ends the text of a vacuous bound, which is printed in grey


@dataclass(frozen=True)
class DisplayColumn:
    """A column as a reader sees it, which may show several of a table's in one text.

    Neighbours with the same `group` share that as a heading above their own. A table that is too
    wide for a paper is printed as several, each with the columns of one `part`.
    """

    heading: str
    meaning: str
    value: Callable[[Any], object]  # of a row
    group: str = ""
    flush_right: bool = False
    part: str = ""

    @property
    def full_heading(self) -> str:
        return f"{self.group}: {self.heading}" if self.group else self.heading

    def text(self, row: Any) -> str:
        value = self.value(row)
        return "" if pd.isna(value) else short(value)


@dataclass(frozen=True)
class Block:
    heading: str
    rows: list[list[str]]

    @classmethod
    def of(cls, heading: str, rows: Iterable[Any], columns: list[DisplayColumn]) -> "Block":
        return cls(heading, [[column.text(row) for column in columns] for row in rows])


@dataclass(frozen=True)
class BlockTable:
    """The `notes` explain the marks in its cells."""

    name: str
    caption: str
    columns: list[DisplayColumn]
    blocks: list[Block]
    notes: str = ""

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each upper heading, with the number of columns under it."""
        runs = groupby(column.group for column in self.columns)
        return [(group, len(list(run))) for group, run in runs]

    @property
    def frame(self) -> pd.DataFrame:
        """For formats that have no blocks, and one line of headings."""
        rows = [[block.heading, *row] for block in self.blocks for row in block.rows]
        headings = ["Setting", *(column.full_heading for column in self.columns)]
        return pd.DataFrame(rows, columns=headings, dtype=str)
