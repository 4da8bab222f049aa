"""A user's function: frozen from its file when the config is read, or live in this process."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from hbounds.core.errors import InputError, is_out_of_memory, unknown
from hbounds.core.usercode.importer import Importer
from hbounds.core.usercode.imports import FrozenModule, array_files, own_imports, read_source


class Code:
    """A function of the user's. `str` gives the name by which messages call it."""

    def load(self) -> Callable[..., Any]:
        """The function itself."""
        raise NotImplementedError

    def defaults(self) -> dict[str, Any]:
        """The function's default arguments, where they are plain values."""
        raise NotImplementedError

    def open_arguments(self) -> set[str]:
        """The names of the function's arguments that have no default, or the default None."""
        raise NotImplementedError

    def running(self) -> AbstractContextManager[Any]:
        """The context in which the function must be called."""
        return nullcontext()

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """`running`, with any failure turned into the InputError "<code> <what>: <cause>"."""
        try:
            with self.running():
                yield
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):  # no fault of the code: a smaller batch may fit
                raise
            raise InputError(f"{self} {what}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class UserCode(Code):
    """A function as text. Jobs run that, never the files, so an edit cannot reach a queued job.

    Attributes:
        path: the file that it was read from.
        function: its name in that file.
        source: the file's text.
        imports: the user's other modules that it needs.
        arrays: the SHA-256 of each data file that the code reads.
    """

    path: str
    function: str
    source: str
    imports: tuple[FrozenModule, ...] = ()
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
        """Freeze a `function` of `source`, as if that were the text of the file `path`."""
        reachable = _reachable_source(source, function)
        imports = own_imports(reachable, path.parent)
        main_module = ("", str(path), reachable)
        arrays = array_files([main_module, *imports])
        return cls(str(path), function, source, imports, arrays)

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"

    def canonical_source(self) -> str:
        """The text that ids hash: all that the function can reach, in a standard form.

        An edit to a comment, to the layout or to an unrelated function leaves it as it is.
        """
        return _canonical_source(self)

    def defaults(self) -> dict[str, Any]:
        return {
            name: default.value
            for name, default in self._arguments().items()
            if isinstance(default, ast.Constant)
        }

    def open_arguments(self) -> set[str]:
        return {
            name
            for name, default in self._arguments().items()
            if default is None or ast.unparse(default) == "None"
        }

    def _arguments(self) -> dict[str, ast.expr | None]:
        """Each one's default, read from the syntax, since importing the file would import torch."""
        definitions = [
            node
            for node in ast.parse(self.source).body
            if isinstance(node, ast.FunctionDef) and node.name == self.function
        ]
        if not definitions:
            return {}
        arguments = definitions[-1].args
        # Positional defaults belong to the last arguments.
        named = [*arguments.posonlyargs, *arguments.args]
        positional = zip_longest(reversed(named), reversed(arguments.defaults))
        keyword_only = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        return {argument.arg: default for argument, default in [*positional, *keyword_only]}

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
        function = getattr(self.function, "func", self.function)  # inside a `functools.partial`
        return getattr(function, "__name__", type(function).__name__)

    def load(self) -> Callable[..., Any]:
        return self.function

    def defaults(self) -> dict[str, Any]:
        return {
            parameter.name: parameter.default
            for parameter in self._parameters()
            if isinstance(parameter.default, int | float | str)
        }

    def open_arguments(self) -> set[str]:
        return {
            parameter.name
            for parameter in self._parameters()
            if parameter.default is None or parameter.default is parameter.empty
        }

    def _parameters(self) -> list[inspect.Parameter]:
        try:
            return list(inspect.signature(self.function).parameters.values())
        except ValueError:  # it is written in C
            return []


def forget_imports() -> None:
    """Have the user's files imported anew when they are next used."""
    _importer.cache_clear()


@cache
def _canonical_source(code: UserCode) -> str:
    """Cached, since every cell's id asks for it."""
    parts = [code.function, _reachable_source(code.source, code.function)]
    for name, _, source in code.imports:
        without_comments = ast.unparse(ast.parse(source))
        parts.append(f"# {name}\n{without_comments}")
    parts.extend(code.arrays)
    return "\n".join(part for part in parts if part)


@cache
def _reachable_source(source: str, function: str) -> str:
    """`source` without its comments, and without the functions that `function` cannot reach."""
    statements = ast.parse(source).body
    # Anything but a plain `def` runs on import, so it may matter.
    unreached = [
        node for node in statements if isinstance(node, ast.FunctionDef) and not node.decorator_list
    ]
    while True:
        kept = [node for node in statements if node not in unreached]
        used = {function}.union(*(names_in(node) for node in kept))
        if not any(node.name in used for node in unreached):
            return "\n".join(ast.unparse(node) for node in kept)
        unreached = [node for node in unreached if node.name not in used]


def names_in(node: ast.AST) -> set[str]:
    """The variables that some syntax mentions."""
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


@cache
def _importer(
    path: str, source: str, imports: tuple[FrozenModule, ...], arrays: tuple[str, ...]
) -> Importer:
    """One for each version of the code, and of the `arrays`, which it may load on import."""
    folder = str(Path(path).parent)
    if folder not in sys.path:
        sys.path.append(folder)  # for an import whose name is computed, and so was not frozen
    return Importer(path, source, imports)
