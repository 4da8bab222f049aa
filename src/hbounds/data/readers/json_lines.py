"""JSON Lines: one object to a line, whose keys name the columns."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.streams import open_lines
from hbounds.data.readers.table import Table, concatenated, distinct_names
from hbounds.data.remarks import listed
from hbounds.data.spec import DatasetSpec

_BATCH_ROWS = 2000


def read_json_lines(path: str, spec: DatasetSpec, limits: Limits) -> Table:
    return concatenated(json_batches(path, spec, limits))


def json_batches(
    path: str, spec: DatasetSpec, limits: Limits, needed: Sequence[str] = ()
) -> Iterator[Table]:
    """A key that a line lacks is a missing value. Each `needed` one must be on some line."""
    seen, rows = pd.Index([]), 0
    with open_lines(path, spec.encoding) as lines:
        filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        while batch := dict(islice(filled, _BATCH_ROWS)):
            frame = pd.DataFrame([_record(path, *line) for line in batch.items()], index=[*batch])
            seen = seen.union(frame.columns, sort=False)
            rows += len(frame)
            limits.check_values(rows, len(seen))
            frame = frame.reindex(columns=seen.union(needed, sort=False))
            yield Table(frame.set_axis(distinct_names(frame.columns), axis="columns"), path, "line")
    if absent := [name for name in needed if name not in seen]:
        raise InputError(f"{path}: no line has the key {listed(map(repr, absent))}; add it")


def _record(path: str, number: int, line: str) -> dict[str, object]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        raise InputError(
            f"{path}, line {number}: it is no JSON object; write each row as one, on one line"
        ) from None
