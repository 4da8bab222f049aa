"""Opening a user's file, which may be plain, gzipped or alone in a zip archive."""

import gzip
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hbounds.core.errors import InputError
from hbounds.data.spec import LITTER

LONGEST_LINE = 50_000_000  # characters; without a limit, one line could fill the memory
ZIP_SIGNATURE = b"PK\x03\x04"
_GZIP_SIGNATURE = b"\x1f\x8b"


def open_bytes(path: str) -> IO[bytes]:
    """The file's contents, unpacked. An archive that is itself a format stays as it is."""
    with Path(path).open("rb") as stream:
        start = stream.read(4)
    if start.startswith(_GZIP_SIGNATURE):
        return cast(IO[bytes], gzip.open(path))
    if start == ZIP_SIGNATURE:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if _is_users_file(name)]
            if len(names) == 1 and not names[0].endswith(".npy"):  # which would make it NPZ
                return archive.open(names[0])
    return Path(path).open("rb")


def _is_users_file(member: str) -> bool:
    """Whether this member of an archive is neither a folder nor left by a file manager."""
    is_litter = any(LITTER.fullmatch(part) for part in member.split("/"))
    return not member.endswith("/") and not is_litter


@contextmanager
def open_lines(path: str, encoding: str) -> Iterator[Iterator[str]]:
    """The file's lines, with any line ending as a newline and without a byte order mark."""
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    with io.TextIOWrapper(open_bytes(path), codec) as stream:
        yield _bounded_lines(stream, path)


def _bounded_lines(stream: IO[str], path: str) -> Iterator[str]:
    lines = iter(lambda: stream.readline(LONGEST_LINE + 1), "")
    for number, line in enumerate(lines, start=1):
        if len(line) > LONGEST_LINE:
            raise InputError(
                f"{path}, line {number}: it is past the limit of {LONGEST_LINE:,} characters; "
                "give each row a line of its own, or save the data as Parquet or NPZ"
            )
        yield line
