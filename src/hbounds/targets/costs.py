"""A cost matrix, with a row for each true class and a column for each action.

The first columns predict the classes. Any others are further actions, such as asking for a test.
"""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from hbounds.core.errors import InputError, under
from hbounds.core.listing import listed
from hbounds.core.validation import validate
from hbounds.targets.base import Target
from hbounds.targets.class_names import place_of, places_of, spelling
from hbounds.targets.spec import Cost, Labels, TableReader, TargetSpec

_LAYOUT = (
    "give a row for each true class, and a column for each prediction and any further action, "
    "all named"
)


class CostsSpec(TargetSpec):
    """`values` are the rows, and `classes` names the columns, of which the rows are the first.

    Without names, rows and columns are in the order of the data's classes.
    """

    name = "costs"
    form = "FILE"

    @classmethod
    def read(cls, value: Any, read_table: TableReader) -> dict[str, TargetSpec]:
        """Named rows are sorted, so that their order in a file does not change a model's id."""
        import pandas as pd

        frame = _as_frame(value, read_table)
        row_names = [str(name).strip() for name in frame.index]
        column_names = [str(name).strip() for name in frame.columns]
        is_named = not isinstance(frame.index, pd.RangeIndex)

        rows = list(range(len(row_names)))
        if is_named:
            rows.sort(key=row_names.__getitem__)
        column_of_row = _columns_of_classes(row_names, column_names)
        further = [k for k in range(len(column_names)) if k not in column_of_row]
        columns = [column_of_row[y] for y in rows] + further
        names = [row_names[y] for y in rows] + [column_names[k] for k in further]

        costs = tuple(
            tuple(
                validate(Cost, frame.iat[y, k], f"row {row_names[y]!r}, column {name!r}")
                for k, name in zip(columns, names, strict=True)
            )
            for y in rows
        )
        return {"": cls(tuple(names) if is_named else (), costs)}

    @property
    def actions(self) -> tuple[str, ...]:
        rows = len(self.values)
        columns = len(self.values[0])
        return self.classes[rows:] or tuple(f"action {k}" for k in range(rows, columns))

    def obstacle(self, gamma: float) -> str:
        if not gamma:
            return ""
        return "a cost matrix has no bound under an adversary; use class weights, or γ = 0"

    def build(self, labels: Labels) -> Target:
        costs = np.array(self.values)
        rows, columns = costs.shape
        places = places_of(self.classes[:rows], rows, labels.classes)
        missing = [name for place, name in enumerate(labels.classes) if place not in places]
        if missing:
            raise InputError(f"it lacks the class {listed(map(repr, missing))}; {_LAYOUT}")
        row_order = np.argsort(places)
        column_order = [*row_order, *range(rows, columns)]
        return Target.of_costs(self.name, costs[row_order][:, column_order], self.actions)


def _as_frame(given: Any, read_table: TableReader) -> Any:
    """From a file, a data frame, a mapping of rows, or a list or an array of rows."""
    import pandas as pd

    if isinstance(given, str | os.PathLike):
        return read_table(given)
    rows = given.tolist() if hasattr(given, "tolist") else given
    try:
        return pd.DataFrame(rows).T if isinstance(rows, Mapping) else pd.DataFrame(rows)
    except (ValueError, TypeError):
        raise InputError(f"it is not a table; {_LAYOUT}") from None


def _columns_of_classes(rows: list[str], columns: list[str]) -> list[int]:
    """For each row, the column that predicts its class."""
    if not 2 <= len(rows) <= len(columns):
        raise InputError(
            f"it has the rows {listed(rows)} and the columns {listed(columns)}; {_LAYOUT}"
        )
    with under("its columns are not its rows' classes"):
        found = [place_of(name, columns) for name in rows]
    if len(set(found)) < len(rows):
        raise InputError(f"the rows {listed(rows)} name one class twice; {_LAYOUT}")
    further = {spelling(name) for k, name in enumerate(columns) if k not in found}
    if further & set(map(spelling, rows)):
        raise InputError(f"the columns {listed(columns)} name one class twice; {_LAYOUT}")
    return found
