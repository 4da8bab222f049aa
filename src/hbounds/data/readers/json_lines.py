"""JSON Lines: one object to a line, whose keys name the columns."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.readers.streams import open_lines
from hbounds.data.readers.table import Table, concatenated, distinct_names
from hbounds.data.spec import DatasetSpec

_BATCH_ROWS = 2000  # held as Python objects at a time


def read_json_lines(path: str, spec: DatasetSpec, limits: Limits) -> Table:
    batches = list(json_batches(path, spec, limits))
    if not batches:
        raise InputError(f"{path} holds no rows; check the file")
    table = concatenated(batches)
    return replace(table, frame=table.frame[list(batches[-1].columns)])


def json_batches(
    path: str, spec: DatasetSpec, limits: Limits, needed: Sequence[str] = ()
) -> Iterator[Table]:
    """Some rows at a time, with all keys so far as columns. A key that a line lacks is missing.

    Each `needed` key is a column from the start, and must be on some line.
    """
    keys: list[str] = []
    row_count = 0
    with open_lines(path, spec.encoding) as lines:
        filled = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
        while batch := dict(islice(filled, _BATCH_ROWS)):
            records = [_parse_object(line, path, number) for number, line in batch.items()]
            for record in records:
                keys = _with_new_keys(keys, record)
            row_count += len(records)
            limits.check_values(row_count, len(keys))
            columns = keys + [key for key in needed if key not in keys]
            frame = pd.DataFrame(records, index=list(batch)).reindex(columns=columns)
            yield Table(frame.set_axis(distinct_names(columns), axis="columns"), path, unit="line")
    absent = [repr(key) for key in needed if key not in keys]
    if absent:
        raise InputError(f"{path}: no line has the key {listed(absent)}; add it")


def _with_new_keys(keys: list[str], record: dict[str, object]) -> list[str]:
    """The `keys`, with each new one of the record before the known key that follows it there.

    The last column is the default label, so a key that the first line lacks must not end up last.
    """
    known = set(keys)
    if record.keys() <= known:
        return keys
    keys = list(keys)
    waiting: list[str] = []
    for key in record:
        if key not in known:
            waiting.append(key)
        elif waiting:
            position = keys.index(key)
            keys[position:position] = waiting
            waiting = []
    return keys + waiting


def _parse_object(line: str, path: str, number: int) -> dict[str, object]:
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(
            f"{path}, line {number}: it is not a JSON object; write each row as one, on one line"
        )
    return value
