"""The state of a search: label distributions, each with an estimate of its least regret.

At a distribution p, the least surrogate regret of a wrong prediction is the difference of two
minima over the scores:

    (the least risk of scores that make that prediction) − (the least risk of any scores).

So each row holds two score vectors, the best found so far for each minimum. Every method that
improves them returns new estimates, in which neither risk is higher.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.calibration.curve import Point
from hbounds.calibration.pattern_search import pattern_search
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.score_space import ScoreSpace
from hbounds.losses.minimal_risk.numerical import best_scores

# The last descent goes ten times below what `RegretOracle` counts as a regret of zero.
_POLISH_BELOW_ZERO = 10
# Both were found by trial.
_POLISH_STEPS = 200
_GRADIENT_STEPS = 100


@dataclass(frozen=True)
class Estimates:
    """A batch of n distributions over one `ScoreSpace`. Index it by rows, and join two with `+`.

    Attributes:
        t: the target regret of the space's wrong prediction, [n].
        p: the distribution, in the labels' own order, as `Point.p` has it, [n, outcomes].
        weights: what the surrogate weighs each group by, [n, groups].
        wrong_scores: the least risky scores found that make the wrong prediction, [n, groups].
        best_scores: the least risky scores found, whatever they predict, [n, groups].
        wrong_risk: the conditional risk of `wrong_scores`, [n].
        best_risk: that of `best_scores`, [n].
    """

    space: ScoreSpace
    t: Array
    p: Array
    weights: Array
    wrong_scores: Array
    best_scores: Array
    wrong_risk: Array
    best_risk: Array

    @classmethod
    def starting_at(
        cls,
        space: ScoreSpace,
        t: Array,
        weights: Array,
        wrong_scores: Array,
        best_scores: Array,
        p: Array | None = None,
    ) -> "Estimates":
        """From any two score vectors for each row. By default, p is what the weights say."""
        if p is None:
            p = space.by_label(weights / space.sizes)
        wrong_scores = space.feasible(wrong_scores, mispredict=True)
        best_scores = space.feasible(best_scores, mispredict=False)
        wrong_risk, best_risk = space.risks(np.stack([wrong_scores, best_scores]), weights)
        return cls(space, t, p, weights, wrong_scores, best_scores, wrong_risk, best_risk)

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: Array) -> "Estimates":
        return replace(self, **{name: values[rows] for name, values in self._arrays().items()})

    def __add__(self, other: "Estimates") -> "Estimates":
        joined: dict[str, Any] = {
            name: np.concatenate([values, getattr(other, name)])
            for name, values in self._arrays().items()
        }
        return replace(self, **joined)

    @property
    def regret(self) -> Array:
        """The estimate of the least surrogate regret, [n]."""
        return (self.wrong_risk - self.best_risk).clip(min=0)

    def points(self, oracle: RegretOracle) -> list[Point]:
        """The rows as points, with their regrets measured against C*."""
        wrong_scores = self.space.by_label(self.wrong_scores)
        best_scores = self.space.by_label(self.best_scores)
        return oracle.points(self.t, self.p, wrong_scores, best_scores)

    def ungrouped(self) -> "Estimates":
        """The same rows in a space where each label has its own score."""
        sizes = self.space.sizes
        return replace(
            self,
            space=self.space.ungrouped(),
            weights=np.repeat(self.weights / sizes, sizes, axis=-1),
            wrong_scores=np.repeat(self.wrong_scores, sizes, axis=-1),
            best_scores=np.repeat(self.best_scores, sizes, axis=-1),
        )

    def improved_by(self, scores: Array) -> "Estimates":
        """With `scores` [n, groups] in place of either vector, wherever that lowers its risk."""
        new = Estimates.starting_at(self.space, self.t, self.weights, scores, scores, self.p)
        wrong_improves = new.wrong_risk < self.wrong_risk
        best_improves = new.best_risk < self.best_risk
        return replace(
            self,
            wrong_scores=np.where(wrong_improves[:, None], new.wrong_scores, self.wrong_scores),
            best_scores=np.where(best_improves[:, None], new.best_scores, self.best_scores),
            wrong_risk=np.minimum(new.wrong_risk, self.wrong_risk),
            best_risk=np.minimum(new.best_risk, self.best_risk),
        )

    def descended(self, precision: Array | float, steps: int) -> "Estimates":
        """After a pattern search from both vectors of each row, to within `precision` of a risk."""
        n = len(self)
        # Both minimizations run as one batch, whose first half must mispredict.
        scores, risks = pattern_search(
            self.space,
            weights=np.tile(self.weights, (2, 1)),
            start=np.concatenate([self.wrong_scores, self.best_scores]),
            mispredict=np.repeat([True, False], n),
            precision=np.tile(np.broadcast_to(precision, n), 2),
            steps=steps,
        )
        return replace(
            self,
            wrong_scores=scores[:n],
            best_scores=scores[n:],
            wrong_risk=risks[:n],
            best_risk=risks[n:],
        )

    def polished(self, oracle: RegretOracle) -> "Estimates":
        """After a descent that is fine enough for the oracle to tell a small regret from none."""
        return self.descended(oracle.zero_regret / _POLISH_BELOW_ZERO, _POLISH_STEPS)

    def restarted(self) -> "Estimates":
        """Improved by a gradient descent from fresh starts. The space must be ungrouped."""
        mass = torch.from_numpy(self.space.by_label(self.weights))
        box = torch.full_like(mass[:, 0], self.space.box)
        scores, _ = best_scores(self.space.loss, mass, box, steps=_GRADIENT_STEPS)
        return self.improved_by(scores.numpy()[:, self.space.labels])

    def _arrays(self) -> dict[str, Any]:
        names = [field.name for field in fields(self) if field.name != "space"]
        return {name: getattr(self, name) for name in names}


def least_for_each_t(t: Array, regret: Array) -> Array:
    """For each distinct t, in rising order, the first row that has the least regret."""
    by_regret = np.argsort(regret, kind="stable")
    _, first = np.unique(t[by_regret], return_index=True)
    return by_regret[first]


def ranks_for_each_t(regret: Array) -> Array:
    """Each alternative's place by its regret, from 0 for the least: [alternatives, t] twice."""
    return np.argsort(regret, axis=0, kind="stable").argsort(axis=0)
