"""The calibration curve against class weights or costs, where no two labels are alike.

For each target regret and predicted label, a population of distributions is held at that regret,
and the cheapest are jostled less and less.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array

from hbounds.errors import InputError
from hbounds.losses.base import Loss
from hbounds.theory.calibration.regret import RegretOracle
from hbounds.theory.calibration.search import TARGETS, BaseSearch
from hbounds.theory.calibration.space import MOST_UNGROUPED, Space
from hbounds.theory.calibration.trials import Trials
from hbounds.theory.target import Target

_JOSTLES = (1.5, 1.0, 0.5, 0.3, 0.1, 0.03)
_CHILDREN = 8


class TargetSearch(BaseSearch):
    def __init__(self, loss: Loss, classes: int, box: float, target: Target) -> None:
        if classes > MOST_UNGROUPED:
            raise InputError(f"a target is searched at up to {MOST_UNGROUPED} classes; use fewer")
        self.oracle, self.points = RegretOracle.of(loss, classes, box, target), []
        self.rng, self.corners = np.random.default_rng(0), np.eye(classes)
        if (most := self._regrets(self.corners).max()) < 0.5:
            raise InputError("the costs are too small to tell a floor from 0; scale them up to 1")
        self.add([round(most * t, 12) for t in TARGETS])
        self._find_floor(3)

    def extent(self) -> str:
        return f"{super().extent()}; for each predicted label, random p and then p near the best"

    def _regrets(self, p: Array) -> Array:
        gain = self.oracle.target.gain(p)
        return gain.max(-1, keepdims=True) - gain

    def add(self, targets: Sequence[float]) -> None:
        t, classes = np.array(targets), len(self.corners)
        drawn = (self.rng.dirichlet(np.full(classes, a), (len(t), 4)) for a in (0.05, 0.3, 2))
        starts = np.concatenate(list(drawn), 1).reshape(-1, classes)
        firsts = [self._solved(label, t.repeat(12), starts) for label in range(classes)]
        least = np.array([[x.regret[x.t == one].min(initial=np.inf) for one in t] for x in firsts])
        for label, rank in enumerate(np.argsort(least, 0, "stable").argsort(0)):
            trials = firsts[label][np.isin(firsts[label].t, t[rank < 3])]
            for jostle in _JOSTLES if len(trials.t) else ():
                parents = _cheapest(trials)[np.arange(len(set(trials.t))).repeat(_CHILDREN)]
                p = (parents.p + 1e-4 * jostle) * self.rng.lognormal(0, jostle, parents.p.shape)
                p[::_CHILDREN] **= 2  # the worst cases crowd towards the simplex's faces
                trials += self._solved(label, parents.t, p / p.sum(-1, keepdims=True), parents)
            if len(trials.t):
                self.points += self.oracle.points(self.oracle.polished(_cheapest(trials)))

    def _solved(self, label: int, t: Array, p: Array, near: Trials | None = None) -> Trials:
        """Each p moved along a line until predicting `label` has the regret t, where it can."""
        at_corners = self._regrets(self.corners)[:, label]
        # The corners that pull either way are taken in proportion to their mass in p.
        rising = self._regrets(p)[:, label] < t
        pulls = np.where(rising[:, None], at_corners >= t[:, None], at_corners < t[:, None])
        end = self.corners[((p + 1e-300) * pulls).argmax(-1)]
        low, high = np.where(rising[:, None], p, end), np.where(rising[:, None], end, p)
        for _ in range(55):
            middle = (low + high) / 2
            over = (self._regrets(middle)[:, label] >= t)[:, None]
            low, high = np.where(over, low, middle), np.where(over, middle, high)
        others = [y for y in range(len(self.corners)) if y != label]
        labels = (others[0], label, *others[1:])
        space = Space(self.oracle.loss, self.oracle.box, labels, (1,) * len(labels), False)
        kept, weights = self._regrets(high)[:, label] >= t * (1 - 1e-12), high[:, labels]
        wrong, best = (near.wrong, near.best) if near else (0 * p, 0 * p)
        if not kept.any():
            return Trials(space, t, weights, wrong, best, t, t)[kept]
        trials = Trials.of(space, t, weights, wrong, best)[kept]
        trials = trials if near else self.oracle.restarted(trials)
        precision = 1e-6 * self.oracle.unit * np.minimum(1, trials.t / t.max()) ** 2
        return trials.descended(precision, 60).crossed()


def _cheapest(trials: Trials) -> Trials:
    order = np.argsort(trials.regret, kind="stable")
    return trials[order[np.unique(trials.t[order], return_index=True)[1]]]
