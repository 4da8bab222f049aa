"""Finding the classes that a user names among the data's, whatever YAML has made of the names."""

from collections.abc import Sequence
from contextlib import suppress

from hbounds.core.errors import InputError, unknown
from hbounds.core.listing import listed
from hbounds.core.settings import short
from hbounds.core.validation import read_number

# YAML reads these words as switches before they can be taken for class names.
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def places_of(names: Sequence[str], count: int, classes: Sequence[str]) -> list[int]:
    """The class of each of `count` values. Without `names` they are in the classes' own order."""
    if not names:
        if count != len(classes):
            raise InputError(f"it has {count} rows, for {len(classes)} classes")
        return list(range(count))
    places = [place_of(name, classes) for name in names]
    if len(set(places)) < len(places):
        raise InputError(f"{listed(names)} name one class twice; keep one")
    return places


def place_of(name: str, classes: Sequence[str]) -> int:
    if name in classes:
        return classes.index(name)
    alike = [place for place, other in enumerate(classes) if spelling(other) == spelling(name)]
    if len(alike) != 1:
        raise unknown("class", name, classes)
    return alike[0]


def spelling(name: str) -> str:
    """One for all the ways to write a name: `1` and `1.0`, or `Yes` and `true`."""
    with suppress(InputError):
        return short(read_number(name))
    return _SWITCHES.get(name.lower(), name.lower())
