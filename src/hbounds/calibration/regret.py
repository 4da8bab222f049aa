"""The surrogate regret of given scores, measured as finely as float64 allows.

The regret is the scores' conditional risk less C*. Where the loss gives C* as a narrow interval,
its lower end is used, so the regret is not too low, and the point is *certified*. Elsewhere the
least risk that was found stands for C*, and better scores would raise the regret.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.calibration.curve import Point
from hbounds.core.errors import InputError
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.numerical import into_box
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.theory.minimal_risk import beaten_minimum, weighted_minimum

_HUGE = 1e100  # stands for an infinite doubt, which JSON cannot hold


@dataclass(frozen=True)
class RegretOptions:
    """The first three are in units of the loss's scale."""

    # A regret up to this counts as zero. It is a few thousand roundings of a risk of size 1.
    zero: float = 1e-12
    # An interval for C* up to this wide counts as knowing it. It was found by trial.
    certified_width: float = 1e-7
    # A fall of the risk by this much is more than rounding: ten times `zero`.
    least_fall: float = 1e-11
    # From about this many times the loss's scale on, `zero` grows in proportion to the risk.
    large_risk: float = 100.0
    # To look for a minimum at infinity, so many of the widest gaps between scores are stretched,
    stretched_gaps: int = 3
    # by these multiples. The last is past where exp(−x) underflows.
    stretches: tuple[float, ...] = (1, 10, 1000)


_OPTIONS = RegretOptions()


@dataclass(frozen=True)
class RegretOracle:
    """Measures the regrets of points, for one loss, box and target.

    Attributes:
        classes: the number of scores, which includes the target's further actions.
        loss_scale: the unit of every tolerance, so that scaling a loss down does not make it look
            inconsistent. It is at most 1.
        weighted: whether the loss weighs the labels by the target's gains.
    """

    loss: Loss
    classes: int
    box: float
    loss_scale: float
    target: Target = ZERO_ONE
    weighted: bool = False

    @classmethod
    def of(
        cls, loss: Loss, classes: int, box: float, target: Target = ZERO_ONE, weighted: bool = False
    ) -> "RegretOracle":
        """It refuses a loss whose regrets cannot be measured."""
        return cls(loss, classes, box, _loss_scale(loss, classes, box), target, weighted)

    @property
    def zero_regret(self) -> float:
        """The largest regret that counts as zero, where the risk is small."""
        return _OPTIONS.zero * self.loss_scale

    def mass(self, p: Array) -> Array:
        """What the surrogate weighs each score's label by, [..., outcomes] -> [..., c]."""
        return self.target.mass(p, self.weighted)

    def points(self, t: Array, p: Array, scores: Array, best_scores: Array) -> list[Point]:
        """A point for each row, with the surrogate regret of its `scores`.

        `t` [n] is taken as given, and `best_scores` [n, c] are the least risky that are known.
        """
        mass = self.mass(p)
        risk = self._risk(scores, mass)
        with torch.no_grad():
            lo, hi = weighted_minimum(self.loss, torch.from_numpy(mass), self.box).numpy()
        hi = np.fmin(hi, np.fmin(self._risk(best_scores, mass), risk))

        allowed_width = _OPTIONS.certified_width * (self.loss_scale + np.abs(hi))
        beaten = hi < lo - allowed_width
        if beaten.any():
            row = beaten.argmax()
            raise beaten_minimum("the minimal risk", p[row], lo[row], hi[row])
        certified = (hi - lo <= allowed_width) & (self.loss.minimum_source != "numerical")
        minimum = np.where(certified, np.minimum(lo, hi), hi)

        rounding = _OPTIONS.zero * (self.loss_scale + np.abs(risk) / _OPTIONS.large_risk)
        regret = np.where(risk - hi <= rounding, 0.0, risk - minimum)

        # Where the risk goes on falling, C* may be anywhere down to its lower end.
        still_falls = np.zeros(len(p), dtype=bool)
        uncertified = ~certified
        if uncertified.any():
            stretched = self._least_stretched_risk(best_scores[uncertified], mass[uncertified])
            least_fall = _OPTIONS.least_fall * self.loss_scale
            still_falls[uncertified] = stretched < hi[uncertified] - least_fall
        doubt = np.where(still_falls, np.minimum(hi - lo, _HUGE), 0.0)

        return [
            Point(
                target_regret=float(t[row]),
                surrogate_regret=float(regret[row]),
                p=tuple(p[row].tolist()),
                scores=tuple(scores[row].tolist()),
                certified=bool(certified[row]),
                best_scores=tuple(best_scores[row].tolist()),
                doubt=float(doubt[row]),
            )
            for row in range(len(p))
        ]

    @torch.no_grad()
    def _risk(self, scores: Array, mass: Array) -> Array:
        return self.loss.conditional_risk(torch.from_numpy(scores), torch.from_numpy(mass)).numpy()

    def _least_stretched_risk(self, scores: Array, mass: Array) -> Array:
        """The least risk when all gaps between the scores are stretched, or one wide gap, [n]."""
        ascending = np.sort(scores)
        widest_gaps = np.diff(ascending).argsort()[:, -_OPTIONS.stretched_gaps :]
        below_gaps = np.take_along_axis(ascending, widest_gaps, axis=1)
        spread = np.ptp(scores, axis=1, keepdims=True)
        directions = [scores]
        directions += [np.where(scores > below[:, None], spread, 0.0) for below in below_gaps.T]

        least = np.full(len(scores), np.inf)
        box = torch.tensor(self.box, dtype=torch.float64)
        for direction in directions:
            for stretch in _OPTIONS.stretches:
                stretched = torch.from_numpy(scores + stretch * direction)
                feasible = into_box(stretched, box, self.loss.zero_sum).numpy()
                least = np.fmin(least, self._risk(feasible, mass))
        return least


def _loss_scale(loss: Loss, classes: int, box: float) -> float:
    """How much the loss changes as the true label's lead goes from 0 to 1, if that is under 1."""
    leads = [0.0, min(1.0, box), 1e3, 1e6]
    scores = torch.zeros(len(leads), classes, dtype=torch.float64)
    scores[:, 0] = torch.tensor(leads)
    with torch.no_grad():
        values = loss(scores, torch.zeros(len(leads), dtype=torch.long))
    if values.dtype != torch.float64:
        raise InputError(
            f"the loss turns float64 scores into {values.dtype}, whose rounding could pass "
            "for a counterexample; remove the cast, such as .float()"
        )
    tied, ahead, far_ahead, farther_ahead = values.tolist()
    if math.isinf(box) and farther_ahead < min(0, 2 * far_ahead):
        raise InputError(
            "the loss falls without end as the right score grows, so no regret is finite; "
            "bound the loss below, or give --box"
        )
    change = abs(tied - ahead)
    return change if 0 < change < 1 else 1.0
