"""Writing files so that a reader sees the old one or the new one, never a part."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from hbounds.core.errors import InputError

ID = "h" + "[0-9a-f]" * 15  # the glob of a `digest`


@contextmanager
def atomic(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A stream that becomes `path` once it is whole. Two writers are harmless.

    Unless it is a mere copy, it must be `durable`: on the disk before it takes that name.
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
    except OSError as error:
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
    """What hbounds wrote there. If the block cannot make sense of that, the file is damaged."""
    try:
        yield json.loads(path.read_bytes())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged; {cure}") from None


def remove_parts(folder: Path) -> None:
    """Those that a writer left when it was killed."""
    for part in folder.rglob(f".{'[0-9a-f]' * 32}.part"):
        part.unlink(missing_ok=True)


def sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest(value: object) -> str:
    """A short id for plain JSON values. The letter keeps it from being read as a number."""
    return "h" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:15]
