"""Text whose columns are split by a separator, or by runs of spaces."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import duckdb

from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.readers.layout import HEAD_ROWS, Row, from_grid
from hbounds.data.readers.streams import open_text
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.errors import InputError

_SPACES = " "
_SAMPLE_LINES = 50
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?")


def read_delimited(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    skip = spec.skip or 0
    with open_text(path, spec.encoding) as stream:
        head = list(islice(stream, skip, skip + HEAD_ROWS))
        separator = _SPACES if spec.format == "spaces" else spec.sep or _sniff(head, spec)
        rows = _rows(chain(head, stream), separator, skip, path)
        table = from_grid(rows, path, "line", spec, limits, remarks)
    split_by = "runs of spaces" if separator == _SPACES else repr(separator)
    remarks.notes.append(f"columns split by {split_by}")
    return table


def _sniff(head: list[str], spec: DatasetSpec) -> str:
    """DuckDB's choice of separator, made on the last lines of `head`, which hold no title."""
    lines = [line.rstrip("\n") for line in head if line.strip()]
    lines = lines[max(len(lines) - _SAMPLE_LINES, len(lines) // 2) :]
    if not lines:
        return ","
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={"threads": 1}) as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join(lines) + "\n", encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, ignore_errors = true, all_varchar = true)"
        try:
            separator = database.execute(query, [str(sample)]).fetchall()[0][0]
        except duckdb.Error:
            raise csv.Error("its separator is unclear") from None
    # With decimal commas in every column, commas split the rows as evenly as the separator does.
    for mark in (";", "\t", "|", _SPACES) if separator == "," else ():
        if _splits(lines, mark) and _has_decimal_commas(lines, mark):
            return mark
    spaced = spec.format is None and not _splits(lines, separator) and _splits(lines, _SPACES)
    return _SPACES if spaced else separator


def _splits(lines: list[str], mark: str) -> bool:
    return sum(len(cells) > 1 for cells in csv.reader(lines, delimiter=mark)) > 0.8 * len(lines)


def _has_decimal_commas(lines: list[str], mark: str) -> bool:
    cells = [cell.strip() for line in lines for cell in line.split(mark) if "," in cell]
    return sum(bool(_COMMA_NUMBER.fullmatch(cell)) for cell in cells) > len(cells) / 2


def _rows(lines: Iterable[str], separator: str, skipped: int, path: str) -> Iterator[Row]:
    if separator == _SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    number = skipped + 1
    try:
        for cells in reader:
            if skipped + reader.line_num > number and _swallows_rows(cells, separator):
                raise csv.Error("a quoted field runs over the rows below")
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}; close the quote on that line") from None


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether the lines inside a quoted cell are split evenly, as rows of the table are."""
    marks = [line.count(separator) for cell in cells for line in cell.splitlines()[1:]]
    return len(marks) > 1 and len(set(marks[:-1])) == 1 and marks[0] >= max(len(cells) - 1, 1)
