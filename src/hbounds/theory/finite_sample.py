"""A bound on the population's surrogate risk from the training risk, by covering the set."""

import math
from dataclasses import dataclass

import numpy as np

from hbounds.losses.base import Loss

_SHARES = np.geomspace(1e-15, 1, 300)  # η, by which a cover may miss each norm bound


@dataclass(frozen=True)
class Covering:
    """A model's certified training `risk` on so many independent `rows`, with what sizes its set.

    The loss lies in [0, `most`]. Moving each of the set's groups of `parameters` by a share η of
    its bound moves it by at most η times the `swing`.
    """

    risk: float
    rows: float
    parameters: int
    most: float
    swing: float

    def population_risk(self, delta: float) -> float:
        """For all members at once, with probability at least 1 − δ."""
        count = self.parameters * np.log1p(2 / _SHARES) - math.log(delta)
        added = 2 * self.swing * _SHARES + self.most * np.sqrt(count / (2 * self.rows))
        return self.risk + float(added.min())

    def rows_for(self, risk: float, delta: float) -> float:
        """From how many rows on the same training risk would put the population's below this."""
        count = self.parameters * np.log1p(2 / _SHARES) - math.log(delta)
        room = risk - self.risk - 2 * self.swing * _SHARES
        needed = self.most**2 * count[room > 0] / (2 * room[room > 0] ** 2)
        return float(np.floor(needed.min(initial=math.inf)) + 1)

    def least_mean(self, found: float, rows: float, delta: float) -> float:
        """Hoeffding's lower end for a mean of values in the loss's range."""
        return max(0.0, found - self.most * math.sqrt(-math.log(delta) / (2 * rows)))


def ramp_constants(loss: Loss, classes: int) -> tuple[float, float]:
    """A ρ-margin loss's largest value, and its Lipschitz constant in the scores' sup norm."""
    assert loss.ramp
    rho: float = loss.auxiliary.scale  # type: ignore[attr-defined]
    terms = 1 if loss.margin_based else classes - 1
    return terms, terms * (1 if loss.zero_sum else 2) / rho


def independent_rows(groups: np.ndarray | None, rows: int) -> float:
    """As Hoeffding's inequality counts them, where a group is one draw of its own size."""
    sizes = np.ones(rows) if groups is None else np.unique(groups, return_counts=True)[1]
    return float(rows**2 / (sizes**2).sum())
