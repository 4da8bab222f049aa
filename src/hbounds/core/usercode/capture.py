"""Writing a live function out as source, so that jobs in other processes can run it.

The user's own functions and classes are copied, a library's are imported, and other values are
rebuilt from literals. With `factor = 2.0`, `lambda h, y: factor * h[:, 0]` becomes, in essence:

    def make_0():
        factor = float('2.0')
        return lambda h, y: factor * h[:, 0]
    _0 = make_0()
    captured = _0

Ids hash this text, so a change to a single character of it retrains the function's cells.
"""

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
from hbounds.core.usercode.source import LiveCode, UserCode, names_in


def capture(function: Callable[..., Any]) -> UserCode:
    """The function as source, with the present values of all the outer names that it uses."""
    name = str(LiveCode(function))
    writer = _SourceWriter()
    try:
        expression = writer.expression(function)
    except (OSError, TypeError, RecursionError) as error:
        raise InputError(
            f"{name} cannot be sent to the jobs ({error}); "
            'put it in a file, and name it as "file.py:function"'
        ) from None
    source = "\n".join(["import importlib", *writer.statements, f"captured = {expression}"])
    return UserCode.of(Path.cwd() / f"{name}.py", "captured", source)


class _SourceWriter:
    """It turns values into expressions, and collects the `statements` that must come first."""

    def __init__(self) -> None:
        self.statements: list[str] = []
        # An object that is met twice is written once, so that tied weights stay tied.
        self._variable_by_id: dict[int, str] = {}
        self._named_objects: list[Any] = []  # kept alive, lest another object get the same id

    def expression(self, value: Any) -> str:
        """Source that rebuilds `value`. It raises a TypeError if there is none."""
        kind = type(value)
        if value is None or kind in (bool, int, str, bytes):
            return repr(value)
        if isinstance(value, float):
            return f"float({str(value)!r})"  # ∞ and NaN have no literal
        if kind in (list, tuple, set, frozenset):
            return self._collection(value)
        if isinstance(value, dict):
            return f"{self.expression(kind)}({self.expression(list(value.items()))})"
        if isinstance(value, ModuleType):
            return _import_of(value.__name__)
        if isinstance(value, MethodType):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if isinstance(value, partial):
            return self._partial(value)
        if kind.__module__ == "torch" and kind.__name__ == "dtype":
            return f"{_import_of('torch')}.{str(value).removeprefix('torch.')}"
        if id(value) in self._variable_by_id:
            return self._variable(value)
        if inspect.isroutine(value) or inspect.isclass(value):
            return _library_reference(value) or self._copied_definition(value)
        if hasattr(value, "tolist"):
            return self._array(value)
        return self._instance(value)

    def _variable(self, value: Any) -> str:
        """The variable that holds `value`: `_0`, `_1`, … in the order of first use."""
        if id(value) not in self._variable_by_id:
            self._variable_by_id[id(value)] = f"_{len(self._variable_by_id)}"
            self._named_objects.append(value)
        return self._variable_by_id[id(value)]

    def _collection(self, value: Any) -> str:
        # A set's own order differs between processes.
        items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        listed = ", ".join(self.expression(item) for item in items)
        return f"{type(value).__name__}([{listed}])"

    def _partial(self, value: partial) -> str:
        positional = self.expression([value.func, *value.args])
        keywords = self.expression(value.keywords)
        return f"{self.expression(partial)}(*{positional}, **{keywords})"

    def _array(self, value: Any) -> str:
        """A NumPy array or scalar, a tensor or a parameter, with every entry written out."""
        is_tensor = hasattr(value, "detach")
        library = _import_of("torch" if is_tensor else "numpy")
        dtype = self.expression(value.dtype if is_tensor else str(value.dtype))
        array = f"{library}.asarray({self.expression(value.tolist())}, dtype={dtype})"
        if 0 in getattr(value, "shape", ()):  # an empty list does not show the other axes
            array += f".reshape({tuple(value.shape)})"

        if type(value).__name__ == "Parameter":
            variable = self._variable(value)
            parameter = f"{library}.nn.Parameter({array}, {value.requires_grad})"
            self.statements.append(f"{variable} = {parameter}")
            return variable
        if getattr(value, "requires_grad", False):
            return f"{array}.requires_grad_()"
        return array

    def _instance(self, value: Any) -> str:
        """An object whose whole state is its attributes, rebuilt without calling `__init__`."""
        kind = type(value)
        has_hidden_state = kind.__reduce_ex__ is not object.__reduce_ex__
        if has_hidden_state or not hasattr(value, "__dict__"):
            raise TypeError(f"it uses a {kind.__name__}")
        attributes = self.expression(vars(value))
        variable = self._variable(value)
        its_class = self.expression(kind)
        self.statements.append(f"{variable} = object.__new__({its_class})")
        self.statements.append(f"vars({variable}).update({attributes})")
        return variable

    def _copied_definition(self, value: Any) -> str:
        """A function or class of the user's, defined inside a function that binds its outer names.

        Each has a scope of its own, so that two closures can give one name two values.
        """
        variable = self._variable(value)
        definition = _syntax_of(value)
        outer_values = _outer_values(value)
        outer_names = (names_in(definition) - {value.__name__}) & outer_values.keys()

        maker: Any = ast.parse(f"def make{variable}(): pass").body[0]
        maker.body = []
        for name in sorted(outer_names):
            maker.body += ast.parse(f"{name} = {self.expression(outer_values[name])}").body
        if isinstance(definition, ast.Lambda):
            maker.body += [ast.Return(definition)]
        else:
            maker.body += [definition, ast.Return(ast.Name(value.__name__))]
        self.statements.append(ast.unparse(maker))
        self.statements.append(f"{variable} = make{variable}()")

        if isinstance(value, FunctionType):
            defaults = self.expression((value.__defaults__, value.__kwdefaults__))
            attributes = f"{variable}.__defaults__, {variable}.__kwdefaults__"
            self.statements.append(f"{attributes} = {defaults}")
        return variable


def _import_of(module: str) -> str:
    return f"importlib.import_module({module!r})"


def _library_reference(value: Any) -> str | None:
    """The expression that imports a library's function or class, or None for the user's own."""
    module = sys.modules.get(value.__module__ or "")
    if module is None or _is_users_module(value.__module__, module):
        return None
    name = value.__name__
    if getattr(module, name, None) is not value:
        raise TypeError(f"it uses {value.__qualname__}, which cannot be imported")
    return f"{_import_of(module.__name__)}.{name}"


def _is_users_module(name: str, module: ModuleType) -> bool:
    if name.startswith("hbounds."):  # even when it runs from a checkout
        return False
    if name == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return bool(file and not is_installed(file))


def _outer_values(value: Any) -> dict[str, Any]:
    """The globals and closures that a function, or a class's methods, can see."""
    visible: dict[str, Any] = {}
    if value.__module__ in sys.modules:
        visible.update(vars(sys.modules[value.__module__]))
    for member in (value, *vars(value).values()):
        if isinstance(member, FunctionType):
            visible.update(member.__globals__)
            visible.update(inspect.getclosurevars(member).nonlocals)
    return visible


def _syntax_of(value: Any) -> ast.AST:
    """The definition of a function or class, without defaults or annotations.

    Defaults are set afterwards, from their values. Annotations would only need more names.
    """
    definition: ast.AST
    if value.__name__ == "<lambda>":
        definition = _syntax_of_lambda(value)
    else:
        definition = ast.parse(dedent(inspect.getsource(value))).body[0]

    if isinstance(definition, ast.FunctionDef | ast.Lambda):
        definition.args.defaults = []
        definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for node in ast.walk(definition):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return definition


def _syntax_of_lambda(function: FunctionType) -> ast.Lambda:
    """The innermost lambda around all the function's instructions, as a line may hold several."""
    file_lines, _ = inspect.findsource(function)
    tree = ast.parse("".join(file_lines))
    instructions = [
        (line, column)
        for line, _, column, end_column in function.__code__.co_positions()
        if column != end_column
    ]

    def encloses_instructions(node: Any) -> bool:
        start = (node.lineno, node.col_offset)
        end = (node.end_lineno, node.end_col_offset)
        return all(start <= position <= end for position in instructions)

    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    enclosing = [node for node in lambdas if encloses_instructions(node)]
    return enclosing[-1]  # the walk is breadth first
