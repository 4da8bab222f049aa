"""A user's bound, such as `sqrt(2*r/T)`, as a function and as LaTeX.

The text is parsed into Python's syntax tree, and only arithmetic is accepted from that tree. It is
never run as Python.
"""

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any

import numpy as np

from hbounds.core.errors import InputError, unknown
from hbounds.theory.general import Function
from hbounds.theory.inverses import comp_sum

LONGEST = 500  # characters

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_OF_ONE_ARGUMENT: dict[str, Callable[..., Any]] = {
    name: getattr(np, name) for name in ("sqrt", "exp", "log", "log2", "log1p", "abs", "tanh")
}
_OF_SEVERAL_ARGUMENTS: dict[str, Callable[..., Any]] = {
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}
_CONSTANTS = {"pi": np.pi, "e": np.e}

# Where an expression is tested for its sign and its direction. A Ψ may be infinite at t = 1.
_TEST_POINTS = {
    "r": np.concatenate([[0.0], np.geomspace(1e-9, 100, 200)]),
    "t": np.concatenate([[0.0], np.geomspace(1e-9, 0.999, 200)]),
}
# A fall this small is taken for rounding.
_ABSOLUTE_ROUNDING = 1e-12
_RELATIVE_ROUNDING = 1e-9


@dataclass(frozen=True)
class Expression:
    """A function of a float or of each element of an array, which prints as its `text`."""

    text: str
    compiled: Function

    def __call__(self, argument: Any) -> Any:
        argument = np.asarray(argument, dtype=float)
        with np.errstate(all="ignore"):
            # The zeros give a constant expression the argument's shape.
            result = self.compiled(argument) + np.zeros_like(argument)
        # A form such as r/(1 + r) has no value at ∞, where nothing is claimed.
        undefined_at_infinity = np.isinf(argument) & np.isnan(result)
        return np.where(undefined_at_infinity, np.inf, result)[()]

    def __str__(self) -> str:
        return self.text


def parse_bound(text: str, values: Mapping[str, Any], variable: str = "r") -> Expression:
    """Γ as a function of `r`, or Ψ of `t`. `values` gives `c` and the loss's parameters."""
    if not isinstance(text, str):
        raise InputError(f"{text!r} is not an expression; write it as text, like 'sqrt(2*r)'")
    if len(text) > LONGEST:
        raise InputError(f"the expression is over {LONGEST} characters; shorten it")
    named = {**_CONSTANTS, **values}
    numbers = {name: value for name, value in named.items() if isinstance(value, int | float)}
    try:
        expression = Expression(text, _compile(_syntax_tree(text), numbers, variable))
    except (SyntaxError, RecursionError, OverflowError):
        raise InputError(f"cannot read {text!r}; write it like sqrt(2*{variable}/c)") from None
    _require_non_negative_and_non_decreasing(expression, variable)
    return expression


def _require_non_negative_and_non_decreasing(expression: Expression, variable: str) -> None:
    """A verdict evaluates a bound only at the ends of an interval, and so rests on this."""
    points = _TEST_POINTS[variable]
    values = expression(points)

    invalid = np.isnan(values) | (values < -_ABSOLUTE_ROUNDING)
    if invalid.any():
        first = invalid.argmax()
        raise InputError(
            f"{expression.text!r} is {values[first]:.3g} at {variable} = {points[first]:.3g}; "
            "a bound is a number ≥ 0"
        )

    falls = values[1:] < values[:-1] * (1 - _RELATIVE_ROUNDING) - _ABSOLUTE_ROUNDING
    if falls.any():
        first = falls.argmax() + 1
        raise InputError(
            f"{expression.text!r} decreases near {variable} = {points[first]:.3g}; "
            "a bound must not; cap it with min()"
        )


def _syntax_tree(text: str) -> ast.expr:
    python = text.strip().replace("^", "**").replace("−", "-")
    return ast.parse(python, mode="eval").body


def _compile(node: ast.expr, numbers: Mapping[str, float], variable: str) -> Function:
    """The function of `variable` that a node computes. Anything but arithmetic is refused."""

    def applied(operation: Callable[..., Any], operands: Sequence[ast.expr]) -> Function:
        functions = [_compile(operand, numbers, variable) for operand in operands]
        return lambda x: operation(*(function(x) for function in functions))

    match node:
        case ast.Constant(int() | float() as value):
            constant = float(value)
            return lambda x: constant
        case ast.Name(name) if name == variable:
            return lambda x: x
        case ast.Name(name) if name in numbers:
            return lambda x: float(numbers[name])
        case ast.Name(name):
            raise unknown("name", name, [variable, *numbers])
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return applied(_OPERATORS[type(operator)], [left, right])
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return applied(_OPERATORS[type(sign)], [operand])
        case ast.Call(ast.Name(name), [argument], []) if name in _OF_ONE_ARGUMENT:
            return applied(_OF_ONE_ARGUMENT[name], [argument])
        case ast.Call(ast.Name(name), [_, _, *_] as several, []) if name in _OF_SEVERAL_ARGUMENTS:
            return applied(_OF_SEVERAL_ARGUMENTS[name], several)
        case ast.Call(ast.Name("psi_inverse"), [argument, tau_node], []) if "c" in numbers:
            # A τ that depends on the variable comes out as NaN, and so is refused.
            tau = _compile(tau_node, numbers, variable)(np.nan)
            if not 0 <= tau <= 2:
                raise InputError("psi_inverse(r, tau) takes a constant tau from 0 to 2")
            return applied(comp_sum(float(tau), int(numbers["c"])), [argument])
    raise InputError(
        f"{ast.unparse(node)!r} is not arithmetic; use numbers, + - * / **, "
        f"{', '.join(_OF_ONE_ARGUMENT)}, min(a, b), max(a, b) and psi_inverse(r, tau)"
    )


class _Precedence(IntEnum):
    """How tightly a piece of LaTeX holds together."""

    SUM = 1
    PRODUCT = 2
    POWER = 3
    ATOM = 4


_GREEK = re.compile("alpha|beta|gamma|delta|epsilon|kappa|mu|nu|pi|rho|sigma|tau")
_BREAK = r"\allowbreak "
_LONGEST_RADICAND = 8  # characters; a radical cannot break across lines, but (…)^{1/2} can


def as_latex(text: str) -> str:
    """An expression that `parse_bound` accepts, as mathematics that can break across lines."""
    return _latex(_syntax_tree(text))


def _latex(node: ast.expr, needed: _Precedence = _Precedence.SUM) -> str:
    """The node's LaTeX, in parentheses if it holds together less tightly than its place needs."""
    text, precedence = _bare_latex(node)
    return f"({text})" if precedence < needed else text


def _bare_latex(node: ast.expr) -> tuple[str, _Precedence]:
    match node:
        case ast.Name(name):
            return _name_latex(name), _Precedence.ATOM
        case ast.BinOp(base, ast.Pow(), exponent):
            return f"{_latex(base, _Precedence.ATOM)}^{{{_latex(exponent)}}}", _Precedence.POWER
        case ast.BinOp(left, ast.Div(), right):
            numerator = _latex(left, _Precedence.PRODUCT)
            denominator = _latex(right, _Precedence.POWER)
            return f"{numerator}/{_BREAK}{denominator}", _Precedence.PRODUCT
        case ast.BinOp(left, ast.Mult(), right):
            first = _latex(left, _Precedence.PRODUCT)
            second = _latex(right, _Precedence.PRODUCT)
            # Without a dot, "r 2" would read badly and "1/2 r" would be ambiguous.
            times = r"\cdot " if second[0].isdigit() or "/" in first else r"\,"
            return first + times + _BREAK + second, _Precedence.PRODUCT
        case ast.BinOp(left, operator, right):
            sign = "+" if isinstance(operator, ast.Add) else "-"
            return _latex(left) + sign + _latex(right, _Precedence.PRODUCT), _Precedence.SUM
        case ast.UnaryOp(operator, operand):
            sign = "-" if isinstance(operator, ast.USub) else ""
            return sign + _latex(operand, _Precedence.PRODUCT), _Precedence.SUM
        case ast.Call(ast.Name("sqrt"), [argument]):
            if len(ast.unparse(argument)) <= _LONGEST_RADICAND:
                return rf"\sqrt{{{_latex(argument)}}}", _Precedence.ATOM
            return f"({_latex(argument)})^{{1/2}}", _Precedence.POWER
        case ast.Call(ast.Name("psi_inverse"), [argument, tau]):
            return rf"\Psi_{{{_latex(tau)}}}^{{-1}}({_latex(argument)})", _Precedence.ATOM
        case ast.Call(ast.Name(name), arguments):
            listed = f",{_BREAK}".join(_latex(argument) for argument in arguments)
            return rf"\mathrm{{{name}}}({_BREAK}{listed})", _Precedence.ATOM
    return _number_latex(float(ast.literal_eval(node)))


def _name_latex(name: str) -> str:
    if _GREEK.fullmatch(name):
        return rf"\{name}"
    if len(name) == 1:
        return name
    escaped = name.replace("_", r"\_")
    return rf"\mathit{{{escaped}}}"


def _number_latex(number: float) -> tuple[str, _Precedence]:
    mantissa, _, exponent = f"{number:.4g}".partition("e")
    if not exponent:
        return mantissa, _Precedence.ATOM
    return rf"{mantissa}\cdot 10^{{{int(exponent)}}}", _Precedence.PRODUCT
