"""JSON Lines: one object to a line, whose keys name the columns."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.readers.streams import open_text
from hbounds.data.readers.table import Table, concatenated, from_frame

_BATCH_ROWS = 2000


def read_json_lines(path: str, spec: DatasetSpec, limits: Limits) -> Table:
    return concatenated(json_batches(path, spec, limits))


def json_batches(path: str, spec: DatasetSpec, limits: Limits) -> Iterator[Table]:
    """A key that a line lacks is a missing value. Text stays text, whatever it looks like."""
    as_written = {"dtype": False, "convert_axes": False, "convert_dates": False}
    columns = pd.Index([])
    with open_text(path, spec.encoding) as stream:
        frames = pd.read_json(
            stream, lines=True, chunksize=_BATCH_ROWS, precise_float=True, **as_written
        )
        rows = 0
        for frame in frames:
            columns = columns.union(frame.columns, sort=False)
            table = from_frame(frame.reindex(columns=columns), path)
            limits.check_values(rows + len(frame), len(columns))
            yield replace(table, frame=table.frame.set_axis(table.frame.index + rows))
            rows += len(frame)
