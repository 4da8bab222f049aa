"""The balanced error: the mean of the classes' errors, however rare a class is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hbounds.targets.base import Target, balancing_weights, like
from hbounds.targets.spec import Labels, TargetSpec


class Balanced(Target):
    """Class weights that even out the class shares of one sample."""

    balances_classes = True

    def at_shares(self, shares: Sequence[float]) -> Self:
        return replace(self, surrogate_shares=tuple(shares))

    def mass(self, p: Any, weighted: bool) -> Any:
        """Under the shares π, label y of a sample with the shares π' counts π_y/π'_y times.

        Its gain is p_y/(c·π'_y), so that is c·π_y times the gain.
        """
        if weighted or not self.surrogate_shares:
            return super().mass(p, weighted)
        shares = np.array(self.surrogate_shares)
        return self.gain(p) * like(p, len(shares) * shares)


class BalancedSpec(TargetSpec):
    name = "balanced"
    quantity = "balanced error"
    is_rate = True
    ignores_class_shares = True
    allows_adversary = True

    def build(self, labels: Labels) -> Target:
        return Balanced.of_weights(self.name, balancing_weights(labels.p, labels.repeats))
