"""A file or a folder of rows to predict, read in batches by the readers of a dataset's own."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from hbounds.data.encoder import Encoder
from hbounds.data.entry import DatasetSpec, files_under
from hbounds.data.limits import UNLIMITED, Limits
from hbounds.data.raw import as_frame, numbered
from hbounds.data.readers import images
from hbounds.data.readers.arrays import libsvm_batches
from hbounds.data.readers.arrow import parquet_batches
from hbounds.data.readers.delimited import delimited_batches
from hbounds.data.readers.detection import format_of, read_file, reading
from hbounds.data.readers.json_lines import json_batches
from hbounds.data.readers.sheets import read_excel
from hbounds.data.readers.table import BATCH_CELLS, Table
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.source import Source
from hbounds.errors import InputError
from hbounds.hypotheses.images import ImageShape

_CHANCE_ROW = 4  # values, up to which a row such as 1, 2, 3 may well be data


def image_files(path: Path, remarks: Remarks) -> list[Path]:
    """The image that `path` is, or those in that folder. Only text files are left out."""
    suffixes = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    suffixes -= {".h5", ".hdf"}  # which Pillow knows by name alone
    if not path.is_dir():
        return [path] if path.suffix.lower() in suffixes else []
    files = files_under(path)
    if not any(file.suffix.lower() in suffixes for file in files):
        return []
    texts = [file for file in files if file.suffix.lower() not in suffixes and _is_text(file)]
    if texts:
        names = listed((file.relative_to(path) for file in texts), 3)
        remarks.warnings.append(f"left out {counted(len(texts), 'text file')}: {names}")
    return sorted(set(files) - set(texts))


def _is_text(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"\0" not in stream.read(1024)


def read_images(files: list[Path], spec: DatasetSpec, source: Source) -> Iterator[Table]:
    size = max(1, BATCH_CELLS // len(source.columns))
    for start in range(0, len(files), size):
        batch = files[start : start + size]
        pixels = images.decoded(batch, batch, spec, Limits(), Remarks())
        yield _image_table(pixels, str(batch[0]), source)


def _image_table(pixels: np.ndarray, origin: str, source: Source) -> Table:
    """Of decoded images [n, channels, height, width]. Grey ones are given the model's channels."""
    if not (source.image and source.white):
        raise InputError("the model was not trained on images; give a table or an array")
    if (pixels.dtype == np.uint8) != (source.white == 255):
        raise InputError(
            f"{origin} has another bit depth than the training images, in which white is "
            f"{source.white:g}; give an array of pixels on that scale"
        )
    if pixels.shape[1] == 1:
        pixels = pixels.repeat(source.image.channels, axis=1)
    return Table(as_frame(pixels), origin, named=False, image=ImageShape(*pixels.shape[1:]))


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
                yield table if pixels is None else _image_table(pixels, path, source)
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
        yield _image_table(pixels, table.origin, source)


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
