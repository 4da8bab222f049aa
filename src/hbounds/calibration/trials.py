"""Label distributions on trial, each with the best wrong scores and the best scores of all."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.descent import descend
from hbounds.calibration.space import Space


@dataclass(frozen=True)
class Trials:
    """`t` and the risks are [n]; the rest are [n, groups]. Group 0 outweighs group 1 by `t`.

    Against another target than the 0/1 loss, `p` is what the `weights` come from. Else it is empty.
    """

    space: Space
    t: Array
    weights: Array
    wrong: Array
    best: Array
    wrong_risk: Array
    best_risk: Array
    p: Array

    @classmethod
    def of(cls, space: Space, t: Array, weights: Array, wrong: Array, best: Array) -> "Trials":
        wrong, best = space.admit(wrong, np.array(True)), space.admit(best, np.array(False))
        risks = (space.losses(np.stack([wrong, best])) * weights).sum(-1)
        return cls(space, t, weights, wrong, best, risks[0], risks[1], weights[:, :0])

    @property
    def regret(self) -> Array:
        return (self.wrong_risk - self.best_risk).clip(min=0)

    @property
    def mass(self) -> Array:
        return self.space.by_label(self.weights / self.space.sizes)

    def _arrays(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)[1:]]

    def __getitem__(self, rows: Array) -> "Trials":
        return Trials(self.space, *(values[rows] for values in self._arrays()))

    def __add__(self, other: "Trials") -> "Trials":
        pairs = zip(self._arrays(), other._arrays(), strict=True)
        return Trials(self.space, *map(np.concatenate, pairs))

    def ungrouped(self) -> "Trials":
        parts = self.weights / self.space.sizes, self.wrong, self.best
        weights, wrong, best = (np.repeat(part, self.space.sizes, -1) for part in parts)
        return replace(self, space=self.space.ungrouped, weights=weights, wrong=wrong, best=best)

    def offered(self, scores: Array) -> "Trials":
        """With `scores` in place of either vector, wherever they have the lower risk."""
        new = Trials.of(self.space, self.t, self.weights, scores, scores)
        return replace(
            self,
            wrong=np.where((new.wrong_risk < self.wrong_risk)[:, None], new.wrong, self.wrong),
            best=np.where((new.best_risk < self.best_risk)[:, None], new.best, self.best),
            wrong_risk=np.minimum(new.wrong_risk, self.wrong_risk),
            best_risk=np.minimum(new.best_risk, self.best_risk),
        )

    def crossed(self) -> "Trials":
        """Each vector tried in the other's role, also with the two leading groups swapped."""
        swap = [1, 0, *range(2, len(self.space.sizes))]
        trials = self
        for scores in (self.best, self.best[:, swap], self.wrong, self.wrong[:, swap]):
            trials = trials.offered(scores)
        return trials

    def descended(self, precision: Array | float, steps: int) -> "Trials":
        n = len(self.t)
        weights, starts = np.tile(self.weights, (2, 1)), np.concatenate([self.wrong, self.best])
        wrong, precisions = np.arange(2 * n) < n, np.tile(np.broadcast_to(precision, n), 2)
        scores, risk = descend(self.space, weights, starts, wrong, precisions, steps)
        found = scores[:n], scores[n:], risk[:n], risk[n:]
        return Trials(self.space, self.t, self.weights, *found, self.p)
