"""Opening a user's file, plain, gzipped or alone in a zip archive."""

import gzip
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hbounds.core.errors import InputError
from hbounds.data.spec import LITTER

LONGEST_LINE = 50_000_000  # characters
ZIP_MARK = b"PK\x03\x04"


def open_bytes(path: str) -> IO[bytes]:
    with Path(path).open("rb") as stream:
        start = stream.read(4)
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.open(path))
    if start == ZIP_MARK:
        with zipfile.ZipFile(path) as archive:
            names = members(archive)
            if len(names) == 1 and not names[0].endswith(".npy"):  # which would make it NPZ
                return archive.open(names[0])
    return Path(path).open("rb")


def members(archive: zipfile.ZipFile) -> list[str]:
    """Its files, without those that file managers leave."""
    names = (name for name in archive.namelist() if not name.endswith("/"))
    return [name for name in names if not any(map(LITTER.fullmatch, name.split("/")))]


@contextmanager
def open_lines(path: str, encoding: str) -> Iterator[Iterator[str]]:
    """The text, with any line ending as a newline and without a byte order mark."""

    def lines() -> Iterator[str]:
        for number, line in enumerate(iter(lambda: stream.readline(LONGEST_LINE + 1), ""), 1):
            if len(line) > LONGEST_LINE:
                raise InputError(
                    f"{path}, line {number}: it is past the limit of {LONGEST_LINE:,} characters; "
                    "give each row a line of its own, or save the data as Parquet or NPZ"
                )
            yield line

    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(open_bytes(path), codec) as stream:
        yield lines()
