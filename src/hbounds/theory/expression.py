"""Arithmetic such as `sqrt(2*r/T)`, parsed into a function. It is never run as Python."""

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from hbounds.core.errors import InputError, unknown
from hbounds.theory.general import Function
from hbounds.theory.inverses import comp_sum

LONGEST = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_UNARY = {f: getattr(np, f) for f in ("sqrt", "exp", "log", "log2", "log1p", "abs", "tanh")}
_FOLDS = {"min": np.minimum, "max": np.maximum}
_GREEK = re.compile("alpha|beta|gamma|delta|epsilon|kappa|mu|nu|pi|rho|sigma|tau")
_CONSTANTS = {"pi": np.pi, "e": np.e}


@dataclass(frozen=True)
class Expression:
    text: str
    compiled: Function

    def __call__(self, argument: Any) -> Any:
        argument = np.asarray(argument, dtype=float)
        with np.errstate(all="ignore"):
            result = self.compiled(argument) + np.zeros_like(argument)
        # A form such as r/(1 + r) has no value at ∞, where nothing is claimed.
        return np.where(np.isinf(argument) & np.isnan(result), np.inf, result)[()]

    def __str__(self) -> str:
        return self.text


def parse_bound(text: str, values: Mapping[str, Any], variable: str = "r") -> Expression:
    """Γ as a function of `r`, or Ψ of `t`; `values` gives `c` and the loss's parameters."""
    if not isinstance(text, str):
        raise InputError(f"{text!r} is not an expression; write it as text, like 'sqrt(2*r)'")
    if len(text) > LONGEST:
        raise InputError(f"the expression is over {LONGEST} characters; shorten it")
    numbers = {k: v for k, v in {**_CONSTANTS, **values}.items() if isinstance(v, int | float)}
    try:
        tree = _tree(text)
        function = Expression(text, _compile(tree, numbers, variable))
    except (SyntaxError, RecursionError, OverflowError):
        raise InputError(f"cannot read {text!r}; write it like sqrt(2*{variable}/c)") from None

    # Verdicts on intervals rest on this.
    grid = np.concatenate([[0.0], np.geomspace(1e-9, 100 if variable == "r" else 0.999, 200)])
    curve = function(grid)
    if (bad := np.isnan(curve) | (curve < -1e-12)).any():
        where = f"{variable} = {grid[bad][0]:.3g}"
        raise InputError(f"{text!r} is {curve[bad][0]:.3g} at {where}; a bound is a number ≥ 0")
    if (falls := curve[1:] < curve[:-1] * (1 - 1e-9) - 1e-12).any():
        where = f"{variable} = {grid[1:][falls][0]:.3g}"
        raise InputError(f"{text!r} decreases near {where}; a bound must not; cap it with min()")
    return function


def _tree(text: str) -> ast.expr:
    return ast.parse(text.strip().replace("^", "**").replace("−", "-"), mode="eval").body


def as_latex(text: str) -> str:
    """An expression that `parse_bound` accepts, as mathematics that can break across lines."""
    return _latex(_tree(text))


def _latex(node: ast.expr, binding: int = 0) -> str:
    """In parentheses if it binds less than its place needs: sums 1, products 2, powers 3."""
    own, gap = 4, r"\allowbreak "
    match node:
        case ast.Name(name):
            plain = name if len(name) == 1 else rf"\mathit{{{name.replace('_', chr(92) + '_')}}}"
            text = rf"\{name}" if _GREEK.fullmatch(name) else plain
        case ast.BinOp(left, ast.Pow(), right):
            own, text = 3, f"{_latex(left, 4)}^{{{_latex(right)}}}"
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            divides, first = isinstance(operator, ast.Div), _latex(left, 2)
            second = _latex(right, 3 if divides else 2)
            sign = "/" if divides else r"\cdot " if second[0].isdigit() or "/" in first else r"\,"
            own, text = 2, first + sign + gap + second
        case ast.BinOp(left, operator, right):
            sign = "+" if isinstance(operator, ast.Add) else "-"
            own, text = 1, _latex(left, 1) + sign + _latex(right, 2)
        case ast.UnaryOp(operator, operand):
            own, text = 1, ("-" if isinstance(operator, ast.USub) else "") + _latex(operand, 2)
        case ast.Call(ast.Name("sqrt"), [argument]):
            short = len(ast.unparse(argument)) <= 8  # a radical cannot break
            text = rf"\sqrt{{{_latex(argument)}}}" if short else f"({_latex(argument)})^{{1/2}}"
            own = 4 if short else 3
        case ast.Call(ast.Name("psi_inverse"), [argument, tau]):
            text = rf"\Psi_{{{_latex(tau)}}}^{{-1}}({_latex(argument)})"
        case ast.Call(ast.Name(name), arguments):
            text = rf"\mathrm{{{name}}}({gap}{f',{gap}'.join(map(_latex, arguments))})"
        case _:
            text, _, power = f"{float(ast.literal_eval(node)):.4g}".partition("e")
            if power:
                own, text = 2, rf"{text}\cdot 10^{{{int(power)}}}"
    return f"({text})" if own < binding else text


def _compile(node: ast.expr, numbers: Mapping[str, float], variable: str) -> Function:
    def parts(*nodes: ast.expr) -> Callable[[Any], list[Any]]:
        functions = [_compile(child, numbers, variable) for child in nodes]
        return lambda x: [function(x) for function in functions]

    match node:
        case ast.Constant(int() | float() as value):
            constant = float(value)
            return lambda x: constant
        case ast.Name(name) if name == variable:
            return lambda x: x
        case ast.Name(name):
            if name not in numbers:
                raise unknown("name", name, [variable, *numbers])
            return lambda x: float(numbers[name])
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            apply, arguments = _OPERATORS[type(operator)], parts(left, right)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            apply, arguments = _OPERATORS[type(sign)], parts(operand)
        case ast.Call(ast.Name(name), [argument], []) if name in _UNARY:
            apply, arguments = _UNARY[name], parts(argument)
        case ast.Call(ast.Name(name), [_, _, *_] as several, []) if name in _FOLDS:
            apply, arguments = (lambda *xs: reduce(_FOLDS[name], xs)), parts(*several)
        case ast.Call(ast.Name("psi_inverse"), [argument, tau], []) if "c" in numbers:
            value = _compile(tau, numbers, variable)(np.nan)
            if not 0 <= value <= 2:
                raise InputError("psi_inverse(r, tau) takes a constant tau from 0 to 2")
            apply, arguments = comp_sum(float(value), int(numbers["c"])), parts(argument)
        case _:
            raise InputError(
                f"{ast.unparse(node)!r} is not arithmetic; use numbers, + - * / **, "
                f"{', '.join(_UNARY)}, min(a, b), max(a, b) and psi_inverse(r, tau)"
            )
    return lambda x: apply(*arguments(x))
