"""The best members of a set that can be found for some rows, one for each loss.

A convex loss on a linear set is solved, with a certificate. Any other loss is trained, and all such
losses train together in one stack.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hbounds.best_in_class.convex_fit import CertifiedFit, can_certify, certified_fit
from hbounds.best_in_class.mixed_attacks import has_mixed_attacks, mixed_fits
from hbounds.best_in_class.target_search import Searched
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.quick_estimates import rough_risks
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import Examples
from hbounds.training.task import Learner, Task
from hbounds.training.trainer import Trainer

# In a set without norm bounds, scores are scaled up this far in place of ∞. A ρ-margin loss then
# does little but count errors.
LARGEST_SCALE = 1e4
# The reference needs no certificate. It takes Newton's method only with so few weights that this is
# quicker than training.
_FEW_WEIGHTS = 100


@dataclass(frozen=True)
class BestMember:
    """A model, as a stack of one, and any certificate of the least risk on its rows."""

    model: Stack
    certified: CertifiedFit | None = None


@dataclass(frozen=True, eq=False)
class BestMembers:
    """For the rows of one `distribution`. Nothing is trained until it is asked for.

    Without a `reference` these are the reference. With one, they start from its members, and get
    whatever certificates there are. `train` takes a trainer to its last step.
    """

    distribution: Distribution
    learners: Sequence[Learner]
    settings: EvaluationSettings
    searched: Searched | None  # for the target on these rows, where the set offers a search
    train: Callable[[Trainer], None]
    reference: "BestMembers | None" = None

    def for_loss(self, index: int) -> BestMember:
        loss = self.learners[index].loss
        if self._is_solved(loss):
            certified = certified_fit(loss, self.distribution)
            return BestMember(certified.model, certified)
        trained = self._trained[index]
        if len(trained) > 1:
            return BestMember(self._best_when_scaled_up(loss, trained))
        if mixed := self._mixed.get(index):
            return BestMember(mixed.model, mixed)
        return BestMember(trained[0])

    def _is_solved(self, loss: Loss) -> bool:
        weights = self.distribution.outputs * self.distribution.x.shape[1]
        is_wanted = self.reference is not None or weights <= _FEW_WEIGHTS
        return is_wanted and can_certify(loss, self.distribution)

    @cached_property
    def _trained(self) -> dict[int, list[Stack]]:
        """For each loss that is not solved, the model that each of its starts ends at."""
        runs = [
            (index, start)
            for index, learner in enumerate(self.learners)
            if not self._is_solved(learner.loss)
            for start in self._starts(index)
        ]
        if not runs:
            return {}
        rows = self.distribution
        task = Task(
            hypothesis=rows.hypothesis,
            learners=[start for _, start in runs],
            examples=Examples(rows.x, rows.mass),
            threat=rows.threat,
            settings=self.settings.fit_training(len(rows.x), warm=self.reference is not None),
        )
        trainer = task.trainer()
        self.train(trainer)
        models: dict[int, list[Stack]] = {index: [] for index, _ in runs}
        for (index, _), model in zip(runs, trainer.stack.exactly_inside(), strict=True):
            models[index].append(model)
        return models

    def _starts(self, index: int) -> list[Learner]:
        """The reference's member, or a fresh one. A ρ-margin loss also starts from the target's."""
        earlier = self.reference._trained.get(index, []) if self.reference else []
        usual = replace(self.learners[index], start=next(filter(Stack.is_finite, earlier), None))
        loss = usual.loss
        if not (loss.ramp and self.searched):
            return [usual]
        start = self.searched.best.rescaled(self.distribution.hypothesis, loss.zero_sum, loss.scale)
        return [usual, Learner(loss, loss, seed=0, start=start)]

    def _best_when_scaled_up(self, loss: Loss, trained: list[Stack]) -> Stack:
        """Of these and the target's member. A ρ-margin loss only falls as the scores grow."""
        assert self.searched
        models: Any = trained[0].joined(*trained[1:], self.searched.best)
        models = models.rescaled(self.distribution.hypothesis, loss.zero_sum, LARGEST_SCALE)
        risks = rough_risks(models, [loss] * len(models), self.distribution)
        return models[int(risks.nan_to_num(math.inf).argmin())]

    @cached_property
    def _mixed(self) -> dict[int, CertifiedFit | None]:
        """Under an adversary, the trained members of convex losses, refined and certified."""
        if self.reference is None or not self.settings.mixed_attacks:
            return {}
        indices = [
            index
            for index in self._trained
            if has_mixed_attacks(self.learners[index].loss, self.distribution)
        ]
        if not indices:
            return {}
        losses = [self.learners[index].loss for index in indices]
        first, *others = (self._trained[index][0] for index in indices)
        models = first.joined(*others)
        fits = mixed_fits(losses, self.distribution, models, self.settings.mixed_attacks)
        return dict(zip(indices, fits, strict=True))
