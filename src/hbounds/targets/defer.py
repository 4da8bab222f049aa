"""Deferral (Mozannar and Sontag, 2020): a model may hand a row to one of some experts.

Deferring to an expert costs 1 if the expert is wrong, and the expert's fee if they are right.

With several experts, `cost` is one number for all, a list with one for each, or {expert: cost}. An
axis of costs is then a list of lists. A user's loss gets only true labels, so it learns of an
expert only with `weighted: true`, which also calls it with each action as a label.
"""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import WithJsonSchema

from hbounds.core.errors import InputError, under, unknown
from hbounds.core.listing import listed
from hbounds.core.settings import refuse_unknown_keys, short
from hbounds.core.validation import Entries, Several, Text, validate
from hbounds.targets.base import Target
from hbounds.targets.spec import Fee, Labels, TableReader, TargetSpec

Expert = str | int  # a column's name, or its index from 0

_SCHEMA = {
    "type": "object",
    "properties": {"expert": {"type": ["number", "string", "array"]}, "cost": {}},
    "additionalProperties": False,
}


class DeferSpec(TargetSpec):
    """`classes` has the experts' columns, and `values` their fees."""

    name = "defer"
    form = "{expert: COLUMN, cost: COST}"
    value_type = Annotated[Entries, WithJsonSchema(_SCHEMA)]

    @classmethod
    def read(cls, value: dict[str, Any], read_table: TableReader) -> dict[str, TargetSpec]:
        refuse_unknown_keys(value, ["expert", "cost"], place="")
        with under("expert"):
            experts = _experts(value.get("expert"))
        with under("cost"):
            axis = [_fees(cost, experts) for cost in _listed_costs(value.get("cost", 0), experts)]
        return {f"cost={','.join(map(short, fees))}": cls(experts, fees) for fees in axis}

    @classmethod
    def without_data(cls, value: Any) -> Any:
        """There is no column to name."""
        return {"expert": "expert", **value} if isinstance(value, Mapping) else value

    @property
    def experts(self) -> tuple[Expert, ...]:
        return self.classes

    @property
    def actions(self) -> tuple[str, ...]:
        """An expert's column by number must not be taken for a class."""
        names = map(str, self.experts)
        return tuple(f"expert {name}" if name.lstrip("-").isdigit() else name for name in names)

    @property
    def fee(self) -> float:
        """With several experts, their mean."""
        return float(np.mean(self.values))

    def build(self, labels: Labels) -> Target:
        """Deferring costs 1 on any label, of which a right expert gives back all but the fee."""
        classes = len(labels.classes)
        experts = len(self.experts)
        on_labels = 1 - np.eye(classes, classes + experts)
        refunds = np.diag(np.subtract(self.values, 1))
        on_right_experts = np.hstack([np.zeros((experts, classes)), refunds])
        return Target(self.name, np.vstack([on_labels, on_right_experts]), self.actions, experts)


def _experts(given: Any) -> tuple[Expert, ...]:
    if given is None:
        raise InputError("name the column of the expert's answers, or list several")
    columns = given if isinstance(given, list | tuple) else [given]
    names = [one if type(one) is int else validate(Text, one) for one in columns]
    return validate(Several[Any], names)


def _listed_costs(cost: Any, experts: tuple[Expert, ...]) -> list[Any]:
    """The points of the axis. With several experts, a list of numbers is one fee for each."""
    if not isinstance(cost, list | tuple):
        return [cost]
    if len(experts) > 1 and all(map(np.isscalar, cost)):
        return [cost]
    if not cost:
        raise InputError("the list is empty; give a value, or remove the key")
    return list(cost)


def _fees(cost: Any, experts: tuple[Expert, ...]) -> tuple[float, ...]:
    """A fee for each expert: from one for all, from a list, or from a mapping by expert."""
    if isinstance(cost, Mapping):
        for name in cost:
            if name not in experts:
                raise unknown("expert", name, map(str, experts))
        cost = [cost[expert] for expert in experts if expert in cost]
    if not isinstance(cost, list | tuple):
        return (validate(Fee, cost),) * len(experts)
    if len(cost) != len(experts):
        raise InputError(
            f"give one cost for each of {listed(experts)}; to try several settings, list such lists"
        )
    return tuple(validate(Fee, fee) for fee in cost)
