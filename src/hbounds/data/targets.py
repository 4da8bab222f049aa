"""A target as a user names it: `balanced`, class weights or a matrix of costs, by class name."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.data.entry import DatasetSpec
from hbounds.data.limits import Limits
from hbounds.data.remarks import Remarks, listed
from hbounds.errors import InputError, under, unknown
from hbounds.settings import checked, number, one_of, short
from hbounds.theory.target import Target

_amount = checked(
    lambda x: x == 0 or 1e-6 <= x <= 1e6, "is negative or out of range; use 0, or 1e-6 to 1e6"
)
# YAML reads these words as switches before they can be taken for class names.
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_LAYOUT = "give a row for each true class and a column for each prediction, both named by class"


@dataclass(frozen=True)
class TargetSpec:
    """`values` are a weight, or a row of costs, for each of the `classes`.

    Without `classes` they are in the data's own order.
    """

    name: str = "zero_one"
    classes: tuple[str, ...] = ()
    values: tuple[Any, ...] = ()

    @classmethod
    def read(cls, given: Any, folder: Path = Path()) -> "TargetSpec":
        if not isinstance(given, Mapping):
            if not isinstance(given, str) or given in ("weights", "costs"):
                raise InputError(
                    "write balanced, {weights: {a class: its weight}} or {costs: a file}"
                )
            return cls(one_of("zero_one", "balanced")(given))
        if len(given) != 1:
            raise InputError("give one of `weights` and `costs`, as in {weights: {fraud: 20}}")
        ((name, content),) = given.items()
        with under(name := one_of("weights", "costs")(name)):
            classes, values = _weights(content) if name == "weights" else _costs(content, folder)
        return cls(name, classes, values)

    def obstacle(self, gamma: float) -> str:
        """Why a cell at this γ cannot run, or nothing."""
        if gamma and self.name == "costs":
            return "a cost matrix has no bound under an adversary; use class weights, or γ = 0"
        return ""

    def on(self, classes: Sequence[str], p: np.ndarray, repeats: Sequence[float] = ()) -> Target:
        """For points with the label distributions p, whose class shares `balanced` evens out."""
        if not self.values:
            return Target.balanced(p, repeats) if self.name == "balanced" else Target()
        with under(f"target: {self.name}"):
            places = self._places(classes)
            if self.name == "weights":
                weights = np.ones(len(classes))
                weights[places] = self.values
                target = Target.of_weights(self.name, weights)
            else:
                order = np.argsort(places)
                target = Target.of_costs(self.name, np.array(self.values)[order][:, order])
            if not target.gain(np.eye(len(classes))).any():
                raise InputError("every prediction costs the same; make some errors cost more")
        return target

    def _places(self, classes: Sequence[str]) -> list[int]:
        if not self.classes and len(self.values) != len(classes):
            raise InputError(f"it has {len(self.values)} rows, for {len(classes)} classes")
        places = [_place(name, classes) for name in self.classes or classes]
        if len(set(places)) < len(places):
            raise InputError(f"{listed(self.classes)} name one class twice; keep one")
        missing = [name for place, name in enumerate(classes) if place not in places]
        if missing and self.name == "costs":
            raise InputError(f"it lacks the class {listed(map(repr, missing))}; {_LAYOUT}")
        return places


def _place(name: str, classes: Sequence[str]) -> int:
    if name in classes:
        return classes.index(name)
    alike = [place for place, other in enumerate(classes) if _spelling(other) == _spelling(name)]
    if len(alike) != 1:
        raise unknown("class", name, classes)
    return alike[0]


def _spelling(name: str) -> str:
    with suppress(InputError):
        return short(number(name))
    return _SWITCHES.get(name.lower(), name.lower())


def _weights(given: Any) -> tuple[tuple[str, ...], tuple[float, ...]]:
    named = hasattr(given, "items")
    given = given.tolist() if not named and hasattr(given, "tolist") else given
    if not (named or isinstance(given, list | tuple)) or not len(given):
        raise InputError("name a class with its weight, as in {fraud: 20}; the others weigh 1")
    pairs = sorted(given.items(), key=str) if named else list(enumerate(given))
    values = []
    for name, weight in pairs:
        with under(str(name)):
            values.append(_amount(weight))
    return tuple(str(name) for name, _ in pairs) * named, tuple(values)


def _costs(given: Any, folder: Path) -> tuple[tuple[str, ...], tuple[tuple[float, ...], ...]]:
    """From a file, a data frame, a mapping of rows, or rows in the classes' order."""
    import pandas as pd

    if isinstance(given, str | os.PathLike):
        frame = _cost_file(folder / Path(given).expanduser())
    else:
        rows = given.tolist() if hasattr(given, "tolist") else given
        try:
            frame = pd.DataFrame(rows).T if isinstance(rows, Mapping) else pd.DataFrame(rows)
        except (ValueError, TypeError):
            raise InputError(f"it is not a table; {_LAYOUT}") from None
    true, predicted = ([str(name).strip() for name in axis] for axis in frame.axes)
    if len(true) != len(predicted) or len(true) < 2:
        raise InputError(
            f"it has the rows {listed(true)} and the columns {listed(predicted)}; {_LAYOUT}"
        )
    with under("its columns are not its rows' classes"):
        columns = [_place(name, predicted) for name in true]
    if len(set(columns)) < len(true):
        raise InputError(f"the rows {listed(true)} name one class twice; {_LAYOUT}")
    order, costs = sorted(range(len(true)), key=true.__getitem__), []
    named = not isinstance(frame.index, pd.RangeIndex)
    for y in order if named else range(len(true)):
        for k in order if named else range(len(true)):
            with under(f"row {true[y]!r}, column {true[k]!r}"):
                costs.append(_amount(frame.iat[y, columns[k]]))
    square = np.reshape(costs, (len(true), -1)).tolist()
    return tuple(sorted(true)) * named, tuple(map(tuple, square))


def _cost_file(path: Path) -> Any:
    from hbounds.data.readers.detection import read_file
    from hbounds.data.readers.table import decimal_mark
    from hbounds.data.values import as_numbers, as_text

    if not path.is_file():
        raise InputError(f"{path} is not a file; name one, relative to the config file")
    table = read_file(str(path), DatasetSpec(header=True), Limits(), Remarks())[0]
    frame, decimal = table.frame, decimal_mark(table, list(table.columns[1:]))
    cells = frame.iloc[:, 1:].astype(object).set_axis(frame.iloc[:, 0].astype(str))
    for name in cells:
        numbers, _ = as_numbers(as_text(frame[name]), decimal)
        cells[name] = cells[name].where(np.isnan(numbers), numbers)
    return cells
