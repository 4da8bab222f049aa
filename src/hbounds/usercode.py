"""A function in a user's Python file, frozen when the config is read."""

import ast
import sys
import tokenize
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.abc import SourceLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from hbounds.errors import InputError, unknown


@dataclass(frozen=True)
class UserCode:
    """Jobs run `source`, never the file, so that an edit cannot reach a queued job."""

    path: str
    function: str
    source: str

    @classmethod
    def read(cls, reference: str, folder: Path) -> "UserCode":
        """Freeze `file.py:function`, with the file relative to `folder`."""
        file, _, function = reference.rpartition(":")
        if not file.endswith(".py") or not function.isidentifier():
            raise InputError(f"{reference!r} names no function; write file.py:function")
        path = (folder / Path(file).expanduser()).absolute()
        try:
            with tokenize.open(path) as stream:
                source = stream.read()
            ast.parse(source, path.name)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; check the path") from None
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path}: is not valid Python: {error}") from None
        return cls(str(path), function, source)

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"

    def essence(self) -> str:
        """The code that the function can reach: no comments, and no unrelated functions."""
        return _essence(self.source, self.function)

    def defaults(self) -> dict[str, Any]:
        """The function's literal default arguments, read without importing the file."""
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

    def load(self) -> Callable[..., Any]:
        with self.blamed("fails to import"):
            module = _import(self.path, self.source)
        function = getattr(module, self.function, None)
        if not callable(function):
            names = [name for name, value in vars(module).items() if callable(value)]
            raise InputError(f"{self.path}: {unknown('function', self.function, names)}")
        return function

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Turn a failure of the user's code into a message that names the file."""
        try:
            yield
        except (Exception, SystemExit) as error:
            raise InputError(f"{self} {what}: {type(error).__name__}: {error}") from error


@cache
def _essence(source: str, function: str) -> str:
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
            return "\n".join([function, *map(ast.unparse, reached)])
        kept = reached


class _FrozenLoader(SourceLoader):
    def __init__(self, path: str, source: str) -> None:
        self.path, self.source = path, source

    def get_filename(self, fullname: str | None = None) -> str:
        return self.path

    def get_data(self, path: str) -> bytes:
        return self.source.encode()


@cache
def _import(path: str, source: str) -> ModuleType:
    name = f"hbounds_user_{len(sys.modules)}"
    loader = _FrozenLoader(path, source)
    spec = spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = module_from_spec(spec)
    sys.path.append(str(Path(path).parent))  # as for a script, its neighbours can be imported
    loader.exec_module(module)
    return module
