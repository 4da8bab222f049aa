"""Writing files atomically, reading back stored JSON, and hashing files and values."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from hbounds.core.errors import InputError

_ID_DIGITS = 15
ID = "h" + "[0-9a-f]" * _ID_DIGITS  # the glob of a `digest`
_PART = "." + "[0-9a-f]" * 32 + ".part"  # the glob of a file that `atomic` is still writing


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream that is renamed to `path` once it is whole.

    So a reader sees the old file or the new one, never a part, and two writers are harmless.
    A `durable` file is on the disk before the rename, and so survives a power cut. Only a copy of
    something that is stored elsewhere may do without that.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with scratch.open("w+b") as stream:
            yield stream
            stream.flush()
            if durable:
                os.fsync(stream.fileno())
        scratch.replace(path)
    except OSError as error:  # name the file that the user knows, not the scratch file
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write atomically, and only if the text is new, so that an unchanged file keeps its time."""
    content = text.encode()
    if not path.exists() or path.read_bytes() != content:
        with atomic(path) as stream:
            stream.write(content)


@contextmanager
def stored_json(path: Path, cure: str = "delete it, and run the sweep again") -> Iterator[Any]:
    """The value of a JSON file that hbounds wrote.

    If it does not parse, or the block fails on its structure, the file is reported as damaged.
    """
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged; {cure}") from None


def remove_parts(folder: Path) -> None:
    """Delete the scratch files that `atomic` left under `folder` when its process was killed."""
    for part in folder.rglob(_PART):
        part.unlink(missing_ok=True)


def modified_at(path: Path) -> int:
    """The file's time in nanoseconds, or 0 if there is no such file."""
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def sha256(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(value: object) -> str:
    """A short id for plain JSON values. The letter keeps it from being read as a number."""
    text = json.dumps(value, sort_keys=True)
    return "h" + hashlib.sha256(text.encode()).hexdigest()[:_ID_DIGITS]
