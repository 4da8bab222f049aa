"""Telling titles and a header from data, among the first lines of a text file or a sheet.

A header that is taken for data adds a false row, and data that is taken for a header loses a true
one. So where the lines leave a doubt, the file is refused with the key that settles it.
"""

import re
from dataclasses import dataclass

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.raw import numbered
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import MISSING, MISSING_AMONG_NUMBERS, number_pattern

CHANCE_COUNT = 4  # up to this many values, a row that counts, such as 0, 1, 2, may well be data
_COMPARED_ROWS = 100  # below a line that may be the header
_NUMBER = re.compile(f"{number_pattern('.')}|{number_pattern(',')}")


@dataclass(frozen=True, slots=True)
class TextLine:
    """A line of a text file or a row of a sheet, split into cells."""

    number: int  # in the file, from 1
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(cell.strip() for cell in self.cells)

    def fits(self, width: int) -> bool:
        """Whether it has `width` cells, and perhaps empty ones after them."""
        return len(self.cells) >= width and not "".join(self.cells[width:]).strip()


def count_titles(lines: list[TextLine], width: int, spec: DatasetSpec) -> int:
    """How many of the first `lines` are titles or comments above a table of this `width`.

    They are the sparse lines that start with a word, above the first full one. If that is data and
    no header, a sparse line may be a row with gaps, so only a lone phrase or a comment is a title.
    """
    if width == 1:
        return 0
    full_lines = (index for index in range(len(lines)) if _starts_table(lines[index:], width))
    first_full = next(full_lines, 0)
    for index, line in enumerate(lines[:first_full]):
        above_header = starts_with_header(lines[first_full:], width, spec)
        filled = [cell for cell in line.cells if cell.strip()]
        is_phrase = filled == line.cells[:1] or line.cells[0].startswith("#")
        is_title = _is_word(filled[0]) and (above_header or is_phrase)
        if not is_title:
            return index
    return first_full


def _starts_table(lines: list[TextLine], width: int) -> bool:
    """Whether the first line has the table's width, is mostly filled and is not a comment."""
    first = lines[0]
    filled = [cell for cell in first.cells if cell.strip()]
    is_full = len(filled) > width / 2 or _heads_pandas_index(lines)
    # NumPy writes its header after a #, so that starts a comment only if no data follows at once.
    numbers_follow = len(lines) > 1 and any(_is_number(cell) for cell in lines[1].cells)
    is_comment = first.cells[0].startswith("#") and not numbers_follow
    return first.fits(width) and is_full and not is_comment


def heads_row_names(lines: list[TextLine], width: int) -> bool:
    """Whether the first line is a header with no cell above a column of row names, as R's is."""
    header = lines[0].cells
    body = lines[1:]
    if len(header) != width - 1 or len(header) < 2:
        return False
    if "#" in header[0] or not all(_is_word(cell) for cell in header):
        return False
    first_cells = [line.cells[0] for line in body]
    # A fraction is a measurement, and no name.
    row_names = {cell for cell in first_cells if "." not in cell or _is_word(cell)}
    return len(row_names) == len(body) and any(_is_number(cell) for cell in body[0].cells)


@dataclass(frozen=True)
class _Column:
    """A cell of the line that may be the header, and the cells below it."""

    top: str
    below: list[str]

    @property
    def is_numeric(self) -> bool:
        numbers = [cell for cell in self.below if _is_number(cell)]
        return len(numbers) > len(self.below) / 2

    @property
    def has_few_values(self) -> bool:
        return len(set(self.below)) <= len(self.below) / 4

    @property
    def top_recurs(self) -> bool:
        """A name is seldom among its column's values, and a value often is."""
        return self.top in self.below


def starts_with_header(lines: list[TextLine], width: int, spec: DatasetSpec) -> bool:
    """Whether the first of these lines names the columns. The spec's `header` overrules all."""
    if spec.header is not None:
        return spec.header
    tops = [cell.strip() for cell in lines[0].cells[:width]]
    body = [line for line in lines[1 : 1 + _COMPARED_ROWS] if line.fits(width)]
    if len(tops) < width or not body:
        return all(_is_word(cell) for cell in tops)
    columns = [
        _Column(top, [line.cells[index].strip() for line in body]) for index, top in enumerate(tops)
    ]

    named_in_config = {spec.label, *spec.probabilities, *spec.counts, *spec.keep_columns}
    if any(column.top in named_in_config and not column.top_recurs for column in columns):
        return True
    no_top_recurs = not any(column.top_recurs for column in columns)
    if _is_numbered_header(columns) or (_heads_pandas_index(lines) and no_top_recurs):
        return True
    numeric = [column for column in columns if column.is_numeric]
    if not numeric:
        return no_top_recurs

    # A word above numbers is a name, unless it is also one of their values, as in 1, 2, more.
    words = [column for column in numeric if _is_word(column.top)]
    if not _recur_only_in_copies(tops, lines[0], body):
        words = [column for column in words if not column.top_recurs]
    numbers = [column for column in numeric if _is_number(column.top)]
    if words and len(words) >= len(numbers):
        return True

    # Names may be numbers, such as wavelengths or years, with a word over the labels alone.
    word_over_labels = any(
        column.has_few_values and _is_word(column.top) and not column.top_recurs
        for column in columns
    )
    if words or (word_over_labels and not _tops_look_like_data(numeric)):
        raise InputError(
            f"cannot tell whether the row {listed(tops, 6)} is a header; "
            "add `header: true` or `header: false`"
        )
    return False


def _recur_only_in_copies(tops: list[str], first: TextLine, body: list[TextLine]) -> bool:
    """Whether the `tops` recur only in copies of their whole line, as where files were joined."""
    for line in body:
        shares_a_cell = any(cell == top for cell, top in zip(line.cells, tops, strict=False))
        if shares_a_cell and line.cells != first.cells:
            return False
    return True


def _tops_look_like_data(columns: list[_Column]) -> bool:
    """Whether half of the top numbers lie in the range of those below, and they do not count up."""
    texts = pd.DataFrame([[column.top, *column.below] for column in columns]).T
    numbers = texts.replace(",", ".", regex=True).apply(pd.to_numeric, errors="coerce")
    tops = numbers.iloc[0]
    below = numbers.iloc[1:]
    in_range = tops.between(below.min(), below.max())
    count_up = len(tops) > 1 and (tops.diff().iloc[1:] == 1).all()
    return bool(in_range.mean() >= 0.5 and not count_up)


def _is_numbered_header(columns: list[_Column]) -> bool:
    """Whether the tops are the header 0, 1, 2, … that pandas writes for unnamed columns."""
    names = [column.top for column in columns]
    if names[0] == "":  # above the index
        names = names[1:]
    if names and _is_word(names[-1]):  # above the labels
        names = names[:-1]
    if len(names) < 2 or tuple(names) != numbered(len(names)):
        return False
    cells = (cell for column in columns for cell in column.below)
    has_fractions = any("." in cell and _is_number(cell) for cell in cells)
    return has_fractions or len(names) > CHANCE_COUNT


def _heads_pandas_index(lines: list[TextLine]) -> bool:
    """Whether the first line's only empty cell is its first, above 0, 1, …."""
    first_cells = [line.cells[0] for line in lines[:3]]
    return first_cells == ["", "0", "1"] and all(lines[0].cells[1:])


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_word(cell: str) -> bool:
    is_missing = cell.strip().lower() in MISSING + MISSING_AMONG_NUMBERS
    return not _is_number(cell) and not is_missing
