"""A target as a user names it, with its classes and experts by name."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.settings import short
from hbounds.core.validation import Count, Entries, Range, Several, one_of, read_number, validate
from hbounds.data.limits import Limits
from hbounds.data.remarks import Remarks, listed
from hbounds.data.spec import Column, ColumnKey, DatasetSpec
from hbounds.targets.base import Target
from hbounds.targets.catalog import stored_target
from hbounds.targets.spec import TableReader

FORMS = (
    "balanced, {weights: {CLASS: W}}, {costs: FILE}, {abstain: COST}, "
    "{defer: {expert: COLUMN, cost: COST}} or {top_k: K}"
)
Amount = Annotated[
    float, Range("is negative or out of range; use 0, or 1e-6 to 1e6", ge=1e-6, le=1e6, also=(0,))
]
Fee = Annotated[float, Range("is out of range; an error costs 1, so use 0 to 1", ge=0, le=1)]

# All that the config's schema and its README say of the `target` key.
TARGET_MEANING = (
    "`zero_one`, `balanced`, `{weights: {class: w}}`, `{costs: file}`, `{abstain: cost}`, "
    "`{defer: {expert: column, cost: cost}}` or `{top_k: k}`"
)
_NUMBERS = {"type": ["number", "string", "array"]}
TARGET_SCHEMA = {
    "anyOf": [
        {"enum": ["zero_one", "balanced"]},
        {
            "type": "object",
            "properties": {
                "weights": {"type": ["object", "array"]},
                "costs": {},
                "abstain": _NUMBERS,
                "defer": {
                    "type": "object",
                    "properties": {"expert": _NUMBERS, "cost": {}},
                    "additionalProperties": False,
                },
                "top_k": _NUMBERS,
            },
            "additionalProperties": False,
        },
    ]
}

# YAML reads these words as switches before they can be taken for class names.
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_LAYOUT = (
    "give a row for each true class, and a column for each prediction and any further action, "
    "all named"
)
_UNATTACKED = {
    "costs": "a cost matrix has no bound under an adversary; use class weights, or γ = 0",
    "abstain": "abstention has no bound under an adversary; use γ = 0",
    "defer": "deferral has no bound under an adversary; use γ = 0",
    "top_k": "the top-k error has no bound under an adversary; use γ = 0",
}


@dataclass(frozen=True)
class TargetSpec:
    """`values` are a weight, or a row of costs, for each of the `classes`.

    Without `classes` they are in the data's own order. Past the rows, `classes` names the further
    actions. For `defer` it has the experts, and `values` their costs. The fields enter stored ids.
    """

    name: str = "zero_one"
    classes: tuple[Any, ...] = ()
    values: tuple[Any, ...] = ()

    @classmethod
    def axis(cls, given: Any, folder: Path = Path()) -> dict[str, "TargetSpec"]:
        """A list of costs or of k fans out. Each is then named by its value, as `:cost=0.1`."""
        if not isinstance(given, Mapping):
            if not isinstance(given, str) or given in ("weights", *_UNATTACKED):
                raise InputError(f"write {FORMS}")
            return {"": cls(validate(Annotated[str, one_of("zero_one", "balanced")], given))}
        if len(given) != 1:
            raise InputError(f"give one key, as in {FORMS}")
        ((name, content),) = given.items()
        name = validate(Annotated[str, one_of("weights", *_UNATTACKED)], name)
        with under(name):
            if name == "top_k":
                ks = validate(Several[Count], content)
                found = {f":k={k}": cls(name, (), (k,)) if k > 1 else cls() for k in ks}
            elif name in ("abstain", "defer"):
                experts, fees = _deferrals(content) if name == "defer" else _abstentions(content)
                found = {f":cost={','.join(map(short, f))}": cls(name, experts, f) for f in fees}
            else:
                parts = _weights(content) if name == "weights" else _costs(content, folder)
                found = {"": cls(name, *parts)}
        return found if len(found) > 1 else {"": next(iter(found.values()))}

    @classmethod
    def read(cls, given: Any, folder: Path = Path()) -> "TargetSpec":
        if len(found := cls.axis(given, folder)) > 1:
            raise InputError("only a sweep takes a list of values; give one")
        return found[""]

    @property
    def experts(self) -> tuple[ColumnKey, ...]:
        return self.classes if self.name == "defer" else ()

    @property
    def actions(self) -> tuple[str, ...]:
        """Those past the labels, each of which has a score."""
        if self.name == "costs":
            rows, columns = len(self.values), len(self.values[0])
            return self.classes[rows:] or tuple(f"action {k}" for k in range(rows, columns))
        named = (f"expert {e}" if str(e).lstrip("-").isdigit() else str(e) for e in self.experts)
        return ("abstain",) if self.name == "abstain" else tuple(named)

    @property
    def picks(self) -> int:
        return self.values[0] if self.name == "top_k" else 1

    @property
    def fee(self) -> float | None:
        """What handing a row over costs; with several experts, in the mean."""
        return float(np.mean(self.values)) if self.name in ("abstain", "defer") else None

    @property
    def weighs(self) -> bool:
        """Whether a loss's weighted form differs from its plain one."""
        return self.name not in ("zero_one", "top_k")

    def obstacle(self, gamma: float) -> str:
        """Why a cell at this γ cannot run, or nothing."""
        return _UNATTACKED.get(self.name, "") if gamma else ""

    def on(self, classes: Sequence[str], p: np.ndarray, repeats: Sequence[float] = ()) -> Target:
        """For points with the label distributions p, whose class shares `balanced` evens out."""
        return stored_target(self.name, self.classes, self.values).on(classes, p, repeats)


def _abstentions(given: Any) -> tuple[tuple[ColumnKey, ...], list[tuple[float, ...]]]:
    return (), [(fee,) for fee in validate(Several[Fee], given)]


def _deferrals(given: Any) -> tuple[tuple[ColumnKey, ...], list[tuple[float, ...]]]:
    """The experts, and their costs for each value of the axis."""
    entries = validate(Entries, given)
    for stray in entries.keys() - {"expert", "cost"}:
        raise unknown("key", stray, ["expert", "cost"])
    with under("expert"):
        if "expert" not in entries:
            raise InputError("name the column of the expert's answers, or list several")
        experts = validate(Several[Column], entries["expert"])

    def fees(cost: Any) -> tuple[float, ...]:
        if isinstance(cost, Mapping):
            for stray in cost.keys() - set(experts):
                raise unknown("expert", stray, list(map(str, experts)))
            cost = [cost[expert] for expert in experts if expert in cost]
        if not isinstance(cost, list | tuple):
            return (validate(Fee, cost),) * len(experts)
        if len(cost) != len(experts):
            raise InputError(
                f"give one cost for each of {listed(experts)}; to try several settings, list "
                "such lists"
            )
        return validate(tuple[Fee, ...], cost)

    with under("cost"):
        cost = entries.get("cost", 0)
        flat = isinstance(cost, list | tuple) and all(map(np.isscalar, cost))
        listed_costs = [cost] if flat and len(experts) > 1 else cost
        return experts, list(validate(Several[Annotated[Any, AfterValidator(fees)]], listed_costs))


def _place(name: str, classes: Sequence[str]) -> int:
    if name in classes:
        return classes.index(name)
    alike = [place for place, other in enumerate(classes) if _spelling(other) == _spelling(name)]
    if len(alike) != 1:
        raise unknown("class", name, classes)
    return alike[0]


def _spelling(name: str) -> str:
    with suppress(InputError):
        return short(read_number(name))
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
            values.append(validate(Amount, weight))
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
    if not 2 <= len(true) <= len(predicted):
        raise InputError(
            f"it has the rows {listed(true)} and the columns {listed(predicted)}; {_LAYOUT}"
        )
    with under("its columns are not its rows' classes"):
        columns = [_place(name, predicted) for name in true]
    if len(set(columns)) < len(true):
        raise InputError(f"the rows {listed(true)} name one class twice; {_LAYOUT}")
    named, costs = not isinstance(frame.index, pd.RangeIndex), []
    rows = sorted(range(len(true)), key=true.__getitem__) if named else range(len(true))
    columns = [columns[y] for y in rows] + [k for k in range(len(predicted)) if k not in columns]
    names = [true[y] for y in rows] + [predicted[k] for k in columns[len(true) :]]
    if {*map(_spelling, names[len(true) :])} & {*map(_spelling, true)}:
        raise InputError(f"the columns {listed(predicted)} name one class twice; {_LAYOUT}")
    for y in rows:
        for k, name in zip(columns, names, strict=True):
            with under(f"row {true[y]!r}, column {name!r}"):
                costs.append(validate(Amount, frame.iat[y, k]))
    return tuple(names) * named, tuple(map(tuple, np.reshape(costs, (len(true), -1)).tolist()))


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


def table_reader(folder: Path = Path()) -> TableReader:
    """For a target whose value is a file, named from this `folder`."""
    return lambda name: _cost_file(folder / Path(name).expanduser())
