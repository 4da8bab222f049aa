"""Abstention (Chow, 1970): a model may decline to predict, at a fixed cost."""

import numpy as np

from hbounds.core.settings import short
from hbounds.core.validation import Several
from hbounds.targets.base import Target
from hbounds.targets.spec import Fee, Labels, TableReader, TargetSpec


class AbstainSpec(TargetSpec):
    """`values` is the cost of abstaining. An error costs 1."""

    name = "abstain"
    form = "COST"
    value_type = Several[Fee]

    @classmethod
    def read(cls, value: tuple[float, ...], read_table: TableReader) -> dict[str, TargetSpec]:
        return {f"cost={short(fee)}": cls(values=(fee,)) for fee in value}

    @property
    def actions(self) -> tuple[str, ...]:
        return ("abstain",)

    @property
    def fee(self) -> float:
        return float(self.values[0])

    def build(self, labels: Labels) -> Target:
        classes = len(labels.classes)
        costs = np.column_stack([1 - np.eye(classes), np.full(classes, self.fee)])
        return Target.of_costs(self.name, costs, self.actions)
