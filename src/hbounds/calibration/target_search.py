"""The calibration curve against any target but the 0/1 loss.

For each target regret and decision, a population of distributions is held at that regret, and the
cheapest are jostled less and less.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.pairs import treats_labels_alike
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.search import TARGETS, BaseSearch
from hbounds.calibration.space import MOST_UNGROUPED, Space
from hbounds.calibration.trials import Trials
from hbounds.core.errors import InputError
from hbounds.losses.base import Loss
from hbounds.targets.base import Target

_JOSTLES = (1.5, 1.0, 0.5, 0.3, 0.1, 0.03)
_CHILDREN, _DRAWS = 8, 4


class TargetSearch(BaseSearch):
    def __init__(self, loss: Loss, classes: int, box: float, target: Target, weighted: bool):
        if (outputs := classes + len(target.actions)) > MOST_UNGROUPED:
            raise InputError(
                f"a target is searched at up to {MOST_UNGROUPED} classes and actions; use fewer"
            )
        self.oracle = replace(RegretOracle.of(loss, outputs, box), target=target, weighted=weighted)
        self.points, self.classes, self.rng = [], classes, np.random.default_rng(0)
        self.corners = target.corners(classes)
        self.centre = np.pad(np.full(classes, 1 / classes), (0, target.experts), constant_values=1)
        # Each run of neighbouring actions. The last wins its ties, and may stand for them all.
        runs = (np.arange(outputs)[:, None] + np.arange(target.picks)) % outputs
        alike = target.costs is None and treats_labels_alike(loss, outputs)
        self.decisions = (runs[[outputs - target.picks]] if alike else runs).tolist()
        if (most := max(self._regrets(self.corners, one).max() for one in self.decisions)) < 0.5:
            raise InputError("the costs are too small to tell a floor from 0; scale them up to 1")
        self.add([round(most * t, 12) for t in TARGETS])
        self._find_floor(3)

    def extent(self) -> str:
        drawn = "p and experts' chances of being right" if self.oracle.target.experts else "p"
        return (
            f"{super().extent()}; for each decision, random {drawn}, and then those near the best"
        )

    def _regrets(self, p: Array, decision: list[int]) -> Array:
        gain = self.oracle.target.gain(p)
        return np.sort(gain)[:, -len(decision) :].sum(-1) - gain[:, decision].sum(-1)

    def _drawn(self, count: int) -> Array:
        spreads = np.tile(np.repeat([0.05, 0.3, 2, 30], _DRAWS), count)[:, None]
        right = self.rng.beta(0.5, 0.5, (len(spreads), self.oracle.target.experts))
        return self._admitted(np.hstack([self.rng.gamma(spreads + np.zeros(self.classes)), right]))

    def _admitted(self, p: Array) -> Array:
        labels = p[:, : self.classes] + 1e-300
        return np.hstack([labels / labels.sum(-1, keepdims=True), p[:, self.classes :].clip(0, 1)])

    def add(self, targets: Sequence[float]) -> None:
        t = np.array(targets)
        starts = self._drawn(len(t))
        firsts = [self._solved(one, t.repeat(4 * _DRAWS), starts) for one in self.decisions]
        least = np.array([[x.regret[x.t == one].min(initial=np.inf) for one in t] for x in firsts])
        ranks = np.argsort(least, 0, "stable").argsort(0)
        for decision, first, rank in zip(self.decisions, firsts, ranks, strict=True):
            trials = first[np.isin(first.t, t[rank < 3])]
            for jostle in _JOSTLES if len(trials.t) else ():
                parents = _cheapest(trials)[np.arange(len(set(trials.t))).repeat(_CHILDREN)]
                p = (parents.p + 1e-4 * jostle) * self.rng.lognormal(0, jostle, parents.p.shape)
                p[::_CHILDREN] **= 2  # the worst cases crowd towards the simplex's faces
                trials += self._solved(decision, parents.t, self._admitted(p), parents)
            if len(trials.t):
                self.points += self.oracle.points(self.oracle.polished(_cheapest(trials)))

    def _held(self, decision: list[int], t: Array, p: Array) -> Array:
        """Each p moved until the decision has the regret t, where it can be.

        It goes towards the nearest corner that pulls the right way, or else towards the centre.
        """
        rising = (self._regrets(p, decision) < t)[:, None]
        pulls = (self._regrets(self.corners, decision) >= t[:, None]) == rising
        distances = np.square(p[:, None] - self.corners).sum(-1)
        end = self.corners[np.where(pulls, distances, np.inf).argmin(-1)]
        end = np.where(pulls.any(-1, keepdims=True), end, self.centre)
        low, high = np.where(rising, p, end), np.where(rising, end, p)
        for _ in range(55):
            middle = (low + high) / 2
            over = (self._regrets(middle, decision) >= t)[:, None]
            low, high = np.where(over, low, middle), np.where(over, middle, high)
        return high

    def _solved(
        self, decision: list[int], t: Array, p: Array, near: Trials | None = None
    ) -> Trials:
        oracle, p = self.oracle, self._held(decision, t, p)
        others = [y for y in range(oracle.classes) if y not in decision]
        labels = (others[0], *decision, *others[1:])
        space = Space(oracle.loss, oracle.box, labels, (1,) * len(labels), False, len(decision))
        kept, weights = self._regrets(p, decision) >= t * (1 - 1e-12), oracle.mass(p)[:, labels]
        wrong, best = (near.wrong, near.best) if near else (0 * weights, 0 * weights)
        trials = replace(Trials.of(space, t, weights, wrong, best), p=p)[kept]
        if not kept.any():
            return trials
        trials = trials if near else oracle.restarted(trials)
        precision = 1e-6 * oracle.unit * np.minimum(1, trials.t / t.max()) ** 2
        return trials.descended(precision, 60).crossed()


def _cheapest(trials: Trials) -> Trials:
    order = np.argsort(trials.regret, kind="stable")
    return trials[order[np.unique(trials.t[order], return_index=True)[1]]]
