"""LIBSVM's sparse text format, `label index:value index:value …`, read by scikit-learn.

The table is made dense, and its columns count from 0. A test file may have fewer features.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.raw import as_frame
from hbounds.data.readers.arrays import from_array, with_labels
from hbounds.data.readers.streams import open_lines
from hbounds.data.readers.table import BATCH_CELLS, Table, from_frame
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec

_NUMBER = re.compile(rb"[-+]?[.\d]+([eE][-+]?\d+)?")
_PAIR = re.compile(rb"(qid|\d+):" + _NUMBER.pattern)
_LAST_INDEX = re.compile(r"\s(\d+):\S*$")
_LONGEST_PAIR = 100  # characters at a line's end, in which its last index is sought
_SAMPLE_LINES = 50  # from which the format is told
_SAMPLE_WORDS = 20  # of each of them
_PAIR_SHARE = 0.8  # of those words. A table with a time of day, like 12:30, has far fewer pairs
_TOO_LARGE_CURE = "use less data, or look for a stray feature index"


def looks_like_libsvm(lines: list[bytes]) -> bool:
    """Whether the first line starts with a number, and mostly index:value pairs follow."""
    rows = [line.partition(b"#")[0].split()[:_SAMPLE_WORDS] for line in lines[:_SAMPLE_LINES]]
    if not rows or (rows[0] and not _NUMBER.fullmatch(rows[0][0])):
        return False
    words = [word for row in rows for word in row[1:]]
    pairs = [word for word in words if _PAIR.fullmatch(word)]
    return len(pairs) > _PAIR_SHARE * len(words)


def read_libsvm(paths: list[str], spec: DatasetSpec, limits: Limits) -> list[Table]:
    """A dense table for each file. They are read together, to agree on the first and last index."""
    from sklearn.datasets import load_svmlight_files  # which is slow to import

    loaded = load_svmlight_files(_read_within_limits(paths, spec, limits), zero_based=True)
    matrices = loaded[0::2]
    label_arrays = loaded[1::2]
    first_index = 0 if any((x.indices == 0).any() for x in matrices) else 1
    # Checked again with the parser's own width, since an index may be spelt +7.
    row_count = sum(x.shape[0] for x in matrices)
    limits.check_values(row_count, matrices[0].shape[1] - first_index, _TOO_LARGE_CURE)

    tables = []
    for path, x, y in zip(paths, matrices, label_arrays, strict=True):
        features = from_frame(as_frame(x[:, first_index:].toarray()), path)
        table = with_labels(features, from_array(y, path, limits))
        tables.append(replace(table, first_index=first_index))
    return tables


def _read_within_limits(paths: list[str], spec: DatasetSpec, limits: Limits) -> list[io.BytesIO]:
    """Each file's rows in UTF-8. Reading stops as soon as their dense table would be too large."""
    buffers = []
    row_count = 0
    width = 0
    for path in paths:
        buffer = io.BytesIO()
        with open_lines(path, spec.encoding) as lines:
            for line in lines:
                row = line.partition("#")[0].strip()
                if not row:
                    continue
                last_index = _LAST_INDEX.search(row[-_LONGEST_PAIR:])
                row_count += 1
                width = max(width, int(last_index[1]) if last_index else 1)
                limits.check_values(row_count, width, _TOO_LARGE_CURE)
                buffer.write(row.encode() + b"\n")
        buffer.seek(0)
        buffers.append(buffer)
    return buffers


def libsvm_batches(
    path: str, spec: DatasetSpec, first_index: int, width: int, remarks: Remarks
) -> Iterator[Table]:
    """New rows, with the `width` features from `first_index` that the training file had.

    Any later feature was 0 in all the training rows, so it is ignored.
    """
    from sklearn.datasets import load_svmlight_file

    end = first_index + width
    batch_rows = max(1, BATCH_CELLS // width)
    rows_past_end = 0
    with open_lines(path, spec.encoding) as lines:
        while batch := "".join(islice(lines, batch_rows)):
            x, _ = load_svmlight_file(io.BytesIO(batch.encode()), zero_based=True)
            if x[:, :first_index].nnz:
                raise InputError(
                    f"{path} has the feature 0, but the training file counts from 1; "
                    "count them alike"
                )
            rows_past_end += int(np.count_nonzero(x[:, end:].getnnz(axis=1)))
            x.resize(x.shape[0], end)
            yield from_frame(as_frame(x[:, first_index:].toarray()), path)
    if rows_past_end:
        remarks.warnings.append(
            f"features past {end - 1}, which training never had, are ignored in "
            + counted(rows_past_end, "row")
        )
