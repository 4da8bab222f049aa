"""Parquet and Feather, with Hugging Face's class names and encoded images."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from hbounds.data.limits import Limits
from hbounds.data.readers import images
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import BATCH_CELLS, Table, distinct_names, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_BATCH_IMAGES = 256


def read_parquet(
    paths: Sequence[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    """A file, or a dataset's shards."""
    shards: list[pa.Table] = []
    for path in paths:
        with open_bytes(path) as stream:
            file = pq.ParquetFile(stream)
            rows = file.metadata.num_rows + sum(map(len, shards))
            limits.check_values(rows, file.metadata.num_columns)
            shards.append(file.read())
    return _with_images(pa.concat_tables(shards), paths[0], spec, limits, remarks)


def read_feather(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    with open_bytes(path) as stream:
        contents = feather.read_table(stream)
    limits.check_values(*contents.shape)
    return _with_images(contents, path, spec, limits, remarks)


def parquet_batches(path: str) -> Iterator[tuple[Table, list[str]]]:
    """Some rows at a time, with the names of the columns that may hold images."""
    with open_bytes(path) as stream:
        file = pq.ParquetFile(stream)
        binary = _binary_columns(file.schema_arrow)
        size = _BATCH_IMAGES if binary else max(1, BATCH_CELLS // file.metadata.num_columns)
        rows = 0
        for batch in file.iter_batches(size):
            table = _table(pa.Table.from_batches([batch], file.schema_arrow), path)
            yield replace(table, frame=table.frame.set_axis(table.frame.index + rows)), binary
            rows += len(batch)


def _with_images(
    contents: pa.Table, origin: str, spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    binary = [name for name in _binary_columns(contents.schema) if name not in spec.drop]
    return images.from_column(_table(contents, origin), binary, spec, limits, remarks)


def _binary_columns(schema: pa.Schema) -> list[str]:
    return [field.name for field in schema if "binary" in str(field.type)]


def _table(contents: pa.Table, origin: str) -> Table:
    frame = contents.to_pandas()
    hub = json.loads((contents.schema.metadata or {}).get(b"huggingface", "{}"))
    features = hub.get("info", {}).get("features", {})
    classes = {name: f["names"] for name, f in features.items() if name in frame and "names" in f}
    for name, names in classes.items():  # −1 stands for no label
        codes = frame[name].fillna(-1).astype(int)
        frame[name] = pd.Categorical.from_codes(codes, distinct_names(names), ordered=True)
    table = from_frame(frame.reset_index() if any(frame.index.names) else frame, origin)
    return replace(table, declared=tuple(classes))
