"""Text whose columns are split by a separator, or by runs of spaces.

This file finds the separator and splits the lines. `layout.py` then finds the table among them.
Neither `csv.Sniffer` nor pandas' `sep=None` would do: they misread titles, runs of spaces and
decimal commas without a word.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.header import TextLine
from hbounds.data.readers.layout import HEAD_ROWS, table_batches
from hbounds.data.readers.streams import LONGEST_LINE, open_lines
from hbounds.data.readers.table import Table, concatenated
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_SPACES = " "  # as a separator, it stands for any run of spaces and tabs
_SAMPLE_LINES = 50  # from which the separator is found
_SPLIT_SHARE = 0.8  # of those lines that a separator must split, which leaves room for notes
_QUOTED_FIELD = re.compile(r'(?<![^,;|\s])"(?:[^"]|"")*+(?:"(?![^,;|\s])|\Z)')
_DECIMAL_COMMA_NUMBER = re.compile(r"[-+]?[\d.]*,\d+([eE][-+]?\d+)?")
_ORANGE_TYPE = re.compile(r"[cdst]|continuous|discrete|string|time|numeric|text|(\S+ )+\S+|")
_ORANGE_ROLES = {"", "class", "meta", "ignore", "weight", "c", "m", "i", "w"}


def read_delimited(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    return concatenated(delimited_batches(path, spec, limits, remarks))


def delimited_batches(
    path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks, every_row: bool = False
) -> Iterator[Table]:
    """The file's table, some rows at a time. `every_row` is as in `table_batches`."""
    skip = spec.skip or 0
    with open_lines(path, spec.encoding) as stream:
        head = list(islice(stream, skip, skip + HEAD_ROWS))
        if spec.skip is None:
            _refuse_orange_header(head, path)
            head = _without_quotes_in_comments(head)
        separator = _separator(head, spec)
        lines = _split_lines(chain(head, stream), separator, skip, path)
        for table in table_batches(lines, path, "line", spec, limits, remarks, every_row):
            yield replace(table, separator=separator)
    split_by = "runs of spaces" if separator == _SPACES else repr(separator)
    remarks.notes.append(f"columns split by {split_by}")


def _refuse_orange_header(head: list[str], path: str) -> None:
    """Orange puts a line of types and one of roles under the header, which would pass for rows."""
    if len(head) < 3:
        return
    types = head[1].rstrip("\n").split("\t")
    roles = head[2].rstrip("\n").split("\t")
    # A type may also be a list of values, and a role one letter, but data can look like that too.
    are_types = all(_ORANGE_TYPE.fullmatch(cell) for cell in types)
    has_type_name = any(cell and " " not in cell for cell in types)
    are_roles = set(roles) <= _ORANGE_ROLES and any(len(cell) != 1 for cell in roles)
    if len(types) > 1 and are_types and has_type_name and are_roles:
        raise InputError(
            f"{path} is in Orange's format, with types and roles on lines 2 and 3; delete those "
            "lines, and give the roles as `label`, `drop` and `categorical`"
        )


def _without_quotes_in_comments(head: list[str]) -> list[str]:
    """A quote in one of the # lines at the top must not open a field."""
    lines = list(head)
    for index, line in enumerate(head):
        if not line.startswith("#"):
            break
        lines[index] = line.replace('"', "")
    return lines


def _separator(head: list[str], spec: DatasetSpec) -> str:
    """The spec's separator, or else the one that splits the lines of `head` most evenly."""
    if spec.format == "spaces":
        return _SPACES
    if spec.sep:
        return spec.sep
    # Quoted text may hold line breaks and any separator.
    unquoted = _QUOTED_FIELD.sub("x", "".join(head))
    lines = [line for line in unquoted.split("\n") if line.strip()]
    if not lines:
        return ","
    # The sample is from the end, where there are no titles.
    sample_start = max(len(lines) - _SAMPLE_LINES, len(lines) // 2)
    sample = lines[sample_start:]
    separator = max(",;\t|", key=lambda mark: _evenness(mark, sample, lines[0]))

    if separator == ",":
        # With decimal commas in every column, commas split the lines as evenly as the separator.
        for mark in (";", "\t", "|", _SPACES):
            if _splits_most(sample, mark) and _has_decimal_commas(sample, mark):
                return mark
    only_spaces_split = not _splits_most(sample, separator) and _splits_most(sample, _SPACES)
    if spec.format is None and only_spaces_split:
        return _SPACES
    return separator


def _evenness(mark: str, sample: list[str], first_line: str) -> tuple[int, bool, int]:
    """A key by which the likeliest separator is the greatest.

    It is how many lines hold the mark its usual number of times, then whether the first line does
    too, and then that number.
    """
    counts = Counter(line.count(mark) for line in sample)
    usual_count, lines_with_it = counts.most_common(1)[0]
    if usual_count == 0:
        return 0, False, 0
    return lines_with_it, first_line.count(mark) == usual_count, usual_count


def _splits_most(lines: list[str], mark: str) -> bool:
    split = [cells for cells in csv.reader(lines, delimiter=mark) if len(cells) > 1]
    return len(split) > _SPLIT_SHARE * len(lines)


def _has_decimal_commas(lines: list[str], mark: str) -> bool:
    """Whether, split by this mark, most of the cells with a comma are numbers."""
    cells = [cell.strip() for line in lines for cell in line.split(mark) if "," in cell]
    numbers = [cell for cell in cells if _DECIMAL_COMMA_NUMBER.fullmatch(cell)]
    return len(numbers) > len(cells) / 2


def _split_lines(
    lines: Iterable[str], separator: str, skipped: int, path: str
) -> Iterator[TextLine]:
    """Each record's cells, with the number of its first line. A quoted field may span lines."""
    if separator == _SPACES:
        lines = (line.replace("\t", " ").strip() for line in lines)
    csv.field_size_limit(LONGEST_LINE)
    record_lines: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            record_lines.append(line)
            yield line

    reader = csv.reader(remembered(), delimiter=separator, skipinitialspace=True)
    number = skipped + 1
    try:
        for cells in reader:
            if len(record_lines) > 1:
                # A quote that was left open swallows rows. A strict reader notices, but is used
                # only here, since it would also refuse a space after a closing quote.
                list(
                    csv.reader(
                        record_lines, delimiter=separator, skipinitialspace=True, strict=True
                    )
                )
            record_lines.clear()
            yield TextLine(number, cells)
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: a quoted field runs on ({error}); close the quote on that line"
        ) from None
