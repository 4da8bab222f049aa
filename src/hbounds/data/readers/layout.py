"""Finding the table among the rows of a text file or a sheet: titles, header and body."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, tee
from operator import eq

import pandas as pd
import pyarrow as pa

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.raw import numbered
from hbounds.data.readers.table import BATCH_CELLS, Table, distinct_names
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import MISSING, NO_NUMBER, number_pattern

Line = tuple[int, list[str]]  # its number in the file, and its cells

HEAD_ROWS = 500
_NUMBER = re.compile(f"{number_pattern('.')}|{number_pattern(',')}")


@dataclass(frozen=True)
class _Layout:
    names: list[str]
    named: bool
    short_header: bool
    above: int  # the number of the last row above the body


def grid_batches(
    rows: Iterable[Line],
    origin: str,
    unit: str,
    spec: DatasetSpec,
    limits: Limits,
    remarks: Remarks,
    every_row: bool = False,
) -> Iterator[Table]:
    """The text columns in `rows`, some rows at a time. A ragged row is refused.

    One whose cells are all empty is passed over, unless `every_row` is wanted.
    """
    rows, ahead = tee(rows)
    head = list(islice(filter(_is_filled, ahead), HEAD_ROWS))
    del ahead  # which would otherwise hold on to every row
    if not head:
        raise InputError(f"{origin} holds no rows; check the file, and `skip`")
    layout = _layout(head, origin, unit, spec, remarks, every_row)
    width, where = len(layout.names), f"{origin}, {unit}"
    below = (row for row in rows if row[0] > layout.above)
    kept = _with_empty_rows(below, width, where) if every_row else filter(_is_filled, below)
    body, count = _even(kept, width, where), 0
    while batch := list(islice(body, max(1, BATCH_CELLS // width))):
        count += len(batch)
        limits.check_values(count, width, f"{origin} has at least these; use less data")
        frame = _frame(batch, layout.names)
        yield Table(
            frame, origin, unit, layout.named, typed=False, short_header=layout.short_header
        )
    if not count:
        raise InputError(f"{origin} has a header but no rows; check the file, and `header`")


def _layout(
    head: list[Line], origin: str, unit: str, spec: DatasetSpec, remarks: Remarks, every_row: bool
) -> _Layout:
    width = _width(head)
    short_header = spec.header is not False and _heads_row_names(head, width)
    if short_header:
        head[0] = head[0][0], ["", *head[0][1]]
    titles = head[: _count_titles(head, width, spec)] if spec.skip is None else []
    number, cells = head[len(titles)]
    named = _is_header(head[len(titles) :], width, spec) if spec.header is None else spec.header
    if every_row and not named:
        titles = [title for title in titles if not _fits(title[1], width)]  # or one value and gaps
        width = _usual_length(head)  # an empty last cell may be a missing value
    if titles:
        texts = listed((repr(" ".join(title).strip()[:40]) for _, title in titles), 3)
        remarks.notes.append(f"skipped {counted(len(titles), unit)} above the table: {texts}")
    if spec.header is None:
        found = f"{unit} {number} was read as the header"
        remarks.notes.append(found if named else "no header was found")
    if not named:
        return _Layout(list(numbered(width)), False, False, titles[-1][0] if titles else 0)
    header = [
        cell.strip() for cell in next(_even([(number, cells)], width, f"{origin}, {unit}"))[1]
    ]
    names = distinct_names(header)
    if renamed := [name for name, cell in zip(names, header, strict=True) if cell and name != cell]:
        remarks.warnings.append(f"the header repeats a name; the copies are {listed(renamed)}")
    return _Layout(names, True, short_header, number)


def _is_filled(row: Line) -> bool:
    return any(map(str.strip, row[1]))


def _with_empty_rows(rows: Iterable[Line], width: int, where: str) -> Iterator[Line]:
    """Separators alone are a row of missing values. A blank line is none."""
    blank = None
    for number, cells in rows:
        if len(cells) < width and not _is_filled((number, cells)):
            blank = number
        elif blank and width == 1:
            raise InputError(
                f"{where} {blank} is blank, which in a file of one column may be a missing value; "
                "write NA there, or delete it"
            )
        else:
            yield number, cells


def _usual_length(head: list[Line]) -> int:
    lengths = Counter(len(cells) for _, cells in head)
    return max(lengths, key=lambda length: (lengths[length], length))


def _width(head: list[Line]) -> int:
    """The usual number of cells, less any that a separator at the end of each row adds."""
    width = _usual_length(head)
    while width > 1 and not any("".join(cells[width - 1 : width]).strip() for _, cells in head):
        width -= 1
    return width


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip())


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.strip().lower() not in MISSING + NO_NUMBER


def _count_titles(head: list[Line], width: int, spec: DatasetSpec) -> int:
    """Sparse rows of words above a header are titles. Above data, only a lone phrase is."""
    if width == 1:
        return 0
    used = [[cell for cell in cells if cell.strip()] for _, cells in head]
    full = (
        index
        for index, (_, cells) in enumerate(head)
        if _fits(cells, width)
        and (len(used[index]) > width / 2 or _heads_row_numbers(head[index:]))
        and not _is_comment(head, index)
    )
    first = next(full, 0)
    for index in range(first):
        above_header = _is_header(head[first:], width, spec) if spec.header is None else spec.header
        start = head[index][1][0]
        phrase = used[index] == [start] or start.startswith("#")
        if not (_is_word(used[index][0]) and (above_header or phrase)):
            return index
    return first


def _is_comment(head: list[Line], index: int) -> bool:
    """A # starts a comment, unless data follows at once: NumPy writes its header that way."""
    below = head[index + 1][1] if index + 1 < len(head) else []
    return head[index][1][0].startswith("#") and not any(map(_is_number, below))


def _heads_row_numbers(head: list[Line]) -> bool:
    """Whether the first cell is blank above 0, 1, …, as pandas heads its index."""
    return [cells[0] for _, cells in head[:3]] == ["", "0", "1"] and all(head[0][1][1:])


def _heads_row_names(head: list[Line], width: int) -> bool:
    """Whether the header has no cell above a column of row names, as R writes it."""
    (_, first), *body = head
    if not (len(first) == width - 1 > 1 and all(map(_is_word, first)) and "#" not in first[0]):
        return False
    names = {cells[0] for _, cells in body if "." not in cells[0] or _is_word(cells[0])}
    return len(names) == len(body) and any(map(_is_number, body[0][1]))


def _is_header(head: list[Line], width: int, spec: DatasetSpec) -> bool:
    first = [cell.strip() for cell in head[0][1][:width]]
    body = [cells for _, cells in head[1:101] if _fits(cells, width)]
    if len(first) < width or not body:
        return all(map(_is_word, first))
    columns = [[cells[k].strip() for cells in body] for k in range(width)]
    numeric = [k for k in range(width) if sum(map(_is_number, columns[k])) > len(body) / 2]
    recurs = [first[k] in columns[k] for k in range(width)]
    asked = {spec.label, *spec.probabilities, *spec.counts, *spec.keep_columns}
    if any(cell in asked and not again for cell, again in zip(first, recurs, strict=True)):
        return True
    if _counts_columns(first, columns) or (_heads_row_numbers(head) and not any(recurs)):
        return True
    if not numeric:
        return not any(recurs)
    # A word among numbers may be one of their column's values, unless the header is repeated.
    repeated = all(cells == head[0][1] for cells in body if any(map(eq, cells, first)))
    words = sum(_is_word(first[k]) and (repeated or not recurs[k]) for k in numeric)
    if words and words >= sum(_is_number(first[k]) for k in numeric):
        return True
    # Names may be numbers, such as wavelengths or years, with a word over the labels alone.
    repetitive = [k for k in range(width) if len(set(columns[k])) <= len(body) / 4]
    novel = any(_is_word(first[k]) and not recurs[k] for k in repetitive)
    if words or (novel and not _blends_in([[first[k], *columns[k]] for k in numeric])):
        raise InputError(
            f"cannot tell whether the row {listed(first, 6)} is a header; "
            "add `header: true` or `header: false`"
        )
    return False


def _blends_in(columns: list[list[str]]) -> bool:
    """Whether these columns' first numbers are mostly in the range of those below, and no count."""
    texts = pd.DataFrame(columns).T.replace(",", ".", regex=True)
    numbers = texts.apply(pd.to_numeric, errors="coerce")
    first, rest = numbers.iloc[0], numbers.iloc[1:]
    counting = len(first) > 1 and (first.diff().iloc[1:] == 1).all()
    return bool(first.between(rest.min(), rest.max()).mean() >= 0.5 and not counting)


def _counts_columns(first: list[str], columns: list[list[str]]) -> bool:
    """Whether this is the header 0, 1, 2, … that pandas writes for unnamed columns."""
    names = first[1:] if first[0] == "" else first
    names = names[:-1] if names and _is_word(names[-1]) else names
    if len(names) < 2 or tuple(names) != numbered(len(names)):
        return False
    fractions = any("." in cell and _is_number(cell) for column in columns for cell in column)
    return fractions or len(names) > 4


def _even(rows: Iterable[Line], width: int, where: str) -> Iterator[Line]:
    for number, cells in rows:
        if not _fits(cells, width):
            raise InputError(
                f"{where} {number}: {counted(len(cells), 'field')} where most rows have {width}; "
                "mend or delete it, put quotes around text that holds the separator, "
                "or set `sep` or `skip`; for runs of tabs or spaces, add `format: spaces`"
            )
        yield number, cells[:width]


def _frame(rows: list[Line], names: list[str]) -> pd.DataFrame:
    """Gathers the cells in Arrow arrays, which take a tenth of the memory of Python's strings."""
    numbers, cells = zip(*rows, strict=True)
    columns = [pa.array(column, pa.string()) for column in zip(*cells, strict=True)]
    frame = pa.table(columns, names).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    return frame.set_axis(list(numbers))
