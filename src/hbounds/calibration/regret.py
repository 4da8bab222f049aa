"""The surrogate regret of given scores, measured as finely as float64 allows."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.calibration.curve import Point
from hbounds.calibration.trials import Trials
from hbounds.core.errors import InputError
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.numerical import best_scores, into_box
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.theory.minimal_risk import weighted_minimum

_ZERO = 1e-12  # of a unit: a regret that rounding can explain
_NARROW = 1e-7  # of a unit: the widest interval that counts as knowing C*
_MOVING = 1e-11  # of a unit: the least fall in a risk that shows its minimum to lie farther out


@dataclass(frozen=True)
class RegretOracle:
    """`unit` is the size of the loss, so that scaling a loss down does not make it inconsistent.

    `classes` counts the scores, and p is as the `target` takes it.
    """

    loss: Loss
    classes: int
    box: float
    unit: float
    target: Target = ZERO_ONE
    weighted: bool = False

    @classmethod
    def of(cls, loss: Loss, classes: int, box: float) -> "RegretOracle":
        scores = torch.zeros(4, classes, dtype=torch.float64)
        scores[:, 0] = torch.tensor([0, min(1, box), 1e3, 1e6])
        with torch.no_grad():
            values = loss(scores, torch.zeros(4, dtype=torch.long))
        if values.dtype != torch.float64:
            raise InputError(
                f"the loss turns float64 scores into {values.dtype}, whose rounding could pass "
                "for a counterexample; remove the cast, such as .float()"
            )
        tied, ahead, far, farther = values.tolist()
        if math.isinf(box) and farther < min(0, 2 * far):
            raise InputError(
                "the loss falls without end as the right score grows, so no regret is finite; "
                "bound the loss below, or give --box"
            )
        gain = abs(tied - ahead)
        return cls(loss, classes, box, gain if 0 < gain < 1 else 1.0)

    def polished(self, trials: Trials) -> Trials:
        return trials.descended(_ZERO * self.unit / 10, 200).crossed()

    def restarted(self, trials: Trials) -> Trials:
        """Ungrouped trials, offered what a gradient descent finds from other starts."""
        p = torch.from_numpy(trials.mass)
        scores = best_scores(self.loss, p, torch.full_like(p[:, 0], self.box), steps=100)[0]
        return trials.offered(scores.numpy()[:, trials.space.labels]).crossed()

    def mass(self, p: Array) -> Array:
        return self.target.mass(p, self.weighted)

    def points(self, trials: Trials) -> list[Point]:
        p = trials.p if trials.p.size else trials.mass
        return self.measured(trials.t, p, *map(trials.space.by_label, (trials.wrong, trials.best)))

    @torch.no_grad()
    def _risk(self, scores: Array, mass: Array) -> Array:
        return self.loss.conditional_risk(torch.from_numpy(scores), torch.from_numpy(mass)).numpy()

    def measured(self, t: Array, p: Array, scores: Array, best: Array) -> list[Point]:
        """`best` are the least risky scores that are known."""
        mass = self.mass(p)
        risk, reached = self._risk(scores, mass), self._risk(best, mass)
        with torch.no_grad():
            lo, hi = weighted_minimum(self.loss, torch.from_numpy(mass), self.box).numpy()
        hi = np.fmin(hi, np.fmin(reached, risk))
        width = _NARROW * (self.unit + np.abs(hi))
        if (below := hi < lo - width).any():
            raise InputError(
                f"the minimal risk is given as {lo[below][0]:.6g} at p = "
                f"{p[below][0].round(4).tolist()}, but some scores reach {hi[below][0]:.6g}; "
                "correct minimal_risk, or leave it out"
            )
        certified = (hi - lo <= width) & (self.loss.minimum_source != "numerical")
        regret = risk - np.where(certified, np.minimum(lo, hi), hi)
        rounding = risk - hi <= _ZERO * (self.unit + np.abs(risk) / 100)
        doubt = np.zeros(len(p))
        if (rows := ~certified).any():
            moving = self._farther(best[rows], mass[rows]) < hi[rows] - _MOVING * self.unit
            doubt[rows] = np.where(moving, np.minimum(hi - lo, 1e100)[rows], 0.0)
        columns = t, np.where(rounding, 0.0, regret), p, scores, certified, best, doubt
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [Point(t, r, tuple(p), tuple(h), c, tuple(b), d) for t, r, p, h, c, b, d in rows]

    def _farther(self, best: Array, mass: Array) -> Array:
        """The least risk when all gaps between the scores are stretched, or one of the widest."""
        ranked, least = np.sort(best), np.full(len(best), np.inf)
        cuts = np.take_along_axis(ranked, np.diff(ranked).argsort()[:, -3:], 1)
        spread = np.ptp(best, axis=1, keepdims=True)
        for direction in (best, *(spread * (best > cut[:, None]) for cut in cuts.T)):
            for stretch in (1, 10, 1000):
                scores = (best + stretch * direction).clip(-self.box, self.box)
                if self.loss.zero_sum:
                    scores = into_box(
                        torch.from_numpy(scores), torch.tensor(self.box), True
                    ).numpy()
                least = np.fmin(least, self._risk(scores, mass))
        return least
