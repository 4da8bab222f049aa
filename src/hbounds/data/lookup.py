"""Finding the columns that a config names, and the label where it names none."""

import re
from collections.abc import Iterable, Sequence

from hbounds.core.errors import InputError, under, unknown
from hbounds.data.remarks import listed
from hbounds.data.spec import ColumnKey

_LABEL = re.compile(r"labels?|fine_labels?|targets?")
_ABOUT_LABEL = re.compile(r"(.*[\W_])?labels?([\W_].*)?|targets?([\W_]names?)?")
_PERHAPS_LABEL = ("class", "y")  # as likely a ticket's class, or a coordinate


def find(key: str, wanted: Iterable[ColumnKey], names: Sequence[str]) -> list[str]:
    """The names of the columns that config `key` gives by name or by index."""
    with under(key):
        return [_find(column, names) for column in wanted]


def _find(column: ColumnKey, names: Sequence[str]) -> str:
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


def likely_label(names: Sequence[str], declared: Sequence[str], origin: str) -> str:
    """The column that the file `declared` or named as the label, or else the last."""
    lower = {name: name.lower() for name in names}
    marked = [name for name in names if name in declared or _ABOUT_LABEL.fullmatch(lower[name])]
    if len(marked) == 1 and (marked[0] in declared or _LABEL.fullmatch(lower[marked[0]])):
        if lower[names[-1]] not in _PERHAPS_LABEL:
            return marked[0]
        marked.append(names[-1])
    if not marked and lower[names[-1]] not in _PERHAPS_LABEL:
        perhaps = _PERHAPS_LABEL[:1] if "x" in lower.values() else _PERHAPS_LABEL
        marked = [name for name in names if lower[name] in perhaps]
    if set(marked) <= {names[-1]}:
        return names[-1]
    raise InputError(
        f"{origin}: the label may be any of {listed(dict.fromkeys([*marked, names[-1]]))}; "
        "name it as `label`, and `drop` any other column that gives it away"
    )
