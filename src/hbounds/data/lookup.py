"""Finding the columns that a config names, and the label column where it names none."""

import re
from collections.abc import Iterable, Sequence

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.listing import listed
from hbounds.data.spec import ColumnKey

_IS_LABEL = re.compile(r"labels?|fine_labels?|targets?")
_MENTIONS_LABEL = re.compile(r"(.*[\W_])?labels?([\W_].*)?|targets?([\W_]names?)?")
_PERHAPS_LABEL = ("class", "y")  # as likely a ticket's class, or a coordinate


def find_columns(key: str, wanted: Iterable[ColumnKey], names: Sequence[str]) -> list[str]:
    """The names of the columns that the config's `key` gives by name or by index."""
    with under(key):
        return [_find_column(column, names) for column in wanted]


def _find_column(column: ColumnKey, names: Sequence[str]) -> str:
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


def likely_label(names: Sequence[str], class_columns: Sequence[str], origin: str) -> str:
    """The label column of a file whose config names none.

    It is the column that the file's metadata (`class_columns`) or its name marks as the label, and
    otherwise the last. A doubt is refused: taking the wrong one would leave the true label among
    the features.
    """
    last = names[-1]
    last_may_be_label = last.lower() in _PERHAPS_LABEL
    candidates = [
        name for name in names if name in class_columns or _MENTIONS_LABEL.fullmatch(name.lower())
    ]
    if len(candidates) == 1 and not last_may_be_label:
        (only,) = candidates
        if only in class_columns or _IS_LABEL.fullmatch(only.lower()):
            return only
    if not candidates and not last_may_be_label:
        y_is_coordinate = any(name.lower() == "x" for name in names)
        doubtful_names = ("class",) if y_is_coordinate else _PERHAPS_LABEL
        candidates = [name for name in names if name.lower() in doubtful_names]

    rivals = [name for name in candidates if name != last]
    if rivals:
        raise InputError(
            f"{origin}: the label may be any of {listed([*rivals, last])}; "
            "name it as `label`, and `drop` any other column that gives it away"
        )
    return last
