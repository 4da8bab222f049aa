"""The surrogate regret of given scores, measured as finely as float64 allows."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.errors import InputError
from hbounds.losses.base import Loss
from hbounds.losses.minima.numerical import best_scores
from hbounds.theory.calibration.curve import Point
from hbounds.theory.calibration.trials import Trials
from hbounds.theory.minimal_risk import minimal_conditional_risk
from hbounds.theory.target import ZERO_ONE, Target

_ZERO = 1e-12  # of a unit: a regret that rounding can explain
_NARROW = 1e-7  # of a unit: the widest interval that counts as knowing C*


@dataclass(frozen=True)
class RegretOracle:
    """`unit` is the size of the loss, so that scaling a loss down does not make it inconsistent."""

    loss: Loss
    classes: int
    box: float
    unit: float
    target: Target = ZERO_ONE

    @classmethod
    def of(cls, loss: Loss, classes: int, box: float, target: Target = ZERO_ONE) -> "RegretOracle":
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
        return cls(loss, classes, box, gain if 0 < gain < 1 else 1.0, target)

    def polished(self, trials: Trials) -> Trials:
        return trials.descended(_ZERO * self.unit / 10, 200).crossed()

    def restarted(self, trials: Trials) -> Trials:
        """Ungrouped trials, offered what a gradient descent finds from other starts."""
        p = torch.from_numpy(trials.p)
        scores = best_scores(self.loss, p, torch.full_like(p[:, 0], self.box), steps=100)[0]
        return trials.offered(scores.numpy()[:, trials.space.labels]).crossed()

    def points(self, trials: Trials) -> list[Point]:
        scores = trials.space.by_label(trials.wrong)
        regret, certified = self.regrets(trials.p, scores, trials.best_risk)
        columns = trials.t, regret, trials.p, scores, certified, trials.space.by_label(trials.best)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [Point(t, r, tuple(p), tuple(h), known, tuple(b)) for t, r, p, h, known, b in rows]

    def regrets(self, p: Array, scores: Array, reached: Array) -> tuple[Array, Array]:
        """The regrets, [n], and whether C* is certified. Some scores have the risk `reached`."""
        with torch.no_grad():
            risk = self.loss.conditional_risk(torch.from_numpy(scores), torch.from_numpy(p)).numpy()
            lo, hi = (end.numpy() for end in minimal_conditional_risk(self.loss, p, self.box))
        hi = np.minimum(hi, np.minimum(reached, risk))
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
        return np.where(rounding, 0.0, regret), certified
