"""Telling a file's format from its contents, and reading it with that format's library."""

import codecs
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

from hbounds.core.errors import InputError
from hbounds.core.unread_formats import refuse_hdf5_or_onnx
from hbounds.data.limits import Limits
from hbounds.data.lookup import find
from hbounds.data.parts import parts_of
from hbounds.data.readers import arrays, images
from hbounds.data.readers.arff import read_arff
from hbounds.data.readers.arrow import read_feather, read_parquet
from hbounds.data.readers.delimited import read_delimited
from hbounds.data.readers.json_lines import read_json_lines
from hbounds.data.readers.sheets import read_excel
from hbounds.data.readers.streams import ZIP_MARK, open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import counts_rows

_ARFF = re.compile(rb"^\s*@relation\s", re.IGNORECASE | re.MULTILINE)
_JSON_OBJECT = re.compile(rb'\s*\{\s*"')
_NUMBER = re.compile(rb"[-+]?[.\d]+([eE][-+]?\d+)?")
_PAIR = re.compile(rb"(qid|\d+):" + _NUMBER.pattern)
_UNREAD = {
    (b"[{", b"[\n", b"[\r", b"{\n", b"{\r"): "JSON; save it as JSON Lines, with one row to a line",
    (b"\xd0\xcf\x11\xe0",): "an old or encrypted Excel file; save it as .xlsx or CSV",
    tuple(bytes([128, n]) for n in range(2, 6)): "a pickle, which can run code; use Parquet or NPZ",
}
_MAGIC = {b"MATLAB 5": "mat", b"PAR1": "parquet", b"\x93NUMPY": "npy", b"<stata_dta>": "stata"}
_MAGIC |= {b"ARROW1": "feather", b"FEA1": "feather"}
_MAGIC |= {bytes([0, 0, code]): "idx" for code in arrays.IDX_TYPES}
# What the libraries raise for a damaged file, or one of another format.
_DAMAGE = (
    *(ValueError, KeyError, OverflowError, EOFError, OSError, MemoryError, ParseError),
    *(csv.Error, struct.error, zlib.error, zipfile.BadZipFile, pa.ArrowException),
)


def read_tables(spec: DatasetSpec, limits: Limits, remarks: Remarks) -> list[Table]:
    """The training table, and the test table if there is one."""
    paths = [path for path in (spec.path, spec.test_path) if path]
    if Path(paths[0]).is_dir():
        tables = _read_folders(paths, spec, limits, remarks)
    elif format_of(paths[0], spec) == "libsvm":
        with reading(" or ".join(dict.fromkeys(paths)), "libsvm", spec):
            tables = arrays.read_libsvm(paths, spec, limits)
    else:
        tables = [table for path in paths for table in read_file(path, spec, limits, remarks)]
    if len(tables) > 2:
        raise InputError(f"{paths[0]} has a test part of its own; remove `test_path`")
    for index, path in enumerate(filter(None, (spec.labels_path, spec.test_labels_path))):
        tables[index] = arrays.joined(tables[index], _labels(path, spec, limits, remarks))
    return [images.resized(t, spec, limits, remarks) if spec.image_size else t for t in tables]


def _read_folders(
    paths: list[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """Of shards, of CIFAR's batches or of images."""
    for suffix in (s for s in (".parquet", ".bin") if any(Path(paths[0]).glob(f"[!.]*{s}"))):
        parts = []
        for folder in map(Path, paths):
            names = {file.name: file.name for file in sorted(folder.glob(f"[!.]*{suffix}"))}
            for part in parts_of(names, remarks) or [names]:
                parts.append([str(folder / name) for name in part.values()])
        with reading(paths[0], suffix[1:], spec):
            if suffix == ".bin":
                return [images.read_cifar(part, limits) for part in parts]
            return [read_parquet(part, spec, limits, remarks) for part in parts]
    return images.read_folders(list(map(Path, paths)), spec, limits, remarks)


def read_file(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> list[Table]:
    """The tables in a file: one, unless an NPZ archive has a training and a test part."""
    name = format_of(path, spec)
    with reading(path, name, spec):
        match name:
            case "npz" | "mat" | "pt":
                load = {"npz": arrays.load_npz, "mat": arrays.load_mat, "pt": arrays.load_pt}[name]
                return arrays.from_arrays(load(path, limits), path, spec, limits, remarks)
            case "libsvm":
                return arrays.read_libsvm([path], spec, limits)
            case "npy":
                return [arrays.read_npy(path, limits)]
            case "idx":
                return [arrays.read_idx(path, limits)]
            case "parquet":
                return [read_parquet([path], spec, limits, remarks)]
            case "feather":
                return [read_feather(path, spec, limits, remarks)]
            case "jsonl":
                return [read_json_lines(path, spec, limits)]
            case "stata":
                with open_bytes(path) as stream:
                    return [from_frame(pd.read_stata(stream), path)]
            case "cifar":
                return [images.read_cifar([path], limits)]
            case "arff":
                return [read_arff(path, spec, limits, remarks)]
            case "excel":
                return [read_excel(path, spec, limits, remarks)]
        return [read_delimited(path, spec, limits, remarks)]


@contextmanager
def reading(path: str, name: str, spec: DatasetSpec) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {spec.encoding} text; save it as UTF-8 or Parquet, or add its "
            "`encoding`, such as `encoding: cp1252` or `encoding: utf-16`"
        ) from None
    except _DAMAGE as error:
        cause, cure = str(error), "mend it, or name its `format`"
        if "allow_pickle" in cause:
            cause, cure = "it holds Python objects", "save arrays of numbers or of str"
        raise InputError(f"{path} cannot be read as {name}: {cause}; {cure}") from None


def format_of(path: str, spec: DatasetSpec) -> str:
    if spec.format:
        return spec.format
    with reading(path, "data", spec), open_bytes(path) as stream:
        start = stream.read(1 << 16).removeprefix(codecs.BOM_UTF8)
        if start.startswith(ZIP_MARK):
            with zipfile.ZipFile(stream) as archive:
                names = archive.namelist()
            if any(name.endswith("/data.pkl") for name in names):
                return "pt"
            return "excel" if "[Content_Types].xml" in names else "npz"
    if path.endswith(".bin") and any(Path(path).stat().st_size % n == 0 for n in (3073, 3074)):
        return "cifar"  # whose batches have no mark of their own
    if path.endswith(".dta") and b"\0" in start:
        return "stata"  # which had none before 2013
    refuse_hdf5_or_onnx(path, start)
    for magic, what in _UNREAD.items():
        if start.startswith(magic):
            raise InputError(f"{path} is {what}")
    for mark in filter(start.startswith, _MAGIC):
        return _MAGIC[mark]
    if _ARFF.search(start):
        return "arff"
    lines = [line for line in start.splitlines() if line.strip() and not line.startswith(b"#")]
    if any(map(_JSON_OBJECT.match, lines[:3])):
        return "jsonl"
    rows = [line.partition(b"#")[0].split()[:20] for line in lines[:50]]
    sparse = bool(rows) and all(_NUMBER.fullmatch(row[0]) for row in rows[:1] if row)
    pairs = [bool(_PAIR.fullmatch(word)) for row in rows for word in row[1:]]
    return "libsvm" if sparse and sum(pairs) > 0.8 * len(pairs) else "csv"


def _labels(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    """A file of labels: one column, the one that `label` picks, or one for each class."""
    plain = DatasetSpec(encoding=spec.encoding, header=spec.header)
    table, column = read_file(path, plain, limits, Remarks())[0], spec.label
    if column is None and len(table.columns) == 8 and format_of(path, plain) == "idx":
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
