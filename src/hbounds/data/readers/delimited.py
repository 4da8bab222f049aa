"""Text whose columns are split by a separator, or by runs of spaces."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, takewhile
from typing import Any

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.layout import HEAD_ROWS, Line, grid_batches
from hbounds.data.readers.streams import LONGEST_LINE, open_lines
from hbounds.data.readers.table import Table, concatenated
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_SPACES = " "
_SAMPLE_LINES = 50
_QUOTED = re.compile(r'(?<![^,;|\s])"(?:[^"]|"")*+(?:"(?![^,;|\s])|\Z)')
_ORANGE_TYPE = re.compile(r"[cdst]|continuous|discrete|string|time|numeric|text|(\S+ )+\S+|")
_ORANGE_FLAGS = {"", "class", "meta", "ignore", "weight", "c", "m", "i", "w"}
_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?")


def read_delimited(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    return concatenated(delimited_batches(path, spec, limits, remarks))


def delimited_batches(
    path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks, every_row: bool = False
) -> Iterator[Table]:
    skip = spec.skip or 0
    with open_lines(path, spec.encoding) as stream:
        head = list(islice(stream, skip, skip + HEAD_ROWS))
        if spec.skip is None:
            _refuse_orange(head, path)
            for index, line in enumerate(takewhile(lambda line: line.startswith("#"), head)):
                head[index] = line.replace('"', "")  # a comment's quote opens no field
        separator = _SPACES if spec.format == "spaces" else spec.sep or _sniff(head, spec)
        rows = _rows(chain(head, stream), separator, skip, path)
        for table in grid_batches(rows, path, "line", spec, limits, remarks, every_row):
            yield replace(table, separator=separator)
    split_by = "runs of spaces" if separator == _SPACES else repr(separator)
    remarks.notes.append(f"columns split by {split_by}")


def _refuse_orange(head: list[str], path: str) -> None:
    """Orange puts a line of types and one of roles under the header."""
    types, flags = (line.rstrip("\n").split("\t") for line in [*head, "", "", ""][1:3])
    known = all(map(_ORANGE_TYPE.fullmatch, types)) and any(t and " " not in t for t in types)
    if len(types) > 1 and known and set(flags) <= _ORANGE_FLAGS and any(len(f) != 1 for f in flags):
        keys = ["skip: 3", "header: false"]
        keys += [f"label: {i}" for i, flag in enumerate(flags) if flag in ("class", "c")][:1]
        unused = [i for i, flag in enumerate(flags) if flag not in ("", "class", "c")]
        discrete = [i for i, kind in enumerate(types) if kind in ("d", "discrete") or " " in kind]
        keys += [f"{k}: {v}" for k, v in (("drop", unused), ("categorical", discrete)) if v]
        cause = "is Orange's format, with types and roles on lines 2 and 3"
        raise InputError(f"{path} {cause}; add `{', '.join(keys)}`")


def _sniff(head: list[str], spec: DatasetSpec) -> str:
    """The mark that splits the last lines of `head`, which hold no title, most evenly."""
    # Quoted text may hold line breaks and any separator.
    every = [line for line in _QUOTED.sub("x", "".join(head)).split("\n") if line.strip()]
    if not (lines := every[max(len(every) - _SAMPLE_LINES, len(every) // 2) :]):
        return ","

    def evenness(mark: str) -> tuple[int, bool, int]:
        ((usual, often),) = Counter(line.count(mark) for line in lines).most_common(1)
        return (often, every[0].count(mark) == usual, usual) if usual else (0, False, 0)

    separator = max(",;\t|", key=evenness)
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


def _rows(lines: Iterable[str], separator: str, skipped: int, path: str) -> Iterator[Line]:
    if separator == _SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    csv.field_size_limit(LONGEST_LINE)
    raw: list[str] = []  # the lines of the record at hand
    dialect: dict[str, Any] = {"delimiter": separator, "skipinitialspace": True}
    reader = csv.reader((raw.append(line) or line for line in lines), **dialect)  # type: ignore[func-returns-value]
    number = skipped + 1
    try:
        for cells in reader:
            if len(raw) > 1:  # a quote that was left open closes in mid-field, or never
                list(csv.reader(raw, strict=True, **dialect))
            raw.clear()
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: a quoted field runs on ({error}); close the quote on that line"
        ) from None
