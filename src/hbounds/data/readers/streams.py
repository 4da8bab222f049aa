"""Opening a user's file, gzipped or not."""

import gzip
import io
from pathlib import Path
from typing import IO, cast


def open_bytes(path: str) -> IO[bytes]:
    with Path(path).open("rb") as stream:
        zipped = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else Path(path).open("rb")


def open_text(path: str, encoding: str) -> IO[str]:
    """The text, with any line ending as a newline and without a byte order mark."""
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if encoding == "utf-8" else encoding)
