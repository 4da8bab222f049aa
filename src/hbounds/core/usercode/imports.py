"""The user's own files that some code imports: found without running it, and served frozen."""

import ast
import os
import site
import sys
import sysconfig
import tokenize
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from importlib import import_module
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.files import sha256

File = tuple[str, str, str]  # a module's name, path and source
# A library may open these in C, where no trial sees it.
_ARRAYS = (".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz", ".h5", ".hdf5", ".parquet")
# Never a user's own, even when installed from a checkout.
_LIBRARIES = {"hbounds", "torch", "numpy", "scipy", "sklearn", "pandas", *sys.stdlib_module_names}

_IMPORTERS = ("import_module", "__import__")


def read_source(path: Path) -> str:
    try:
        with tokenize.open(path) as stream:
            source = stream.read()
        ast.parse(source, path.name)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{path}: is not valid Python: {error}") from None
    return source


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python or to a package that was installed into it."""
    places = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(Path(path).is_relative_to(place) for place in places)


def own_imports(source: str, folder: Path) -> tuple[File, ...]:
    """All that `source` imports, directly or not, and that is no installed package."""
    installed = [place for place in sys.path if place and is_installed(place)]
    # Not sys.path[0], which depends on how this process was started.
    places = [*installed, str(folder), str(Path.cwd()), *sys.path[1:]]
    found: dict[str, File] = {}
    within: dict[str, list[str]] = {}
    waiting = [("", source, folder)]
    while waiting:
        package, text, here = waiting.pop()
        places += _added_to_path(text, here)
        for name in _imported(text, package):
            parent, _, last = name.rpartition(".")
            if name in found or name in _LIBRARIES or (parent and parent not in within):
                continue
            spec = PathFinder.find_spec(last, within[parent] if parent else places)
            folders = list(spec.submodule_search_locations or []) if spec else []
            if not spec or is_installed(path := spec.origin or f"{folders[0]}/__init__.py"):
                continue
            if path.endswith(".py"):
                found[name] = name, path, read_source(Path(path)) if spec.origin else ""
                within |= {name: folders} if folders else {}
                waiting.append((name if folders else parent, found[name][2], Path(path).parent))
    return tuple(sorted(found.values()))


def array_files(files: Iterable[File]) -> tuple[str, ...]:
    """The hashes of the files of weights that the sources name in a string."""
    hashes = []
    for _, path, source in files:
        for name in (text for text in _strings(source) if text.endswith(_ARRAYS)):
            for place in filter(os.path.isfile, {Path(path).parent / name, Path.cwd() / name}):
                hashes.append(sha256(place))
    return tuple(sorted(set(hashes)))


def _strings(source: str) -> list[str]:
    nodes = ast.walk(ast.parse(source))
    return [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def _added_to_path(source: str, folder: Path) -> list[str]:
    """Where code that edits `sys.path` may point it: a folder above, or one that it names."""
    if "sys.path" not in source:
        return []
    bases = [folder, *folder.parents[:2], Path.cwd()]
    named = (base / name for name in ["", *_strings(source)] for base in bases)
    return [str(place) for place in named if os.path.isdir(place)]  # noqa: PTH112 (never raises)


def _imported(source: str, package: str) -> Iterator[str]:
    """Dotted names that may be modules, each after its parents."""
    for node in ast.walk(ast.parse(source)):
        names = []
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                above = package.rsplit(".", node.level - 1)[0] if node.level else ""
                names = [".".join(filter(None, [above, node.module, a.name])) for a in node.names]
            case ast.Call(function, [ast.Constant(str(name)), *_]):
                names = [name] if ast.unparse(function).endswith(_IMPORTERS) else []
        for parts in (name.split(".") for name in names):
            yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


class Importer(SourceLoader):
    """Inside `with`, the frozen modules stand in for any others of their names.

    So two files that each import their own `helper` can run in one process.
    """

    def __init__(self, path: str, source: str, imports: Sequence[File]) -> None:
        self._name = f"hbounds_user_{id(self)}"
        files = [*imports, (self._name, path, source)]
        self._paths = {name: path for name, path, _ in files}
        self._sources = {path: text for _, path, text in files}
        self._loaded: dict[str, ModuleType] = {}
        self._hidden: list[dict[str, ModuleType]] = []

    @cached_property
    def main(self) -> ModuleType:
        return import_module(self._name)

    def __enter__(self) -> None:
        nested = bool(self._hidden)
        self._hidden.append({} if nested else self._swap(self._loaded))
        sys.meta_path.insert(0, self)

    def __exit__(self, *error: object) -> None:
        sys.meta_path.remove(self)
        hidden = self._hidden.pop()
        if not self._hidden:
            self._loaded = self._swap(hidden)

    def _swap(self, modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
        removed = {name: sys.modules.pop(name) for name in self._paths if name in sys.modules}
        sys.modules.update(modules)
        return removed

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return spec_from_loader(fullname, self) if fullname in self._paths else None

    def get_filename(self, fullname: str | None = None) -> str:
        return self._paths[fullname or self._name]

    def get_data(self, path: str) -> bytes:
        return self._sources[path].encode()
