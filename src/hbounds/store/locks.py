"""Locks that the system frees when their holder dies, however that happens."""

import errno
import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path, wait: bool = False) -> Iterator[None]:
    """Unless it may `wait`, it raises BlockingIOError where another process holds the lock.

    Some cluster file systems have no locks. The work then goes on without, since each file is
    written whole and two writers of one record are harmless.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            _warn(path.parent)
        yield


def is_locked(path: Path) -> bool:
    """It writes nothing."""
    try:
        with path.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@cache
def _warn(folder: Path) -> None:
    logging.getLogger("hbounds").warning(
        "note: the file system of %s has no locks; run only one sweep in it at a time", folder
    )
