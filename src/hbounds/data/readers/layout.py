"""Finding the table among the lines of a text file or a sheet: its width, names and body."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.raw import numbered
from hbounds.data.readers.header import TextLine, count_titles, heads_row_names, starts_with_header
from hbounds.data.readers.table import BATCH_CELLS, Table, distinct_names
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec

HEAD_ROWS = 500  # from which the layout is found


@dataclass(frozen=True)
class _TableLayout:
    names: list[str]
    last_line_above: int  # the number of the header's line or the last title's; 0 if there is none
    has_header: bool = False
    short_header: bool = False  # it has no cell over the first column


def table_batches(
    lines: Iterable[TextLine],
    origin: str,
    unit: str,
    spec: DatasetSpec,
    limits: Limits,
    remarks: Remarks,
    every_row: bool = False,
) -> Iterator[Table]:
    """The text columns in these `lines`, some rows at a time. A ragged row is refused.

    `unit` is what messages call a line. A row whose cells are all empty is skipped, unless
    `every_row` is wanted: predicting owes each row of its input a row of output.
    """
    lines = iter(lines)
    head = _read_head(lines)
    filled_head = [line for line in head if not line.is_blank]
    if not filled_head:
        raise InputError(f"{origin} holds no rows; check the file, and `skip`")
    where = f"{origin}, {unit}"
    layout = _find_layout(filled_head, where, unit, spec, remarks, every_row)
    width = len(layout.names)

    below = (line for line in chain(head, lines) if line.number > layout.last_line_above)
    if every_row:
        kept = _with_empty_rows(below, width, where)
    else:
        kept = (line for line in below if not line.is_blank)
    body = (_cut_to_width(line, width, where) for line in kept)

    batch_rows = max(1, BATCH_CELLS // width)
    row_count = 0
    while batch := list(islice(body, batch_rows)):
        row_count += len(batch)
        limits.check_values(row_count, width, f"{origin} has at least these; use less data")
        yield Table(
            _text_frame(batch, layout.names),
            origin,
            unit,
            has_names=layout.has_header,
            has_types=False,
            short_header=layout.short_header,
        )
    if not row_count:
        raise InputError(f"{origin} has a header but no rows; check the file, and `header`")


def _read_head(lines: Iterator[TextLine]) -> list[TextLine]:
    """The first lines, until `HEAD_ROWS` of them are filled."""
    head = []
    filled_count = 0
    for line in lines:
        head.append(line)
        if not line.is_blank:
            filled_count += 1
        if filled_count == HEAD_ROWS:
            break
    return head


def _find_layout(
    head: list[TextLine],
    where: str,
    unit: str,
    spec: DatasetSpec,
    remarks: Remarks,
    every_row: bool,
) -> _TableLayout:
    """The layout that the first filled lines show."""
    width = _width(head)
    short_header = spec.header is not False and heads_row_names(head, width)
    if short_header:
        padded = TextLine(head[0].number, ["", *head[0].cells])
        head = [padded, *head[1:]]
    title_count = count_titles(head, width, spec) if spec.skip is None else 0
    titles = head[:title_count]
    first = head[title_count]
    has_header = starts_with_header(head[title_count:], width, spec)
    if every_row and not has_header:
        # A lone value may be a row with gaps, and an empty last cell a missing value.
        titles = [title for title in titles if not title.fits(width)]
        width = _usual_length(head)

    if titles:
        texts = [repr(" ".join(title.cells).strip()[:40]) for title in titles]
        remarks.notes.append(
            f"skipped {counted(len(titles), unit)} above the table: {listed(texts, 3)}"
        )
    if spec.header is None:
        found = f"{unit} {first.number} was read as the header"
        remarks.notes.append(found if has_header else "no header was found")

    if not has_header:
        return _TableLayout(list(numbered(width)), titles[-1].number if titles else 0)
    names = _column_names(_cut_to_width(first, width, where), remarks)
    return _TableLayout(names, first.number, has_header=True, short_header=short_header)


def _column_names(header: TextLine, remarks: Remarks) -> list[str]:
    cells = [cell.strip() for cell in header.cells]
    names = distinct_names(cells)
    renamed = [name for name, cell in zip(names, cells, strict=True) if cell and name != cell]
    if renamed:
        remarks.warnings.append(f"the header repeats a name; the copies are {listed(renamed)}")
    return names


def _usual_length(head: list[TextLine]) -> int:
    """The commonest number of cells in a line, or of those the greatest."""
    lengths = Counter(len(line.cells) for line in head)
    return max(lengths, key=lambda length: (lengths[length], length))


def _width(head: list[TextLine]) -> int:
    """The usual number of cells, less any that a separator at the end of each line adds."""
    width = _usual_length(head)
    while width > 1:
        last_cells = [line.cells[width - 1] for line in head if len(line.cells) >= width]
        if any(cell.strip() for cell in last_cells):
            break
        width -= 1
    return width


def _with_empty_rows(lines: Iterable[TextLine], width: int, where: str) -> Iterator[TextLine]:
    """The lines without the blank ones. A line of separators alone is a row of missing values."""
    blank_number = None
    for line in lines:
        if len(line.cells) < width and line.is_blank:
            blank_number = line.number
        elif blank_number and width == 1:
            raise InputError(
                f"{where} {blank_number} is blank, which in a file of one column may be a missing "
                "value; write NA there, or delete it"
            )
        else:
            yield line


def _cut_to_width(line: TextLine, width: int, where: str) -> TextLine:
    if not line.fits(width):
        raise InputError(
            f"{where} {line.number}: {counted(len(line.cells), 'field')} where most rows have "
            f"{width}; mend or delete it, put quotes around text that holds the separator, "
            "or set `sep` or `skip`; for runs of tabs or spaces, add `format: spaces`"
        )
    return TextLine(line.number, line.cells[:width])


def _text_frame(lines: list[TextLine], names: list[str]) -> pd.DataFrame:
    """The cells in Arrow arrays, which take a tenth of the memory of Python's strings."""
    columns = zip(*(line.cells for line in lines), strict=True)
    arrays = [pa.array(column, pa.string()) for column in columns]
    frame = pa.table(arrays, names).to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))
    return frame.set_axis([line.number for line in lines])
