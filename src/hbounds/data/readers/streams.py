"""Opening a user's file, gzipped or not."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from hbounds.errors import InputError

LONGEST_LINE = 50_000_000  # characters


def open_bytes(path: str) -> IO[bytes]:
    with Path(path).open("rb") as stream:
        zipped = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if zipped else Path(path).open("rb")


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
