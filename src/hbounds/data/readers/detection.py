"""Telling a file's format from its contents, and reading it with that format's library."""

import csv
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.lookup import find
from hbounds.data.readers import pictures
from hbounds.data.readers.arrays import (
    IDX_TYPES,
    joined,
    read_idx,
    read_libsvm,
    read_mat,
    read_npy,
    read_npz,
)
from hbounds.data.readers.delimited import read_delimited
from hbounds.data.readers.sheets import read_excel
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.readers.weka import read_arff
from hbounds.data.remarks import Remarks
from hbounds.data.values import counts_rows
from hbounds.errors import InputError

_ARFF = re.compile(rb"^\s*@relation\s", re.IGNORECASE | re.MULTILINE)
_NUMBER = re.compile(rb"[-+]?[.\d]+([eE][-+]?\d+)?")
_PAIR = re.compile(rb"(qid|\d+):" + _NUMBER.pattern)
_UNREAD = {
    (b"MATLAB 7.3", b"\x89HDF"): "HDF5; from MATLAB, save it with -v7, or else as NPZ or Parquet",
    (b'{"', b"[{", b"[\n", b"{\n"): "JSON; save the data as CSV or Parquet",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Excel file; save it as .xlsx or CSV",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a pickle, which can run code; save the data as Parquet or NPZ"
    ),
}
# What the libraries raise for a damaged file, or one of another format.
_DAMAGE = (
    *(ValueError, KeyError, OverflowError, EOFError, OSError, MemoryError, ParseError),
    *(csv.Error, struct.error, zlib.error, zipfile.BadZipFile, pa.ArrowException),
)


def read_tables(spec: DatasetSpec, limits: Limits, remarks: Remarks) -> list[Table]:
    """The training table, and the test table if there is one."""
    paths = [path for path in (spec.path, spec.test_path) if path]
    if Path(paths[0]).is_dir():
        tables = pictures.read_folders(paths, spec, limits, remarks)
    elif _format(paths[0], spec) == "libsvm":
        with _reading(" or ".join(dict.fromkeys(paths)), "libsvm", spec):
            tables = read_libsvm(paths, spec, limits)
    else:
        tables = [table for path in paths for table in read_file(path, spec, limits, remarks)]
    if len(tables) > 2:
        raise InputError(f"{paths[0]} has a test part of its own; remove `test_path`")
    for index, path in enumerate(filter(None, (spec.labels_path, spec.test_labels_path))):
        tables[index] = joined(tables[index], _labels(path, spec, limits, remarks))
    if spec.image_size:
        fits = [table.image and table.image[1:3] == spec.image_size for table in tables]
        tables = [
            t if fit else pictures.resized(t, spec, limits, remarks)
            for t, fit in zip(tables, fits, strict=True)
        ]
    return tables


def read_file(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> list[Table]:
    """The tables in a file: one, unless an NPZ archive has a training and a test part."""
    name = _format(path, spec)
    with _reading(path, name, spec):
        match name:
            case "npz":
                return read_npz(path, spec, limits)
            case "mat":
                return read_mat(path, spec, limits)
            case "libsvm":
                return read_libsvm([path], spec, limits)
            case "npy":
                return [read_npy(path, limits)]
            case "idx":
                return [read_idx(path, limits)]
            case "parquet":
                return [_read_parquet(path, spec, limits, remarks)]
            case "cifar":
                return [pictures.read_cifar([Path(path)], limits)]
            case "arff":
                return [read_arff(path, spec, remarks)]
            case "excel":
                return [read_excel(path, spec, limits, remarks)]
        return [read_delimited(path, spec, limits, remarks)]


@contextmanager
def _reading(path: str, name: str, spec: DatasetSpec) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {spec.encoding} text; save it as UTF-8, or add its `encoding`, "
            "such as `encoding: cp1252` or `encoding: utf-16`"
        ) from None
    except _DAMAGE as error:
        cause, cure = str(error), "mend it, or name its `format`"
        if "allow_pickle" in cause:
            cause, cure = "it holds Python objects", "save arrays of numbers or of str"
        raise InputError(f"{path} cannot be read as {name}: {cause}; {cure}") from None


def _format(path: str, spec: DatasetSpec) -> str:
    if spec.format:
        return spec.format
    with _reading(path, "data", spec), open_bytes(path) as stream:
        start = stream.read(1 << 16)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(stream) as archive:
                return "excel" if "[Content_Types].xml" in archive.namelist() else "npz"
    if path.endswith(".bin") and any(
        Path(path).stat().st_size % size == 0 for size in (3073, 3074)
    ):
        return "cifar"  # whose batches have no mark of their own
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}")
    if start.startswith(b"MATLAB 5"):
        return "mat"
    if start.startswith(b"PAR1"):
        return "parquet"
    if start.startswith(b"\x93NUMPY"):
        return "npy"
    if len(start) > 4 and start[:2] == b"\0\0" and start[2] in IDX_TYPES:
        return "idx"
    if _ARFF.search(start.removeprefix(b"\xef\xbb\xbf")):
        return "arff"
    lines = [line for line in start.removeprefix(b"\xef\xbb\xbf").splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith(b"#")]
    rows = [line.partition(b"#")[0].split()[:20] for line in lines[:50]]
    sparse = bool(rows) and all(_NUMBER.fullmatch(row[0]) for row in rows[:1] if row)
    pairs = [bool(_PAIR.fullmatch(word)) for row in rows for word in row[1:]]
    return "libsvm" if sparse and sum(pairs) > 0.8 * len(pairs) else "csv"


def _read_parquet(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    with open_bytes(path) as stream:
        file = pq.ParquetFile(stream)
        limits.check_values(file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas()
    table = from_frame(frame.reset_index() if any(frame.index.names) else frame, path)
    # An image is a file's bytes, alone or, as Hugging Face writes it, in a record with its path.
    encoded = [
        f.name for f in file.schema_arrow if "binary" in str(f.type) and f.name not in spec.drop
    ]
    cells = (
        [c.get("bytes") if isinstance(c, dict) else c for c in frame[encoded[0]]] if encoded else []
    )
    if not (cells and pictures.is_image(cells[0])):
        return table
    others = [name for name in table.columns if name not in encoded and name not in spec.drop]
    label = spec.label or ("label" if "label" in others or not others else others[-1])
    wanted = find("label", spec.probabilities or spec.counts or [label], table.columns)
    pixels = pictures.decoded(
        cells, list(map(table.place, range(len(cells)))), spec, limits, remarks
    )
    remarks.notes.append(f"images from column {encoded[0]!r}; other columns are not features")
    return joined(pictures.planar(pixels, path, limits), replace(table, frame=table.frame[wanted]))


def _labels(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    """A file of labels: one column, the one that `label` picks, or one for each class."""
    plain = DatasetSpec(encoding=spec.encoding, header=spec.header)
    table, column = read_file(path, plain, limits, Remarks())[0], spec.label
    if column is None and len(table.columns) == 8 and _format(path, plain) == "idx":
        remarks.notes.append("the label is the first of the label file's 8 columns, as in QMNIST")
        column = 0
    if column is not None:
        return replace(table, frame=table.frame[find("label", [column], table.columns)])
    for name in table.columns if len(table.columns) > 1 else ():
        if counts_rows(pd.to_numeric(table.frame[name], errors="coerce"), len(table.frame)):
            raise InputError(
                f"{path} would be read as votes, but its column {name!r} looks like an id; "
                "name the column of classes as `label`"
            )
    return table
