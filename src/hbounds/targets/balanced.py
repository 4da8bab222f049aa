"""The balanced error: the mean of the classes' errors, however rare a class is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hbounds.targets.base import Target, balancing_weights, like, times_counted
from hbounds.targets.spec import Labels, TargetSpec


@dataclass(frozen=True, eq=False)
class Balanced(Target):
    """Class weights that come from the class shares of the points on which it is judged."""

    has_every_class: bool = True  # among those points, or in one of their folds

    balances_classes = True

    def at_shares(self, shares: Sequence[float]) -> Self:
        """Points that lack a class cannot be weighed to other shares, and so keep their own."""
        if not (shares and self.has_every_class):
            return self
        # Even at equal weights it must not pass for the 0/1 loss, whose surrogate has the mass p.
        costs = 1 - np.eye(len(shares)) if self.costs is None else self.costs
        return replace(self, costs=costs, surrogate_shares=tuple(shares))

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
        target = Balanced.of_weights(self.name, balancing_weights(labels.p, labels.repeats))
        counts = times_counted(labels.p, labels.repeats)
        return replace(target, has_every_class=bool(counts.all()))
