"""Telling a file's format from its contents, and handing it to that format's reader.

To add a format, name it in the spec's `FORMATS`, in `format_of` and in `read_file`.

Excel, Stata, Feather and PyTorch files are read whole before their size is checked, and ARFF is
held as Python objects. So Parquet and CSV suit large tables better.
"""

import codecs
import csv
import re
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import ParseError

import pandas as pd
import pyarrow as pa

from hbounds.core.errors import InputError
from hbounds.core.unread_formats import refuse_hdf5_or_onnx
from hbounds.data.limits import Limits
from hbounds.data.readers.archives import read_archive
from hbounds.data.readers.arff import read_arff
from hbounds.data.readers.arrays import IDX_TYPES, read_idx, read_npy
from hbounds.data.readers.arrow import read_feather, read_parquet
from hbounds.data.readers.cifar import read_cifar, record_size
from hbounds.data.readers.delimited import read_delimited
from hbounds.data.readers.json_lines import read_json_lines
from hbounds.data.readers.libsvm import looks_like_libsvm, read_libsvm
from hbounds.data.readers.sheets import read_excel
from hbounds.data.readers.streams import ZIP_SIGNATURE, open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_START_BYTES = 2**16  # from which the format is told; enough to pass ARFF's opening comments
_ARFF = re.compile(rb"^\s*@relation\s", re.IGNORECASE | re.MULTILINE)
_JSON_OBJECT = re.compile(rb'\s*\{\s*"')

# The bytes that a file of each format may start with.
_SIGNATURES = {
    "mat": (b"MATLAB 5",),
    "parquet": (b"PAR1",),
    "feather": (b"ARROW1", b"FEA1"),
    "npy": (b"\x93NUMPY",),
    "stata": (b"<stata_dta>",),
    "idx": tuple(bytes([0, 0, type_code]) for type_code in IDX_TYPES),
}
_REFUSED_SIGNATURES = {
    "JSON; save it as JSON Lines, with one row to a line": (b"[{", b"[\n", b"[\r", b"{\n", b"{\r"),
    "an old or encrypted Excel file; save it as .xlsx or CSV": (b"\xd0\xcf\x11\xe0",),
    "a pickle, which can run code; use Parquet or NPZ": tuple(
        bytes([0x80, protocol]) for protocol in range(2, 6)
    ),
}
# What the libraries raise for a damaged file, or one of another format.
_READ_ERRORS = (
    ValueError,
    KeyError,
    OverflowError,
    EOFError,
    OSError,
    MemoryError,
    ParseError,
    csv.Error,
    struct.error,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def read_file(path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> list[Table]:
    """The tables in a file: one, or two if an archive of arrays has a training and a test part."""
    file_format = format_of(path, spec)
    with explaining_errors(path, file_format, spec):
        match file_format:
            case "npz" | "mat" | "pt":
                return read_archive(path, file_format, spec, limits, remarks)
            case "libsvm":
                return read_libsvm([path], spec, limits)
            case "npy":
                return [read_npy(path, limits)]
            case "idx":
                return [read_idx(path, limits)]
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
                return [read_cifar([path], limits)]
            case "arff":
                return [read_arff(path, spec, limits)]
            case "excel":
                return [read_excel(path, spec, limits, remarks)]
            case _:
                return [read_delimited(path, spec, limits, remarks)]


@contextmanager
def explaining_errors(path: str, file_format: str, spec: DatasetSpec) -> Iterator[None]:
    """Turn a library's failure to read the file into an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {spec.encoding} text; save it as UTF-8 or Parquet, or add its "
            "`encoding`, such as `encoding: cp1252` or `encoding: utf-16`"
        ) from None
    except _READ_ERRORS as error:
        reason = f"{error}; mend it, or name its `format`"
        if "allow_pickle" in str(error):  # NumPy's own cure is one that a user cannot apply
            reason = "it holds Python objects; save arrays of numbers or of str"
        raise InputError(f"{path} cannot be read as {file_format}: {reason}") from None


def format_of(path: str, spec: DatasetSpec) -> str:
    """The spec's `format`, or else the one that the file's first bytes show."""
    if spec.format:
        return spec.format
    with explaining_errors(path, "data", spec), open_bytes(path) as stream:
        start = stream.read(_START_BYTES).removeprefix(codecs.BOM_UTF8)
        if start.startswith(ZIP_SIGNATURE):
            return _zipped_format(stream)

    # CIFAR's batches have no signature, and Stata's files had none before 2013.
    if path.endswith(".bin") and record_size(Path(path).stat().st_size):
        return "cifar"
    if path.endswith(".dta") and b"\0" in start:
        return "stata"

    refuse_hdf5_or_onnx(path, start)
    for what, signatures in _REFUSED_SIGNATURES.items():
        if start.startswith(signatures):
            raise InputError(f"{path} is {what}")
    for file_format, signatures in _SIGNATURES.items():
        if start.startswith(signatures):
            return file_format
    return _text_format(start)


def _zipped_format(stream: IO[bytes]) -> str:
    with zipfile.ZipFile(stream) as archive:
        names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        return "pt"
    if "[Content_Types].xml" in names:
        return "excel"
    return "npz"


def _text_format(start: bytes) -> str:
    if _ARFF.search(start):
        return "arff"
    lines = [line for line in start.splitlines() if line.strip() and not line.startswith(b"#")]
    # Below a stray line or two it is still JSON Lines, whose reader then names that line.
    if any(_JSON_OBJECT.match(line) for line in lines[:3]):
        return "jsonl"
    if looks_like_libsvm(lines):
        return "libsvm"
    return "csv"
