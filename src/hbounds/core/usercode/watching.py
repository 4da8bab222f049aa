"""Finding the data files that a user's code reads, by Python's audit hook for `open` (PEP 578).

The bytes of those files count as part of the code, so that an edit to one retrains its cells.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from hbounds.core.usercode.imports import ARRAY_SUFFIXES, is_installed
from hbounds.core.usercode.source import forget_imports

_SYSTEM_FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr", sys.prefix, sys.base_prefix)
_opened: list[tuple[Any, int]] = []  # the path or descriptor, and the flags, of each `open`


@dataclass
class FilesRead:
    """`own` are the user's files. `any_arrays` also counts those in a library's cache."""

    own: set[Path] = field(default_factory=set)
    any_arrays: bool = False  # some file has the ending of a file of weights


@contextmanager
def files_read(folder: Path) -> Iterator[FilesRead]:
    """The files that the block read and did not write. They are filled in on leaving.

    `folder` holds the user's code.
    """
    _install_hook()
    forget_imports()  # code that reads a file on import must be imported inside the block
    _opened.clear()
    found = FilesRead()
    yield found

    opened = set()
    written = set()
    for name, flags in list(_opened):
        if isinstance(name, int):
            continue
        file = Path(os.fsdecode(name)).absolute()
        opened.add(file)
        if flags & (os.O_WRONLY | os.O_RDWR):
            written.add(file)
    read = opened - written
    found.own = {file for file in read if _is_users_data(file, folder)}
    found.any_arrays = any(_holds_arrays(file) for file in read)


def _holds_arrays(file: Path) -> bool:
    """Model hubs call a state dict `.bin`."""
    has_ending = file.suffix in (*ARRAY_SUFFIXES, ".bin")
    return has_ending and file.is_file() and not is_installed(str(file))


@cache
def _install_hook() -> None:
    """Once for the process, since an audit hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            _opened.append((arguments[0], arguments[2]))

    sys.addaudithook(hook)


def _is_users_data(file: Path, folder: Path) -> bool:
    """Whether it is neither code, nor the system's or a package's, nor in a hidden folder."""
    if file.suffix in (".py", ".pyc") or is_installed(str(file)) or not file.is_file():
        return False
    file = _relative_to_project(file, folder)
    # Libraries keep their settings and caches in hidden folders.
    is_hidden = any(part.startswith(".") and part != ".." for part in file.parent.parts)
    is_systems = any(file.is_relative_to(system) for system in _SYSTEM_FOLDERS)
    return not (is_hidden or is_systems)


def _relative_to_project(file: Path, folder: Path) -> Path:
    """Without the project's own path, which may itself be hidden or under a system folder."""
    for project in (folder, Path.cwd()):
        if file.is_relative_to(project):
            is_root = project == project.parent
            return file if is_root else file.relative_to(project)
    return file
