"""The types of the values that a user gives, and `validate`, which checks a value against one.

Each type is an ordinary Python type, annotated with what pydantic needs in order to check it:

    validate(Count, "1e3", "steps")                      # 1000
    validate(Several[Share], [0.1, 2], "noise")          # InputError: noise[1]: 2 is not a share; …
    validate(Annotated[int, whole(2, 100)], 5, "folds")  # 5

A check of your own is a pydantic validator that raises `InputError` with the cause and the cure.
"""

import math
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    PlainValidator,
    StrictBool,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)

from hbounds.core.errors import InputError, unknown

T = TypeVar("T")
JsonSchema = dict[str, Any]

_LARGEST_WHOLE = 2**53 - 1  # numbers are read as floats, which skip whole numbers past this


def validate(value_type: Any, value: object, place: str = "") -> Any:
    """`value` as that type, or an `InputError` that begins with the `place` of the fault."""
    try:
        return _adapter(value_type).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
    full_place = (place + _place_within(value, fault["loc"])).removeprefix(".")
    message = _message(fault)
    raise InputError(f"{full_place}: {message}" if full_place else message)


@cache
def _adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)


def _place_within(value: Any, location: Sequence[str | int]) -> str:
    """Pydantic's location of a fault as a user would write it, such as `.budget.mass` or `[1]`."""
    place = ""
    for step in location:
        if isinstance(value, Mapping) and step in value:
            place += f".{step}"
            value = value[step]
        elif isinstance(value, list | tuple) and isinstance(step, int) and step < len(value):
            place += f"[{step}]"
            value = value[step]
        # Any other step is not in what the user wrote: one value was read as a list of one.
    return place


def _message(fault: Mapping[str, Any]) -> str:
    """The cause and the cure of one of pydantic's errors."""
    shown = reprlib.repr(fault["input"])
    match fault["type"]:
        case "value_error":
            return str(fault["ctx"]["error"])
        case "bool_type":
            return f"{shown} is not a switch; write true or false"
        case "dict_type":
            return f"{shown} is not a mapping; write {{key: value, …}}"
        case _:
            return f"{shown} is not valid. {fault['msg']}"


def read_number(value: object) -> float:
    """A number, also where YAML has left it as text, as it does `1e-3`, `inf` and `8/255`."""
    spelt = "".join(str(value).split()).lower()
    spelt = spelt.replace("∞", "inf").replace(".inf", "inf")
    try:
        number = float(Fraction(spelt)) if "/" in spelt else float(spelt)
    except (ValueError, ArithmeticError):
        number = math.nan
    if math.isnan(number):
        raise InputError(f"{value!r} is not a number; write one like 0.05, 1e-3, 8/255 or inf")
    return number + 0.0  # -0.0 would have another id than 0.0


@dataclass(frozen=True)
class Range:
    """Annotates `float` or `int` with its limits, which are named as in pydantic's `Field`.

    A number outside them is refused with "<number> <complaint>", unless it is among `also`.
    """

    complaint: str
    ge: float | None = None
    gt: float | None = None
    le: float | None = None
    lt: float | None = None
    also: tuple[float, ...] = ()

    def _check(self, value: object, check_limits: Callable[[float], float]) -> float:
        number = read_number(value)
        if number in self.also:
            return number
        try:
            return check_limits(number)
        except ValidationError:
            raise InputError(f"{value} {self.complaint}") from None

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        limits = Field(ge=self.ge, gt=self.gt, le=self.le, lt=self.lt)
        return handler.generate_schema(Annotated[source, limits, WrapValidator(self._check)])

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> JsonSchema:
        schema = handler(core)
        types = {"type": [schema["type"], "string"]}
        return types if self.also else schema | types


def whole(least: int, most: int | None = None) -> Range:
    """The range of an `int`, with both ends included."""
    span = f"from {least} to {most}" if most else f"of {least} or more"
    return Range(f"is out of range; use a whole number {span}", ge=least, le=most or _LARGEST_WHOLE)


def one_of(*choices: str) -> PlainValidator:
    """Annotates a `str` with its choices. A misspelt one is answered with the nearest."""

    def check(value: object) -> str:
        if value not in choices:
            raise unknown("value", value, choices)
        return str(value)

    return PlainValidator(check, json_schema_input_type=Literal[choices])


@dataclass(frozen=True)
class OneOrList:
    """Annotates a `tuple[T, ...]` that is given as a list, or as one value without brackets."""

    may_be_empty: bool = False
    keeps_repeats: bool = False

    def _check(
        self, value: object, check_items: Callable[[object], tuple[T, ...]]
    ) -> tuple[T, ...]:
        items = value if isinstance(value, list | tuple) else [value]
        if not items and not self.may_be_empty:
            raise InputError("the list is empty; give a value, or remove the key")
        checked = check_items(items)
        return checked if self.keeps_repeats else tuple(dict.fromkeys(checked))

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return WrapValidator(self._check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> JsonSchema:
        as_list = handler(core)
        return {"anyOf": [as_list["items"], as_list]}


def _as_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise InputError(f"{value!r} is not text; write it in quotes")
    return str(value)


def _empty_if_null(value: object) -> object:
    return {} if value is None else value


Switch = StrictBool
Text = Annotated[str, PlainValidator(_as_text, json_schema_input_type=str | float)]
Entries = Annotated[dict[Any, Any], BeforeValidator(_empty_if_null)]  # any mapping, still unchecked

Several = Annotated[tuple[T, ...], OneOrList()]  # one value or more, without repeats
NoneOrSeveral = Annotated[tuple[T, ...], OneOrList(may_be_empty=True)]

Number = Annotated[float, PlainValidator(read_number, json_schema_input_type=float | str)]
Count = Annotated[int, whole(1)]
CountOrZero = Annotated[int, whole(0)]
Positive = Annotated[
    float, Range("is out of range; use a finite number above 0", gt=0, lt=math.inf)
]
NonNegative = Annotated[
    float, Range("is out of range; use 0 or a number above it", ge=0, lt=math.inf)
]
Share = Annotated[
    float, Range("is not a share; use a number from 0 up to, but below, 1", ge=0, lt=1)
]
OpenShare = Annotated[
    float, Range("is not a share; use one above 0 and below 1, like 0.3", gt=0, lt=1)
]
# Training is in float32, where the square of such a number neither overflows nor vanishes.
Magnitude = Annotated[float, Range("is out of range; use 1e-12 to 1e12", ge=1e-12, le=1e12)]
MagnitudeOrZero = Annotated[
    float, Range("is out of range; use 0, or 1e-12 to 1e12", ge=1e-12, le=1e12, also=(0,))
]
