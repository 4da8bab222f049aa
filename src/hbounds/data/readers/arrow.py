"""Parquet and Feather, with Hugging Face's class names and encoded images.

A named index counts as a column, and a column of encoded images gives images. Hugging Face's class
−1 is no label. A folder of Parquet shards is one table.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

from hbounds.data.limits import Limits
from hbounds.data.readers.images import with_decoded_images
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import BATCH_CELLS, Table, distinct_names, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_BATCH_IMAGES = 256  # rows in a batch, where one cell may decode to a whole image


def read_parquet(
    paths: Sequence[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    """One table from a file, or from a dataset's shards."""
    shards = []
    row_count = 0
    for path in paths:
        with open_bytes(path) as stream:
            file = pq.ParquetFile(stream)
            row_count += file.metadata.num_rows
            limits.check_values(row_count, file.metadata.num_columns)
            shards.append(file.read())
    return _as_dataset_table(pa.concat_tables(shards), paths[0], spec, limits, remarks)


def read_feather(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    with open_bytes(path) as stream:
        contents = feather.read_table(stream)
    limits.check_values(contents.num_rows, contents.num_columns)
    return _as_dataset_table(contents, path, spec, limits, remarks)


def parquet_batches(path: str) -> Iterator[tuple[Table, list[str]]]:
    """Some rows at a time, with the names of the columns of bytes, which may hold images."""
    with open_bytes(path) as stream:
        file = pq.ParquetFile(stream)
        binary_columns = _binary_columns(file.schema_arrow)
        if binary_columns:
            batch_rows = _BATCH_IMAGES
        else:
            batch_rows = max(1, BATCH_CELLS // file.metadata.num_columns)
        rows_before = 0
        for batch in file.iter_batches(batch_rows):
            table = _as_table(pa.Table.from_batches([batch], file.schema_arrow), path)
            frame = table.frame.set_axis(table.frame.index + rows_before)
            yield replace(table, frame=frame), binary_columns
            rows_before += len(batch)


def _as_dataset_table(
    contents: pa.Table, origin: str, spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    """The table itself, or if a column holds images, their pixels and labels."""
    binary_columns = [name for name in _binary_columns(contents.schema) if name not in spec.drop]
    return with_decoded_images(_as_table(contents, origin), binary_columns, spec, limits, remarks)


def _binary_columns(schema: pa.Schema) -> list[str]:
    """The columns that hold bytes, alone or inside a record."""
    return [field.name for field in schema if "binary" in str(field.type)]


def _as_table(contents: pa.Table, origin: str) -> Table:
    frame = contents.to_pandas()
    class_columns = []
    for column, classes in _hugging_face_classes(contents.schema).items():
        if column in frame:
            codes = frame[column].fillna(-1).astype(int)  # −1 is no label, to pandas too
            frame[column] = pd.Categorical.from_codes(codes, distinct_names(classes), ordered=True)
            class_columns.append(column)
    if any(frame.index.names):
        frame = frame.reset_index()
    return replace(from_frame(frame, origin), class_columns=tuple(class_columns))


def _hugging_face_classes(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of class indices, the names that Hugging Face keeps in the metadata."""
    metadata = schema.metadata or {}
    info = json.loads(metadata.get(b"huggingface", "{}")).get("info", {})
    features = info.get("features", {})
    return {column: feature["names"] for column, feature in features.items() if "names" in feature}
