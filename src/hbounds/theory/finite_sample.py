"""A bound on the population's surrogate risk from the training risk, by covering the set.

Let the hypothesis set have k bounded parameters, and let the loss lie in [0, U]. Some
(1 + 2/η)^k members cover the set to within a share η of each norm bound, which changes a loss by
at most η·L·S, where L is the loss's Lipschitz constant and S says how far the scores can move.
Apply Hoeffding's inequality to each member of the cover. Then, with probability at least 1 − δ
over m independent rows, every member of the set has

    population risk ≤ training risk + min over η of  2ηLS + U √((k log(1 + 2/η) + log(1/δ)) / 2m).

docs/proofs.md has the details.
"""

import math
from dataclasses import dataclass

import numpy as np

from hbounds.losses.base import Loss

# The values of η that are tried. Each gives a sound bound, and 20 to a factor of ten lose little.
_RADII = np.geomspace(1e-15, 1, 300)


@dataclass(frozen=True)
class Covering:
    """What the bound needs to know of one model. Records store it under these names.

    Attributes:
        risk: an upper end of the model's training risk.
        rows: m, the number of independent training rows.
        parameters: k.
        most: U, the loss's largest value.
        swing: L·S, the loss's Lipschitz constant in the parameters, relative to their bounds.
    """

    risk: float
    rows: float
    parameters: int
    most: float
    swing: float

    def population_risk(self, delta: float) -> float:
        """An upper end of the population's risk, with probability at least 1 − δ."""
        covering_error = 2 * self.swing * _RADII
        sampling_error = self.most * np.sqrt(self._complexity(delta) / (2 * self.rows))
        return self.risk + float((covering_error + sampling_error).min())

    def rows_for(self, risk: float, delta: float) -> float:
        """The least m at which `population_risk` would be below `risk`, or ∞ if there is none."""
        allowed_error = risk - self.risk - 2 * self.swing * _RADII
        possible = allowed_error > 0
        complexity = self._complexity(delta)[possible]
        rows = self.most**2 * complexity / (2 * allowed_error[possible] ** 2)
        return float(np.floor(rows.min(initial=math.inf)) + 1)

    def least_mean(self, found: float, rows: float, delta: float) -> float:
        """Hoeffding's lower end for a mean of values in [0, U], from the mean `found` on `rows`."""
        sampling_error = self.most * math.sqrt(-math.log(delta) / (2 * rows))
        return max(0.0, found - sampling_error)

    def _complexity(self, delta: float) -> np.ndarray:
        """k log(1 + 2/η) + log(1/δ), for each η."""
        return self.parameters * np.log1p(2 / _RADII) - math.log(delta)


def ramp_constants(loss: Loss, classes: int) -> tuple[float, float]:
    """U and L of a ρ-margin loss: its largest value, and its Lipschitz constant in the sup norm."""
    assert loss.ramp
    rho: float = loss.auxiliary.scale  # type: ignore[attr-defined]
    terms = 1 if loss.margin_based else classes - 1
    # A constrained loss's term is one score, and any other's is a difference of two.
    scores_per_term = 1 if loss.zero_sum else 2
    return terms, terms * scores_per_term / rho


def independent_rows(groups: np.ndarray | None, rows: int) -> float:
    """m = (Σ n_g)² / Σ n_g², for rows that are drawn in independent groups of the sizes n_g."""
    if groups is None:
        return float(rows)
    _, sizes = np.unique(groups, return_counts=True)
    return float(rows**2 / (sizes**2).sum())
