"""The balanced error: the mean of the classes' errors, however rare a class is."""

from typing import Any

from hbounds.core.errors import InputError
from hbounds.targets.base import Target, balancing_weights
from hbounds.targets.spec import Labels, TargetSpec


class Balanced(Target):
    """Class weights that even out the class shares of one sample."""

    balances_classes = True


class BalancedSpec(TargetSpec):
    name = "balanced"
    quantity = "balanced error"
    is_rate = True
    allows_adversary = True

    @classmethod
    def without_data(cls, value: Any) -> Any:
        raise InputError(
            "balanced depends on a dataset's class shares; give the weights 1/(c·share), "
            "as in '{weights: [0.5, 2, 5]}'"
        )

    def build(self, labels: Labels) -> Target:
        return Balanced.of_weights(self.name, balancing_weights(labels.p, labels.repeats))
