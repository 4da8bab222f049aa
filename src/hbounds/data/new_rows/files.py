"""A file of rows to predict, read in batches by the readers of a dataset's own."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.encoder import Encoder
from hbounds.data.limits import UNLIMITED, Limits
from hbounds.data.new_rows.images import image_table
from hbounds.data.raw import numbered
from hbounds.data.readers import images
from hbounds.data.readers.arrays import libsvm_batches
from hbounds.data.readers.arrow import parquet_batches
from hbounds.data.readers.delimited import delimited_batches
from hbounds.data.readers.detection import format_of, read_file, reading
from hbounds.data.readers.json_lines import json_batches
from hbounds.data.readers.sheets import read_excel
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec

_CHANCE_ROW = 4  # values, up to which a row such as 1, 2, 3 may well be data


def read_rows(path: Path, spec: DatasetSpec, encoder: Encoder, remarks: Remarks) -> Iterator[Table]:
    """Every row of the file, or of a folder's Parquet shards, without labels that are set apart."""
    files = sorted(path.glob("[!.]*.parquet")) if path.is_dir() else [path]
    if not (files and files[0].is_file()):
        raise InputError(f"{path} is no file, nor a folder of images or Parquet shards; name one")
    source = encoder.source
    names = tuple(feature.name for feature in encoder.features) if source.is_named else ()
    # Without names or numbers to go by, nothing in a file shows whether it has a header.
    header = None if names or encoder.numeric else bool(spec.header)
    keys = DatasetSpec(
        sep=spec.sep,
        encoding=spec.encoding,
        decimal=spec.decimal,
        sheet=spec.sheet,
        image_size=spec.image_size,
        header=header,
        keep_columns=names,
    )
    for file in files:
        for table in _batches(str(file), keys, source, remarks):
            _refuse_short_header(table)
            table = _without_numbered_header(table, source, remarks)
            table = replace(table, frame=table.frame.drop(columns=list(table.labels)), labels=())
            unnamed = table.columns == numbered(len(table.columns)) or not source.is_named
            named = table.named and not unnamed
            yield replace(table, named=named, decimal=spec.decimal or table.decimal)


def _batches(path: str, spec: DatasetSpec, source: Source, remarks: Remarks) -> Iterator[Table]:
    name = format_of(path, spec)
    with reading(path, name, spec):
        if name == "csv":
            yield from delimited_batches(path, spec, UNLIMITED, remarks, every_row=True)
        elif name == "excel":
            spec = replace(spec, decimal=spec.decimal or source.decimal)
            yield read_excel(path, spec, Limits(), remarks, every_row=True)
        elif name == "jsonl":
            yield from json_batches(path, spec, UNLIMITED, [*map(str, spec.keep_columns)])
        elif name == "libsvm" and source.first_index is not None:
            width = len(source.columns) - len(source.label_columns)
            yield from libsvm_batches(path, spec, source.first_index, width, remarks)
        elif name == "parquet":
            for table, encoded in parquet_batches(path):
                pixels = images.pixels_in(table, encoded, spec, Limits(), Remarks())
                yield table if pixels is None else image_table(pixels, path, source)
        else:
            table, *others = read_file(path, spec, Limits(), remarks)
            if others:
                raise InputError(f"{path} has a training and a test part; save the new rows alone")
            yield from _resized(table, spec, source)


def _resized(table: Table, spec: DatasetSpec, source: Source) -> Iterator[Table]:
    if not (spec.image_size and table.image) or table.image[1:3] == spec.image_size:
        yield table
        return
    for batch in table.batches():
        pixels = images.resized_pixels(batch, spec, Limits(), Remarks())
        yield image_table(pixels, table.origin, source)


def _without_numbered_header(table: Table, source: Source, remarks: Remarks) -> Table:
    """pandas heads some columns of a file without names by their numbers, such as 1 to 13."""
    numbers = source.feature_columns
    at_top = not table.named and not table.typed and table.frame.index[0] == 1
    if not (at_top and len(numbers) > _CHANCE_ROW and table.frame.iloc[0].tolist() == numbers):
        return table
    remarks.notes.append("line 1 holds the training columns' numbers, and is no row")
    return replace(table, frame=table.frame.iloc[1:])


def _refuse_short_header(table: Table) -> None:
    """R writes no name over its row names. But a field too many at a row's end looks the same."""
    if not table.short_header:
        return
    first = pd.to_numeric(table.frame.iloc[:, 0], errors="coerce")
    # A row's name counts the rows, so it rises by 1 and stays below the number of its line.
    counts = (first.diff().iloc[1:] == 1).all() and first.iloc[0] < table.frame.index[0]
    if first.notna().any() and not counts:
        raise InputError(
            f"{table.origin}: the rows have one field more than the header has names, so the "
            "columns may be shifted; name every column"
        )
