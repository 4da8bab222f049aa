"""The best members of a set that can be found for some rows, one for each loss.

A convex loss on a linear set is solved, with a certificate. Any other loss is trained, and all such
losses train together in one stack. A network or a ρ-margin loss then needs a further descent.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hbounds.best_in_class.convex_fit import CertifiedFit, can_certify, certified_fit
from hbounds.best_in_class.descent import Descent, Member, best_member
from hbounds.best_in_class.mixed_attacks import has_mixed_attacks, mixed_fits
from hbounds.best_in_class.ramp_search import ramp_minimizers
from hbounds.best_in_class.target_search import Searched
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import Examples
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task
from hbounds.training.trainer import Trainer

# A network's further descent. Its slow part is to make steps of its scores, as a hinge asks for.
_DESCENT_RATES = (0.05,)
_MOST_DESCENT_STEPS = 1000
_ROWS_PER_WEIGHT = 5
# The reference needs no certificate. It takes Newton's method only with so few weights that this is
# quicker than training.
_FEW_WEIGHTS = 100


@dataclass(frozen=True)
class BestMember:
    """A model, as a stack of one, and any certificate of the least risk on its rows.

    If a further descent has changed it, `trained` is what it was before.
    """

    model: Stack
    certified: CertifiedFit | None = None
    trained: Stack | None = None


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
        if mixed := self._mixed.get(index):
            return BestMember(mixed.model, mixed)
        model = self._models[index]
        trained = self._trained[index]
        return BestMember(model, trained=None if model is trained else trained)

    def _is_solved(self, loss: Loss) -> bool:
        weights = self.distribution.outputs * self.distribution.x.shape[1]
        is_wanted = self.reference is not None or weights <= _FEW_WEIGHTS
        return is_wanted and can_certify(loss, self.distribution)

    @cached_property
    def _settings(self) -> TrainingSettings:
        return self.settings.fit_training(len(self.distribution.x), warm=self.reference is not None)

    @cached_property
    def _trained(self) -> dict[int, Stack]:
        """By index, for each loss that is not solved."""
        indices = [i for i, one in enumerate(self.learners) if not self._is_solved(one.loss)]
        if not indices:
            return {}
        earlier = self.reference._trained if self.reference else {}
        starts = {index: model for index, model in earlier.items() if model.is_finite()}
        rows = self.distribution
        task = Task(
            hypothesis=rows.hypothesis,
            learners=[replace(self.learners[index], start=starts.get(index)) for index in indices],
            examples=Examples(rows.x, rows.mass),
            threat=rows.threat,
            settings=self._settings,
        )
        trainer = task.trainer()
        self.train(trainer)
        return dict(zip(indices, trainer.stack.exactly_inside(), strict=True))

    @cached_property
    def _models(self) -> dict[int, Stack]:
        """The trained models, after any further descent."""
        ramps = {}
        others = {}
        for index, model in self._trained.items():
            if model.affine and model.is_finite():
                if self.learners[index].loss.ramp:
                    ramps[index] = self._start(index)
                elif not model.hypothesis.closed_form:
                    others[index] = self._start(index)

        steps = self._descent_steps()
        descent = Descent(min(steps, _MOST_DESCENT_STEPS), _DESCENT_RATES)
        models = dict(self._trained)
        models |= zip(ramps, ramp_minimizers([*ramps.values()], steps), strict=True)
        models |= zip(others, descent.best_iterates([*others.values()]), strict=True)
        return models

    def _descent_steps(self) -> int:
        """With few rows for each weight a descent overfits, which only a fit may do."""
        rows, features = self.distribution.x.shape
        weights = self.distribution.hypothesis.products(features, self.distribution.outputs)
        steps = self._settings.steps_for(rows)
        if rows < _ROWS_PER_WEIGHT * weights:
            return steps if self.reference else 0
        return 2 * steps if self.reference else steps

    def _start(self, index: int) -> Member:
        """The best member that is known so far."""
        loss = self.learners[index].loss
        known = [self._trained[index]]
        if self.reference and index in self.reference._models:
            known.append(self.reference._models[index])
        if loss.ramp and self.searched:  # on large scores such a loss does little but count
            hypothesis = self.distribution.hypothesis
            known.append(self.searched.best.as_members_of(hypothesis, loss.zero_sum, loss.scale))
        return best_member(known, loss, self.distribution)

    @cached_property
    def _mixed(self) -> dict[int, CertifiedFit | None]:
        """Under an adversary, the trained members of convex losses, refined and certified."""
        if self.reference is None or not self.settings.mixed_attacks:
            return {}
        indices = [
            index
            for index in self._models
            if has_mixed_attacks(self.learners[index].loss, self.distribution)
        ]
        if not indices:
            return {}
        losses = [self.learners[index].loss for index in indices]
        first, *others = (self._models[index] for index in indices)
        models = first.joined(*others)
        fits = mixed_fits(losses, self.distribution, models, self.settings.mixed_attacks)
        return dict(zip(indices, fits, strict=True))
