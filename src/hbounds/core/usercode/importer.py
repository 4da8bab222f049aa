"""Importing a user's modules from their frozen source, in place of the files on disk."""

import sys
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from types import ModuleType
from typing import Any

from hbounds.core.usercode.imports import FrozenModule


class Importer(SourceLoader):
    """A finder and loader for one file and its imports, which is active inside `with`.

    There the frozen modules stand in for any others of their names, and afterwards those others
    come back. So two files that each import their own `layers.py` can run in one process.
    Blocks may be nested.
    """

    def __init__(self, path: str, source: str, imports: Sequence[FrozenModule]) -> None:
        self._main_name = f"hbounds_user_{id(self)}"
        modules = [*imports, (self._main_name, path, source)]
        self._path_by_name = {name: path for name, path, _ in modules}
        self._source_by_path = {path: source for _, path, source in modules}
        self._loaded: dict[str, ModuleType] = {}  # the frozen modules, between two blocks
        self._displaced: dict[str, ModuleType] = {}  # their namesakes, during a block
        self._depth = 0

    @cached_property
    def main(self) -> ModuleType:
        """The module of the file itself. Its first use must be inside `with`."""
        return import_module(self._main_name)

    def __enter__(self) -> None:
        if self._depth == 0:
            self._displaced = self._swap_in(self._loaded)
        self._depth += 1
        sys.meta_path.insert(0, self)

    def __exit__(self, *error: object) -> None:
        sys.meta_path.remove(self)
        self._depth -= 1
        if self._depth == 0:
            self._loaded = self._swap_in(self._displaced)

    def _swap_in(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        """Put `modules` in `sys.modules`, and return those that held the frozen names."""
        held = [name for name in self._path_by_name if name in sys.modules]
        removed = {name: sys.modules.pop(name) for name in held}
        sys.modules.update(modules)
        return removed

    # What Python's import system asks of a finder and of a loader.

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname not in self._path_by_name:
            return None
        return spec_from_loader(fullname, self)

    def get_filename(self, fullname: str | None = None) -> str:
        return self._path_by_name[fullname or self._main_name]

    def get_data(self, path: str) -> bytes:
        return self._source_by_path[path].encode()
