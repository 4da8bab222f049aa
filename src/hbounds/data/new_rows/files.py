"""A file of rows to predict, read by the same readers as a dataset, in batches where they can."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.encoder import Encoder
from hbounds.data.limits import UNLIMITED, Limits
from hbounds.data.new_rows.images import image_table
from hbounds.data.raw import numbered
from hbounds.data.readers.arrow import parquet_batches
from hbounds.data.readers.delimited import delimited_batches
from hbounds.data.readers.detection import explaining_errors, format_of, read_file
from hbounds.data.readers.header import CHANCE_COUNT
from hbounds.data.readers.images import decode_column, resized_pixels
from hbounds.data.readers.json_lines import json_batches
from hbounds.data.readers.libsvm import libsvm_batches
from hbounds.data.readers.sheets import read_excel
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec


def read_rows(path: Path, spec: DatasetSpec, encoder: Encoder, remarks: Remarks) -> Iterator[Table]:
    """Every row of a file or of a folder's Parquet shards, without labels that it sets apart."""
    files = sorted(path.glob("[!.]*.parquet")) if path.is_dir() else [path]
    if not files or not files[0].is_file():
        raise InputError(
            f"{path} is neither a file nor a folder of images or Parquet shards; check the path"
        )
    source = encoder.source
    reading_spec = _reading_spec(spec, encoder)
    for file in files:
        for table in _batches(str(file), reading_spec, source, remarks):
            _refuse_short_header(table)
            table = _without_numbered_header(table, source, remarks)
            frame = table.frame.drop(columns=list(table.label_columns))
            only_numbered = tuple(frame.columns) == numbered(frame.shape[1])
            yield replace(
                table,
                frame=frame,
                label_columns=(),
                has_names=table.has_names and source.has_names and not only_numbered,
                decimal=spec.decimal or table.decimal,
            )


def _reading_spec(spec: DatasetSpec, encoder: Encoder) -> DatasetSpec:
    """The keys that hold for any file, and the features' names, by which a header is known."""
    names: tuple[str, ...] = ()
    if encoder.source.has_names:
        names = tuple(feature.name for feature in encoder.features)
    # Without names or numbers to go by, nothing in a file shows whether it has a header.
    header_shows = bool(names or encoder.numeric)
    return DatasetSpec(
        sep=spec.sep,
        encoding=spec.encoding,
        decimal=spec.decimal,
        sheet=spec.sheet,
        image_size=spec.image_size,
        header=None if header_shows else bool(spec.header),
        keep_columns=names,
    )


def _batches(path: str, spec: DatasetSpec, source: Source, remarks: Remarks) -> Iterator[Table]:
    """A format that is read in batches needs no limit on its size. The others keep the default."""
    file_format = format_of(path, spec)
    with explaining_errors(path, file_format, spec):
        if file_format == "csv":
            yield from delimited_batches(path, spec, UNLIMITED, remarks, every_row=True)
        elif file_format == "excel":
            spec = replace(spec, decimal=spec.decimal or source.decimal)
            yield read_excel(path, spec, Limits(), remarks, every_row=True)
        elif file_format == "jsonl":
            needed = [str(name) for name in spec.keep_columns]
            yield from json_batches(path, spec, UNLIMITED, needed)
        elif file_format == "libsvm" and source.first_index is not None:
            width = len(source.columns) - len(source.label_columns)
            yield from libsvm_batches(path, spec, source.first_index, width, remarks)
        elif file_format == "parquet":
            for table, binary_columns in parquet_batches(path):
                pixels = decode_column(table, binary_columns, spec, Limits(), Remarks())
                yield table if pixels is None else image_table(pixels, path, source)
        else:
            tables = read_file(path, spec, Limits(), remarks)
            if len(tables) > 1:
                raise InputError(f"{path} has a training and a test part; save the new rows alone")
            yield from _at_training_size(tables[0], spec, source)


def _at_training_size(table: Table, spec: DatasetSpec, source: Source) -> Iterator[Table]:
    """The table, with any images scaled and cropped as the training images were."""
    image = table.image
    if image is None or spec.image_size in (None, (image.height, image.width)):
        yield table
        return
    for batch in table.batches():
        pixels = resized_pixels(batch, spec, Limits(), Remarks())
        yield image_table(pixels, table.origin, source)


def _without_numbered_header(table: Table, source: Source, remarks: Remarks) -> Table:
    """pandas heads some columns of a file without names by their numbers, such as 1 to 13."""
    names = source.feature_columns
    starts_text_file = not table.has_names and not table.has_types and table.frame.index[0] == 1
    if starts_text_file and len(names) > CHANCE_COUNT and table.frame.iloc[0].tolist() == names:
        remarks.notes.append("line 1 holds the training columns' numbers, so it is a header")
        return replace(table, frame=table.frame.iloc[1:])
    return table


def _refuse_short_header(table: Table) -> None:
    """R writes no name over its row names, but a field too many at each row's end looks the same.

    Numbers are row names only if they rise by 1 and stay below the number of their line.
    """
    if not table.short_header:
        return
    first_column = pd.to_numeric(table.frame.iloc[:, 0], errors="coerce")
    rises_by_one = (first_column.diff().iloc[1:] == 1).all()
    are_row_numbers = rises_by_one and first_column.iloc[0] < table.frame.index[0]
    if first_column.notna().any() and not are_row_numbers:
        raise InputError(
            f"{table.origin}: the rows have one field more than the header has names, so the "
            "columns may be shifted; name every column"
        )
