"""Config keys. A section of the config is a frozen dataclass, and each key is one of its fields:

    restarts: Count = key(1, "random starts of each attack", enters=Stage.EVALUATION)

That line is the key's only declaration. Reading and checking it, the JSON Schema,
`config/README.md` and the ids of stored records all follow from it. The types are in
`core/validation.py`.

A stored record is reused whenever its id is wanted again, so a key must enter the id of every
record that it can change. It enters them all unless its declaration says otherwise: an omission
costs time, and never gives a stale result. It enters only when it is off its default, so a new
key leaves what is stored in use.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from functools import cache
from itertools import product
from typing import Any, get_type_hints

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.validation import Entries, validate

MOST_COMBINATIONS = 10_000  # of the lists in one entry


class Stage(Flag):
    """The stages that read the `evaluation` section. Each stores records with ids of their own.

    The other sections have no such choice. The keys of a dataset enter the id of its data, and
    those of a set, an objective or `training` the id of the model; so do all that follow from them.
    """

    NONE = 0  # the key changes how or whether work is done, and no stored number
    EVALUATION = auto()  # a model's measurement, at each γ of the sweep
    SURROGATE = auto()  # its part at the model's own γ alone: the surrogate risk, and the lemmas
    VALIDATION = auto()  # the target risk on the validation part, by which `select` chooses
    FIT = auto()  # the best-in-class fit
    CURVE = auto()  # a loss's calibration curve
    ALL = EVALUATION | SURROGATE | VALIDATION | FIT | CURVE


@dataclass(frozen=True)
class Key:
    """What is declared of a key besides its type and default. See `key`."""

    meaning: str
    axis: bool = False
    enters: Stage = Stage.ALL
    only_under_attack: bool = False
    applies_to: tuple[str, ...] = ()
    nested: bool = False


def key(
    default: Any,
    meaning: str,
    *,
    axis: bool = False,
    enters: Stage = Stage.ALL,
    only_under_attack: bool = False,
    applies_to: tuple[str, ...] = (),
    nested: bool = False,
) -> Any:
    """A dataclass field that is filled from the config key of the same name.

    Args:
        default: its value where the config leaves it out.
        meaning: its line in `config/README.md`.
        axis: a list of values gives a cell for each.
        enters: the stages whose results it can change, such as `Stage.SURROGATE | Stage.FIT`.
        only_under_attack: it changes nothing at γ = 0, and so enters no id there.
        applies_to: for a dataset's key, the kinds of source that take it; by default all.
        nested: it has a reader of its own, as a section does, so `read` passes it on unchecked.
    """
    declared = Key(meaning, axis, enters, only_under_attack, applies_to, nested)
    return field(default=default, metadata={"key": declared})


def keys_of(section: Any) -> dict[str, Key]:
    """The keys of a section or its class, by name, in the order of their declaration."""
    return {one.name: one.metadata["key"] for one in fields(section) if "key" in one.metadata}


def axes_of(section: Any) -> list[str]:
    return [name for name, declared in keys_of(section).items() if declared.axis]


@cache
def types_of(cls: type) -> dict[str, Any]:
    """The annotated type of each of a section's keys."""
    hints = get_type_hints(cls, include_extras=True)
    return {name: hints[name] for name in keys_of(cls)}


def refuse_unknown_keys(given: Iterable[object], known: Iterable[str], place: str) -> None:
    known = list(known)
    for name in given:
        if name not in known:
            error = unknown("key", name, known)
            raise InputError(f"{place}: {error}") if place else error


def read(cls: type, given: object, place: str) -> dict[str, Any]:
    """The checked keyword arguments of the section `cls`, from the mapping at that `place`.

    A key whose value is null counts as left out.
    """
    entries = validate(Entries, given, place)
    keys = keys_of(cls)
    refuse_unknown_keys(entries, keys, place)
    values = {}
    for name, value in entries.items():
        if value is not None:
            value_type = Any if keys[name].nested else types_of(cls)[name]
            values[name] = validate(value_type, value, f"{place}.{name}")
    return values


def read_each(cls: type, given: object, place: str, axes: Iterable[str]) -> list[dict[str, Any]]:
    """As `read`, once for each combination of the values that are listed for the `axes`."""
    entries = validate(Entries, given, place)
    with under(place):
        choices = combinations(entries, axes)
    return [read(cls, choice, place) for choice in choices]


def combinations(given: Mapping[str, Any], axes: Iterable[str]) -> list[dict[str, Any]]:
    """The entries once for each choice of a value from every list among the `axes`."""
    lists = {}
    for name in axes:
        values = given.get(name)
        if isinstance(values, list | tuple) and values:
            lists[name] = values
    count = math.prod(len(values) for values in lists.values())
    if count > MOST_COMBINATIONS:
        raise InputError(
            f"the lists of {', '.join(lists)} make {count:,} combinations, past the limit of "
            f"{MOST_COMBINATIONS:,}; shorten them"
        )
    choices = (dict(zip(lists, values, strict=True)) for values in product(*lists.values()))
    return [{**given, **choice} for choice in choices]


def varied_values(given: Mapping[str, Any], axes: Iterable[str], chosen: Mapping[str, Any]) -> str:
    """Such as `W=5,hidden=8`: what is `chosen` for each of the `axes` that lists several."""
    lists = {name: given[name] for name in axes if isinstance(given.get(name), list | tuple)}
    return ",".join(f"{name}={short(chosen.get(name))}" for name in lists if len(lists[name]) > 1)


def identity_of(section: Any, stage: Stage = Stage.ALL, *, attacked: bool = True) -> dict[str, Any]:
    """The section's part in the id of a record of that `stage`, at γ > 0 if `attacked`.

    It holds each field that is off its default, unless the field is declared not to matter there.
    """
    values = {}
    for one in fields(section):
        value = getattr(section, one.name)
        if value == one.default:
            continue
        declared = one.metadata.get("key", Key(meaning=""))  # a plain field enters every id
        if declared.enters & stage and (attacked or not declared.only_under_attack):
            values[one.name] = value
    return values


def short(value: object) -> str:
    """A setting as a user would type it, without losing digits."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
