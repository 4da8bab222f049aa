"""A population whose risks can be computed: a mixture of Gaussians, on many points."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.members import BestMembers
from hbounds.best_in_class.target_search import search_target
from hbounds.data.generators import Layout, gaussian_mixture
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Stack
from hbounds.training.task import Learner
from hbounds.training.trainer import Trainer

POINTS = 40_000
GRID = 5  # points on a side of the ℓ∞ ball. For a linear model and a convex loss, 2 are exact.
LONG_FIT = EvaluationSettings(fit_steps=4000, mixed_attacks=0)


@dataclass(frozen=True)
class Population:
    """With a γ > 0 it must lie in the plane."""

    layout: Layout
    hypothesis: HypothesisSet
    gamma: float = 0.0

    @cached_property
    def points(self) -> Distribution:
        drawn = gaussian_mixture(self.layout, POINTS, np.random.default_rng(2**40))
        x = torch.from_numpy(drawn.x)
        p = torch.from_numpy(drawn.p)
        return Distribution(x, p, self.hypothesis, Threat(math.inf, self.gamma))

    @torch.no_grad()
    def risks(self, model: Any, loss: str) -> np.ndarray:
        """The target's and the surrogate's, by a grid over each ball and no attack of ours."""
        x = self.points.x
        p = self.points.p
        predicted = model(x).argmax(1)
        robust = torch.ones(len(x), dtype=torch.bool)
        worst = torch.full_like(p, -math.inf)
        for move in self._moves():
            scores = model(x + move)
            robust &= scores.argmax(1) == predicted
            worst = worst.maximum(hb.loss(loss).for_each_label(scores))
        earned = p.gather(1, predicted[:, None])[:, 0] * robust
        return np.array([1 - earned.mean(), (p * worst).sum(1).mean()])

    @torch.no_grad()
    def least_risks(self, losses: list[str]) -> dict[str, np.ndarray]:
        """For each loss, the least of both risks among long fits to all these points."""
        learners = [Learner(loss, loss.relaxed(), seed=0) for loss in map(hb.loss, losses)]
        searched = search_target(self.points, starts=16)
        assert searched
        members: list[list[Stack]] = [[] for _ in losses]
        for zero_sum in (False, True):
            indices = [i for i, one in enumerate(learners) if one.loss.zero_sum == zero_sum]
            rows = replace(self.points, hypothesis=self.hypothesis.for_loss(zero_sum))
            some = [learners[index] for index in indices]
            first = BestMembers(rows, some, LONG_FIT, searched, Trainer.finished)
            second = replace(first, reference=first)
            for place, index in enumerate(indices):
                members[index] = [fits.for_loss(place).model for fits in (first, second)]

        least = {
            loss: np.min([self.risks(_as_function(model), loss) for model in models], axis=0)
            for loss, models in zip(losses, members, strict=True)
        }
        target, _ = self.risks(_as_function(searched.best), losses[0])
        target = min(target, *(risks[0] for risks in least.values()))
        return {loss: np.array([target, risks[1]]) for loss, risks in least.items()}

    def _moves(self) -> Tensor:
        if not self.gamma:
            return torch.zeros(1, 1)
        side = np.linspace(-self.gamma, self.gamma, GRID)
        return torch.tensor(list(product(side, side)))


def _as_function(model: Stack) -> Any:
    return lambda x: model.scores(x[None])[0]
