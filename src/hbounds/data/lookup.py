"""Finding the columns that a config names."""

from collections.abc import Iterable, Sequence

from hbounds.data.entry import Column
from hbounds.errors import InputError, under, unknown


def find(key: str, wanted: Iterable[Column], names: Sequence[str]) -> list[str]:
    """The names of the columns that config `key` gives by name or by index."""
    with under(key):
        return [_find(column, names) for column in wanted]


def _find(column: Column, names: Sequence[str]) -> str:
    if isinstance(column, int):
        if not -len(names) <= column < len(names):
            raise InputError(
                f"there is no column {column}; count from 0 to {len(names) - 1}, "
                "or put a name in quotes"
            )
        return names[column]
    if column in names:
        return column
    if all(name.isdigit() for name in names):
        raise InputError(
            f"unknown column {column!r}: the columns have no names; "
            f"give an index from 0 to {len(names) - 1}"
        )
    raise unknown("column", column, names)
