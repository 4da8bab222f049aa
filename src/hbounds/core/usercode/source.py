"""A user's function: in a file and frozen when the config is read, or live in this process."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hbounds.core.errors import InputError, is_out_of_memory, unknown
from hbounds.core.usercode.imports import File, Importer, array_files, own_imports, read_source


class Code:
    def load(self) -> Callable[..., Any]:
        raise NotImplementedError

    def defaults(self) -> dict[str, Any]:
        """The function's default arguments, where they are plain values."""
        raise NotImplementedError

    def running(self) -> AbstractContextManager[Any]:
        """What must be in place while the code runs."""
        return nullcontext()

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Run the user's code, and turn its failure into a message that names it."""
        try:
            with self.running():
                yield
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):  # a smaller batch may fit
                raise
            raise InputError(f"{self} {what}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class UserCode(Code):
    """Jobs run `source` and `imports`, never the files, so that an edit cannot reach a queued job.

    `arrays` holds the SHA-256 of each file that the code reads.
    """

    path: str
    function: str
    source: str
    imports: tuple[File, ...] = ()
    arrays: tuple[str, ...] = ()

    @classmethod
    def read(cls, reference: str, folder: Path) -> "UserCode":
        """Freeze `file.py:function`, with the file relative to `folder`."""
        file, _, function = reference.rpartition(":")
        if not file.endswith(".py") or not function.isidentifier():
            raise InputError(f"{reference!r} names no function; write file.py:function")
        path = (folder / Path(file).expanduser()).absolute()
        return cls.of(path, function, read_source(path))

    @classmethod
    def of(cls, path: Path, function: str, source: str) -> "UserCode":
        reachable = _reachable(source, function)
        imports = own_imports(reachable, path.parent)
        arrays = array_files([("", str(path), reachable), *imports])
        return cls(str(path), function, source, imports, arrays)

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"

    def essence(self) -> str:
        """The code that the function can reach: no comments, and no unrelated functions."""
        return _essence(self)

    def defaults(self) -> dict[str, Any]:
        """Read without importing the file."""
        found = {}
        for node in ast.parse(self.source).body:
            if isinstance(node, ast.FunctionDef) and node.name == self.function:
                spec = node.args
                pairs = [
                    *zip(reversed(spec.args), reversed(spec.defaults), strict=False),
                    *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
                ]
                found = {a.arg: v.value for a, v in pairs if isinstance(v, ast.Constant)}
        return found

    def running(self) -> Importer:
        return _importer(self.path, self.source, self.imports, self.arrays)

    def load(self) -> Callable[..., Any]:
        with self.blamed("fails to import"):
            module = self.running().main
        function = getattr(module, self.function, None)
        if not callable(function):
            names = [name for name, value in vars(module).items() if callable(value)]
            raise InputError(f"{self.path}: {unknown('function', self.function, names)}")
        return function


@dataclass(frozen=True, eq=False)
class LiveCode(Code):
    """A function, or any callable, that was passed to the Python API."""

    function: Callable[..., Any]

    def __str__(self) -> str:
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__)

    def load(self) -> Callable[..., Any]:
        return self.function

    def defaults(self) -> dict[str, Any]:
        try:
            known = inspect.signature(self.function).parameters.values()
        except ValueError:  # it is written in C
            return {}
        return {p.name: p.default for p in known if isinstance(p.default, int | float | str)}


@cache
def _essence(code: UserCode) -> str:
    imported = (f"# {name}\n{ast.unparse(ast.parse(text))}" for name, _, text in code.imports)
    own = _reachable(code.source, code.function)
    return "\n".join(filter(None, [code.function, own, *imported, *code.arrays]))


@cache
def _reachable(source: str, function: str) -> str:
    body = ast.parse(source).body
    kept = [node for node in body if not isinstance(node, ast.FunctionDef) or node.decorator_list]
    while True:
        used = {n.id for node in kept for n in ast.walk(node) if isinstance(n, ast.Name)}
        reached = [
            node
            for node in body
            if node in kept
            or (isinstance(node, ast.FunctionDef) and node.name in {function, *used})
        ]
        if len(reached) == len(kept):
            return "\n".join(map(ast.unparse, reached))
        kept = reached


@cache
def _importer(path: str, source: str, imports: tuple[File, ...], arrays: object) -> Importer:
    """One for each version of the code and of the arrays that it may load on import."""
    if (folder := str(Path(path).parent)) not in sys.path:
        sys.path.append(folder)  # for an import whose name is computed, and so was not frozen
    return Importer(path, source, imports)


def forget_imports() -> None:
    """A user's files are then imported anew when they are next used."""
    _importer.cache_clear()
