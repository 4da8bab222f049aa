"""The best members that can be found for some rows: one for each loss, and the target's."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

from hbounds.best_in_class.convex_fit import Certified, can_certify, certified_fit
from hbounds.best_in_class.mixed_attacks import has_mixed_attacks, mixed_fits
from hbounds.best_in_class.target_search import search_target
from hbounds.config.grid import Cell
from hbounds.core.files import digest
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.risks import rough_risks
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.pipeline.jobs.context import JobContext, in_less_room, learner
from hbounds.pipeline.jobs.resumable import train_to_end
from hbounds.training.batches import Examples
from hbounds.training.trainer import Learner, Task

# A fit is wanted for its upper ends, and there is no bound to judge on it.
UPPER_ENDS = EvaluationSettings(attack_steps=10, branches=10_000, milp_programs=0, bound_labels=0)
_STRETCH = 1e4  # of scores in a set without norm bounds, after which a ρ-margin loss counts errors


class BestMembers:
    """A member for each cell's loss, and one for the target, all fitted to the same rows."""

    def __init__(
        self, context: JobContext, cells: list[Cell], on: Distribution, reference: Self | None
    ) -> None:
        """Given the `reference`, they start from its members and give the ends of R*."""
        self.context, self.on, self.first, self.certifies = context, on, cells[0], bool(reference)
        self.settings, self.starts = (
            context.config.evaluation,
            reference.models if reference else {},
        )
        name = self.name = "fit" if reference else "reference"
        key = name, on.hypothesis, on.threat.gamma, self.first.target
        if key not in context.searches:
            found = search_target(on, self.settings.starts)
            members = (one.stretched(on.hypothesis, False, _STRETCH) for one in found or ())
            context.searches[key] = found, [self.measured(member, None) for member in members]
        self.searched, self.for_target = context.searches[key]
        self._losses = {cell.id: cell.loss.spec.build() for cell in cells}
        trained = [cell for cell in cells if not self._is_solved(self._losses[cell.id])]
        learners = [(cell, one) for cell in trained for one in self._learners(cell)]
        ids = [cell.fit_id(self.settings) for cell in trained]
        self.checkpoint = context.store.checkpoint(digest([name, ids]))
        self.models: dict[str, list[Any]] = {cell.id: [] for cell in trained}
        if not all(context.store.fit(fit_id).exists() for fit_id in ids):
            training = self.settings.fit_training(len(on.x), warm=bool(reference))
            given = [one for _, one in learners], Examples(on.x, on.mass), on.threat, training
            trainer = Task(on.hypothesis, *given).trainer()
            train_to_end(trainer, self.checkpoint, context.config.resources.checkpoint_seconds, {})
            for (cell, _), model in zip(learners, trainer.stack.exactly_inside(), strict=True):
                self.models[cell.id].append(model)

    def _is_solved(self, loss: Loss) -> bool:
        """A reference needs no certificate, and takes Newton's method only where it is quick."""
        small = self.on.outputs * self.on.x.shape[1] <= 100
        return (self.certifies or small) and can_certify(loss, self.on)

    def _learners(self, cell: Cell) -> list[Learner]:
        earlier = next(filter(is_finite, self.starts.get(cell.id, ())), None)
        usual = replace(learner(cell, 0, None), start=earlier)
        if not (self.searched and (loss := usual.loss).ramp):
            return [usual]
        start = self.searched.best.stretched(cell.set, loss.zero_sum, loss.scale)
        return [usual, Learner(loss, loss, 0, start=start)]

    def of(self, cell: Cell) -> tuple[Stack, Certified | None]:
        """The best member for the cell's loss, and any certificate of its least risk here."""
        loss, on = self._losses[cell.id], self.on
        if cell.id not in self.models:
            fit = certified_fit(loss, on)
            return fit.model, fit
        model, *others = self.models[cell.id]
        if others:  # a ρ-margin loss only falls as the scores grow
            shape = cell.set, loss.zero_sum, _STRETCH
            model = model.joined(*others, self.searched.best).stretched(*shape)
            risks = rough_risks(model, [loss] * len(model), on)
            return model[int(risks.nan_to_num(math.inf).argmin())], None
        mixed = self._mixed.get(cell.id)
        return mixed.model if mixed else model, mixed

    @cached_property
    def _mixed(self) -> dict[str, Certified | None]:
        budget, losses = self.settings.mixed_attacks * self.certifies, self._losses
        keys = [key for key in self.models if budget and has_mixed_attacks(losses[key], self.on)]
        if not keys:
            return {}
        first, *others = (self.models[key][0] for key in keys)
        found = mixed_fits([losses[key] for key in keys], self.on, first.joined(*others), budget)
        return dict(zip(keys, found, strict=True))

    def measured(self, model: Stack, loss: Loss | None) -> Measurement | None:
        """On the evaluation rows, which blur a reference more than a small budget does."""
        if not is_finite(model):
            return None
        nodes = self.settings.loss_branches // (1 if self.certifies else 8)
        budgets = replace(UPPER_ENDS, loss_branches=nodes)
        work = partial(measure, model, [loss] if loss else [], settings=budgets)
        return in_less_room(work, self.context.distribution(self.first, self.first.gamma))[0]


def is_finite(model: Stack) -> bool:
    return all(p.isfinite().all() for p in model.parameters.values())
