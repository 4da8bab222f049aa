"""Best-in-class fits, all scored on the evaluation rows.

Those that were also fitted to them give the ends of R*. The references were fitted to all the
training rows, and speak of the population's.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hbounds.errors import Unsound
from hbounds.evaluation import meeting_points
from hbounds.evaluation.budgets import EvaluationSettings
from hbounds.evaluation.convex_fit import Certified, can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.frontier import worst_members
from hbounds.evaluation.measurement import Measurement, stacked
from hbounds.evaluation.measuring import measure
from hbounds.evaluation.mixed_attacks import has_mixed_attacks, mixed_fit
from hbounds.evaluation.risks import estimated_risks
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.set_bound import over_all, set_bound
from hbounds.evaluation.target_search import lead_of_search, search_target
from hbounds.experiment.config.frozen import freeze
from hbounds.experiment.config.grid import Cell
from hbounds.experiment.store.models import frontier_arrays
from hbounds.files import digest
from hbounds.hypotheses.stack import Stack
from hbounds.interval import Interval
from hbounds.jobs.context import JobContext, in_less_room, learner
from hbounds.jobs.resumable import train_to_end
from hbounds.losses.base import Loss
from hbounds.theory.envelope import Envelope
from hbounds.theory.minimal_risk import weighted_minimum
from hbounds.training.batches import Examples
from hbounds.training.options import TrainingSettings
from hbounds.training.trainer import Learner, Task

# A fit is wanted for its upper ends, and there is no bound to judge on it.
_UPPER_ENDS = EvaluationSettings(attack_steps=10, branches=10_000, milp_programs=0, bound_labels=0)
_WITNESSES = replace(_UPPER_ENDS, attack_steps=5, branches=0, loss_branches=5000)
_STRETCH = 1e4  # of scores in a set without norm bounds, after which a ρ-margin loss counts errors


def fit_stack(context: JobContext, cells: list[Cell]) -> None:
    first, settings = cells[0], context.config.evaluation
    whole = context.distribution(first, first.gamma)
    parts = []
    # Under an adversary a fit's risk has an upper end only if it can be certified, which a user's
    # network seldom can be after PGD.
    if (first.set.certified and first.set.batched) or not first.gamma:
        inside = whole[context.data.test.sample(settings.fit_points)]
        train = context.over(first, first.gamma, context.data.train, slice(None))
        parts = [_Fits(context, cells, "fit", inside), _Fits(context, cells, "reference", train)]
    searched = [part.searched for part in parts if part.searched]
    lead = lead_of_search(searched, [part.on for part in parts]) if len(searched) == 2 else 0.0
    wanted = [cell for cell in cells if not context.store.fit(cell.fit_id(settings)).exists()]
    fits = [{cell.id: part.of(cell) for cell in wanted} for part in parts]
    best = {key: model for key, (model, _) in fits[0].items() if _is_finite(model)} if parts else {}
    worst = _frontiers(context, [cell for cell in wanted if cell.id in best], best)
    for cell in wanted:
        record = context.store.fit(cell.fit_id(settings))
        try:
            own = [(part, *found[cell.id]) for part, found in zip(parts, fits, strict=True)]
            values, arrays = _found(context, cell, own, worst.get(cell.id))
            record.write(values | {"target_lead": lead}, arrays)
        except Unsound as error:
            record.write({"failure": f"in the best-in-class fit, {error}"})
    for part in parts:
        part.checkpoint.path.unlink(missing_ok=True)


class _Fits:
    """A member for each cell's loss, and one for the target, all fitted to the same rows."""

    def __init__(self, context: JobContext, cells: list[Cell], name: str, on: Distribution) -> None:
        self.context, self.name, self.on, self.first = context, name, on, cells[0]
        self.settings, self.certifies = context.config.evaluation, name == "fit"
        key = name, on.hypothesis, on.threat.gamma, self.first.target
        if key not in context.searches:
            found = search_target(on, self.settings.starts)
            members = (one.stretched(on.hypothesis, False, _STRETCH) for one in found or ())
            context.searches[key] = found, [self.measured(member, None) for member in members]
        self.searched, self.for_target = context.searches[key]
        trained = [cell for cell in cells if not self._is_solved(cell.loss.spec.build())]
        learners = [(cell, one) for cell in trained for one in self._learners(cell)]
        ids = [cell.fit_id(self.settings) for cell in trained]
        self.checkpoint = context.store.checkpoint(digest([name, ids]))
        self.models: dict[str, list[Any]] = {cell.id: [] for cell in trained}
        if not all(context.store.fit(fit_id).exists() for fit_id in ids):
            training = TrainingSettings(steps=self.settings.fit_steps)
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
        usual = learner(cell, 0, None)
        if not (self.searched and (loss := usual.loss).ramp):
            return [usual]
        start = self.searched.best.stretched(cell.set, loss.zero_sum, loss.scale)
        return [usual, Learner(loss, loss, 0, start=start)]

    def of(self, cell: Cell) -> tuple[Stack, Certified | None]:
        """The best member for the cell's loss, and any certificate of its least risk here."""
        loss, on = cell.loss.spec.build(), self.on
        if cell.id not in self.models:
            fit = certified_fit(loss, on)
            return fit.model, fit
        model, *others = self.models[cell.id]
        if others:  # a ρ-margin loss only falls as the scores grow
            shape = cell.set, loss.zero_sum, _STRETCH
            model = model.joined(*others, self.searched.best).stretched(*shape)
            risks = estimated_risks(model, [loss] * len(model), on)[:, 1]
            return model[int(risks.nan_to_num(math.inf).argmin())], None
        if self.certifies and self.settings.mixed_attacks and has_mixed_attacks(loss, on):
            mixed = mixed_fit(loss, on, model, self.settings.mixed_attacks)
            return mixed.model if mixed else model, mixed
        return model, None

    def measured(self, model: Stack, loss: Loss | None) -> Measurement | None:
        """On the evaluation rows, which blur a reference more than a small budget does."""
        if not _is_finite(model):
            return None
        nodes = self.settings.loss_branches // (1 if self.certifies else 8)
        budgets = replace(_UPPER_ENDS, loss_branches=nodes)
        work = partial(measure, model, [loss] if loss else [], settings=budgets)
        return in_less_room(work, self.context.distribution(self.first, self.first.gamma))[0]


def _is_finite(model: Stack) -> bool:
    return all(p.isfinite().all() for p in model.parameters.values())


def _frontiers(context: JobContext, cells: list[Cell], best: dict[str, Stack]) -> dict[str, Stack]:
    """For each cell, a member at each level. They are searched for together."""
    levels = context.config.evaluation.frontier
    if not (levels and cells and cells[0].set.stack_class().affine):
        return {}
    if not context.distribution(cells[0], cells[0].gamma).mass.any():
        return {}
    first, *others = (best[cell.id] for cell in cells)
    losses, on = (
        [c.loss.spec.build() for c in cells],
        context.distribution(cells[0], cells[0].gamma),
    )
    found, size = worst_members(first.joined(*others), losses, on, levels), len(levels)
    return {cell.id: found[place * size : (place + 1) * size] for place, cell in enumerate(cells)}


def _found(
    context: JobContext,
    cell: Cell,
    fits: list[tuple[_Fits, Stack, Certified | None]],
    frontier: Stack | None,
) -> tuple[dict, dict]:
    """The values and arrays of a cell's record."""
    on, loss = context.distribution(cell, cell.gamma), cell.loss.spec.build()
    test, budget = context.data.test, context.config.evaluation.meeting_points
    sample = Sample.of(test.labels, test.groups, on.target, on.repeats)
    values: dict[str, Any] = {"rows": len(context.data.train)}
    values["surrogate_met"] = meeting_points.surrogate_lower_end(on, loss, budget)
    values["target_met"] = on.once(meeting_points.target_lower_end, budget)
    risks, arrays = _of_constants(loss, on), dict[str, np.ndarray]()
    lines = []
    for part, model, certified in fits:
        if part.certifies and certified:  # the points left out add a risk of at least 0
            values["surrogate_lo"] = certified.lower * len(part.on.x) / len(on.x)
            lines.append(over_all(set_bound(loss, part.on, certified.tilts), part.on, on))
        # The cross-entropy's fit comes last, so that its rows are the target's for every loss.
        for found in filter(None, (part.measured(model, loss), *part.for_target)):
            values["separates"] = values.get("separates") or found.summary.separates
            for side, by_row in found.by_row(sample).items():
                risks[side].append(getattr(found, side).risk)
                arrays[f"{side}_{part.name}"] = stacked(by_row)
        if part.searched and not part.certifies:
            arrays["target_search"] = stacked(part.for_target[0].by_row(sample)["target"])
    lines = lines or [set_bound(loss, on, one) for one in meeting_points.tilts(on, loss, budget)]
    if lines:
        arrays["set_bound"] = np.stack([*vars(Envelope.least_of(lines)).values()])
    if frontier:
        work = partial(measure, frontier, [loss] * len(frontier), settings=_WITNESSES)
        witnesses = [
            {side: getattr(m, side).risk for side in risks} for m in in_less_room(work, on)
        ]
        risks = {side: [*own, *(one[side] for one in witnesses)] for side, own in risks.items()}
        values |= {"cell": freeze(cell), "frontier": _levels(context, cell, witnesses)}
        arrays |= frontier_arrays(frontier)
    for side, members in risks.items():
        values[f"{side}_attacked"], values[f"{side}_hi"] = map(min, zip(*members, strict=True))
    return values, arrays


def _levels(context: JobContext, cell: Cell, found: list[dict[str, Interval]]) -> list[dict]:
    """A level takes a lower level's member where that is worse."""
    settings, rows = context.config.evaluation, []
    for place, level in enumerate(settings.frontier):
        worst = max(range(place, -1, -1), key=lambda index: found[index]["target"].lo)
        risks = {side: list(risk) for side, risk in found[worst].items()}
        rows.append({"level": level, "member_id": f"{cell.fit_id(settings)}-{worst}", **risks})
    return rows


def _of_constants(loss: Loss, on: Distribution) -> dict[str, list[Interval]]:
    """They are members too, and descent on a ρ-margin loss can miss them."""
    box = on.hypothesis.origin_range
    surrogate = math.inf if box is None else float(weighted_minimum(loss, on.mass.mean(0), box).hi)
    target = on.target.constant_risk(on.p) if box else math.inf
    return {"target": [Interval.exact(target)], "surrogate": [Interval.exact(surrogate)]}
