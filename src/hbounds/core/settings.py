"""Dataclass fields that know how to read and check their own config value."""

import math
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, fields
from fractions import Fraction
from itertools import product
from typing import Any, TypeVar

from hbounds.core.errors import InputError, under, unknown

T = TypeVar("T")
MOST_COMBINATIONS = 10_000  # of one entry's lists


def key(parse: Callable[[Any], Any], meaning: str, default: Any = None) -> Any:
    """A dataclass field that `read` fills from the config key of the same name."""
    return field(default=default, metadata={"parse": parse, "meaning": meaning})


def takes(**schema: Any) -> Callable[[T], T]:
    """Give a parser the JSON Schema of what it reads."""

    def described(parse: Any) -> Any:
        parse.schema = schema
        return parse

    return described


def schema_of(parse: Callable[[Any], Any]) -> dict[str, Any]:
    return getattr(parse, "schema", {})


def one_or_list(schema: dict[str, Any]) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def read(cls: type[Any], given: object, place: str) -> dict[str, Any]:
    """The checked keyword arguments of `cls` in the mapping `given`, at that `place`."""
    parsers = {f.name: f.metadata["parse"] for f in fields(cls) if "parse" in f.metadata}
    with under(place):
        entries = mapping(given)
        for name in entries:
            if name not in parsers:
                raise unknown("key", name, parsers)
    values = {}
    for name, value in entries.items():
        if value is not None:
            with under(f"{place}.{name}"):
                values[name] = parsers[name](value)
    return values


def off_default(section: Any, *ignored: str) -> dict[str, Any]:
    """The fields that differ from their defaults: a field added later changes no stored id."""
    values = ((f, getattr(section, f.name)) for f in fields(section) if f.name not in ignored)
    return {f.name: value for f, value in values if value != f.default}


def mapping(value: object) -> dict[Any, Any]:
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{reprlib.repr(value)} is not a mapping; write {{key: value, …}}")
    return dict(value)


def number(value: object) -> float:
    """A number, also as YAML leaves `1e-3`, `inf` and `8/255`: in a string."""
    spelt = "".join(str(value).split()).lower().replace("∞", "inf").replace(".inf", "inf")
    try:
        result = float(Fraction(spelt)) if "/" in spelt else float(spelt)
    except (ValueError, ArithmeticError):
        result = math.nan
    if math.isnan(result):
        raise InputError(f"{value!r} is not a number; write one like 0.05, 1e-3, 8/255 or inf")
    return result + 0.0  # -0.0 would hash differently


def checked(accept: Callable[[float], bool], complaint: str) -> Callable[[object], float]:
    """A parser of the numbers that `accept` passes; any other gets `complaint`."""

    @takes(type=["number", "string"])
    def parse(value: object) -> float:
        result = number(value)
        if not accept(result):
            raise InputError(f"{value} {complaint}")
        return result

    return parse


positive = checked(lambda x: 0 < x < math.inf, "is out of range; use a finite number above 0")
non_negative = checked(lambda x: 0 <= x < math.inf, "is out of range; use 0 or a number above it")
# Training is in float32, where such a number's square neither overflows nor vanishes.
magnitude = checked(lambda x: 1e-12 <= x <= 1e12, "is out of range; use 1e-12 to 1e12")
magnitude_or_zero = checked(
    lambda x: x == 0 or 1e-12 <= x <= 1e12, "is out of range; use 0, or 1e-12 to 1e12"
)
share = checked(lambda x: 0 <= x < 1, "is not a share; use a number from 0 up to, but below, 1")
open_share = checked(lambda x: 0 < x < 1, "is not a share; use one above 0 and below 1, like 0.3")


def whole(least: int, most: int | None = None) -> Callable[[object], int]:
    span = f"from {least} to {most}" if most else f"of {least} or more"
    complaint = f"is out of range; use a whole number {span}"
    parse = checked(lambda x: least <= x <= (most or 2**53 - 1) and x.is_integer(), complaint)
    limits = {"minimum": least, "maximum": most} if most else {"minimum": least}
    return takes(type=["integer", "string"], **limits)(lambda value: int(parse(value)))


@takes(type="boolean")
def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{value!r} is not a switch; write true or false")
    return value


@takes(type=["string", "number"])
def text(value: object) -> str:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise InputError(f"{value!r} is not text; write it in quotes")
    return str(value)


def one_of(*choices: str) -> Callable[[object], str]:
    @takes(enum=list(choices))
    def parse(value: object) -> str:
        if value not in choices:
            raise unknown("value", value, choices)
        return str(value)

    return parse


def several(parse: Callable[[Any], T]) -> Callable[[object], tuple[T, ...]]:
    """A parser of one value or a list of them, without repeats."""

    @takes(**one_or_list(schema_of(parse)))
    def parse_all(value: object) -> tuple[T, ...]:
        values = value if isinstance(value, list | tuple) else [value]
        if not values:
            raise InputError("the list is empty; give a value, or remove the key")
        return tuple(dict.fromkeys(parse(item) for item in values))

    return parse_all


def axis(parse: Callable[[Any], T], value: object, place: str) -> tuple[T, ...]:
    """The distinct values of a grid axis; an error names the position in the list."""
    if not isinstance(value, list | tuple) or not value:
        with under(place):
            return several(parse)(value)
    values = []
    for index, item in enumerate(value):
        with under(f"{place}[{index}]"):
            values.append(parse(item))
    return tuple(dict.fromkeys(values))


def combinations(given: Mapping[str, Any], axes: Iterable[str]) -> list[dict[str, Any]]:
    """The entries once for each choice of a value from every list among the `axes`."""
    lists = {k: v for k in axes if isinstance(v := given.get(k), list | tuple) and v}
    if (count := math.prod(map(len, lists.values()))) > MOST_COMBINATIONS:
        raise InputError(
            f"the lists of {', '.join(lists)} make {count:,} combinations, past the limit of "
            f"{MOST_COMBINATIONS:,}; shorten them"
        )
    return [{**given, **dict(zip(lists, one, strict=True))} for one in product(*lists.values())]


def short(value: object) -> str:
    """A setting as a user would type it, without losing digits."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
