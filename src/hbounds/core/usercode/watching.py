"""Seeing which of a user's files their code reads, whatever it calls them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hbounds.core.usercode.imports import is_installed
from hbounds.core.usercode.source import forget_imports

_SYSTEM = ("/dev", "/etc", "/proc", "/sys", "/usr", sys.prefix, sys.base_prefix)
_opened: list[tuple[Any, int]] = []


@contextmanager
def files_read(folder: Path) -> Iterator[set[Path]]:
    """The set is filled on leaving. `folder` is the code's. The hook lasts for the process."""
    _listen()
    forget_imports()
    _opened.clear()
    found: set[Path] = set()
    yield found
    opened = [(Path(os.fsdecode(f)).absolute(), at) for f, at in _opened if not isinstance(f, int)]
    written = {file for file, flags in opened if flags & (os.O_WRONLY | os.O_RDWR)}
    found |= {file for file, _ in opened if file not in written and _is_own(file, folder)}


@cache
def _listen() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            _opened.append((arguments[0], arguments[2]))

    sys.addaudithook(hook)


def _is_own(file: Path, folder: Path) -> bool:
    """Not code, nor a file of the system's, a package's, or a library's hidden settings."""
    if file.suffix in (".py", ".pyc") or is_installed(str(file)) or not file.is_file():
        return False
    homes = (home for home in (folder, Path.cwd()) if file.is_relative_to(home))
    if (home := next(homes, None)) and home != home.parent:
        file = file.relative_to(home)
    hidden = any(part.startswith(".") and part != ".." for part in file.parent.parts)
    return not (hidden or any(map(file.is_relative_to, _SYSTEM)))
