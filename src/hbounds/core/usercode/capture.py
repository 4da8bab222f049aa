"""A live function written out as source, so that jobs in other processes can run it."""

import ast
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from textwrap import dedent
from types import FunctionType, MethodType, ModuleType
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.usercode.imports import is_installed
from hbounds.core.usercode.source import LiveCode, UserCode


def capture(function: Callable[..., Any]) -> UserCode:
    """The function, with the present values of all the outer names that it uses."""
    writer = _Writer()
    try:
        last = f"captured = {writer.expression(function)}"
    except (OSError, TypeError, RecursionError) as error:
        raise InputError(
            f"{LiveCode(function)} cannot be sent to the jobs ({error}); "
            'put it in a file, and name it as "file.py:function"'
        ) from None
    source = "\n".join(["import importlib", *writer.lines, last])
    return UserCode.of(Path.cwd() / f"{LiveCode(function)}.py", "captured", source)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[int, tuple[str, Any]] = {}  # with the object, which keeps its id taken

    def expression(self, value: Any) -> str:
        """Source for `value`, which may use what has been added to `lines`."""
        write, kind = self.expression, type(value)
        if value is None or kind in (bool, int, str, bytes):
            return repr(value)
        if isinstance(value, float):
            return f"float({str(value)!r})"
        if kind in (list, tuple, set, frozenset):
            items = sorted(value, key=repr) if kind in (set, frozenset) else value
            return f"{kind.__name__}([{', '.join(map(write, items))}])"
        if isinstance(value, dict):
            return f"{write(kind)}({write([*value.items()])})"
        if isinstance(value, ModuleType):
            return f"importlib.import_module({value.__name__!r})"
        if isinstance(value, MethodType):
            return f"{write(value.__self__)}.{value.__name__}"
        if isinstance(value, partial):
            return (
                f"{write(partial)}(*{write([value.func, *value.args])}, **{write(value.keywords)})"
            )
        if inspect.isroutine(value) or inspect.isclass(value):
            return self._definition(value)
        if kind.__module__ == "torch" and kind.__name__ == "dtype":
            return f"importlib.import_module('torch').{str(value).removeprefix('torch.')}"
        if id(value) in self._names:  # tied weights stay tied
            return self._name(value)
        if hasattr(value, "tolist"):
            return self._array(value)
        if not hasattr(value, "__dict__") or kind.__reduce_ex__ is not object.__reduce_ex__:
            raise TypeError(f"it uses a {kind.__name__}")
        state, name = write(vars(value)), self._name(value)
        self.lines += [f"{name} = object.__new__({write(kind)})", f"vars({name}).update({state})"]
        return name

    def _array(self, value: Any) -> str:
        tensor = hasattr(value, "detach")
        library = f"importlib.import_module({'torch' if tensor else 'numpy'!r})"
        dtype = self.expression(value.dtype if tensor else str(value.dtype))
        text = f"{library}.asarray({self.expression(value.tolist())}, dtype={dtype})"
        if 0 in getattr(value, "shape", ()):
            text += f".reshape({tuple(value.shape)})"
        if type(value).__name__ == "Parameter":
            self.lines.append(
                f"{self._name(value)} = {library}.nn.Parameter({text}, {value.requires_grad})"
            )
            return self._name(value)
        return f"{text}.requires_grad_()" if getattr(value, "requires_grad", False) else text

    def _name(self, value: Any) -> str:
        return self._names.setdefault(id(value), (f"_{len(self._names)}", value))[0]

    def _definition(self, value: Any) -> str:
        """A library's function or class is imported; the user's own is copied."""
        module, title = sys.modules.get(value.__module__ or ""), value.__name__
        file = getattr(module, "__file__", None)
        own = value.__module__ == "__main__" or (file and not is_installed(file))
        if module is not None and (not own or value.__module__.startswith("hbounds.")):
            if getattr(module, title, None) is not value:
                raise TypeError(f"it uses {value.__qualname__}, which cannot be imported")
            return f"{self.expression(module)}.{title}"
        if id(value) in self._names:
            return self._name(value)
        name, node = self._name(value), _syntax(value)
        used = {n.id for n in ast.walk(node) if isinstance(n, ast.Name)} - {value.__name__}
        outer = _outer_names(value)
        # A scope of its own, so that two closures can give one name two values.
        bound = [f"{key} = {self.expression(outer[key])}" for key in sorted(used & outer.keys())]
        lambda_ = isinstance(node, ast.Lambda)
        scope = ast.parse("\n    ".join(["def scope():", *bound, "pass"])).body[0]
        last = ast.Return(node if lambda_ else ast.Name(value.__name__))
        scope.body[-1:] = [last] if lambda_ else [node, last]  # type: ignore[attr-defined]
        maker = ast.unparse(scope).replace("scope", f"make{name}", 1)
        self.lines += [maker, f"{name} = make{name}()"]
        if isinstance(value, FunctionType):
            defaults = self.expression((value.__defaults__, value.__kwdefaults__))
            self.lines.append(f"{name}.__defaults__, {name}.__kwdefaults__ = {defaults}")
        return name


def _outer_names(value: Any) -> dict[str, Any]:
    functions = [f for f in (value, *vars(value).values()) if isinstance(f, FunctionType)]
    names = dict(vars(sys.modules[value.__module__])) if value.__module__ in sys.modules else {}
    for function in functions:
        names |= function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    return names


def _syntax(value: Any) -> Any:
    node: Any
    if value.__name__ != "<lambda>":
        node = ast.parse(dedent(inspect.getsource(value))).body[0]
    else:  # a line may hold several: take the innermost around this one's instructions
        tree = ast.parse("".join(inspect.findsource(value)[0]))
        spans = [(p[0], p[2]) for p in value.__code__.co_positions() if p[2] != p[3]]
        around = [n for n in ast.walk(tree) if isinstance(n, ast.Lambda)]
        for at in spans:
            around = [n for n in around if (n.lineno, n.col_offset) <= at]
            around = [n for n in around if at <= (n.end_lineno, n.end_col_offset)]
        node = around[-1]
    # Defaults are set afterwards, from their values; annotations would only need more names.
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for part in ast.walk(node):
        if isinstance(part, ast.arg):
            part.annotation = None
        elif isinstance(part, ast.FunctionDef):
            part.returns = None
    return node
