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
    """Hold the lock on that file. If another process has it, `wait` or raise BlockingIOError.

    Some cluster file systems have no locks. The work then goes on without, since each file is
    written whole and two writers of one record are harmless.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            _warn_once(path.parent)
        yield


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock. Asking writes nothing."""
    try:
        with path.open() as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@cache
def _warn_once(folder: Path) -> None:
    logging.getLogger("hbounds").warning(
        "note: the file system of %s has no locks; run only one sweep in it at a time", folder
    )
