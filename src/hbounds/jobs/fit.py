"""Best-in-class fits: the ends of R*, from models fitted to the evaluation distribution itself."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from hbounds.errors import Unsound
from hbounds.evaluation import meeting_points
from hbounds.evaluation.budgets import EvaluationSettings
from hbounds.evaluation.convex_fit import can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measuring import measure
from hbounds.evaluation.mixed_attacks import has_mixed_attacks, mixed_fit
from hbounds.experiment.config.grid import Cell
from hbounds.files import digest
from hbounds.hypotheses.stack import Stack
from hbounds.interval import Interval
from hbounds.jobs.context import JobContext, in_less_room, learner
from hbounds.jobs.resumable import train_to_end
from hbounds.theory.minimal_risk import weighted_minimum
from hbounds.training.batches import Examples
from hbounds.training.options import TrainingSettings
from hbounds.training.trainer import Task

# A fit is wanted for its upper ends, and there is no bound to judge on it.
_UPPER_ENDS = EvaluationSettings(attack_steps=10, branches=10_000, milp_programs=0, bound_labels=0)


def fit_stack(context: JobContext, cells: list[Cell]) -> None:
    first, settings = cells[0], context.config.evaluation
    whole = context.distribution(first, first.gamma)
    rows = context.data.test.sample(settings.fit_points)
    sample = whole[rows]
    records = {cell.id: context.store.fit(cell.fit_id(settings)) for cell in cells}
    # Under an adversary a fit's risk has an upper end only if it can be certified.
    useless = first.gamma > 0 and not first.set.certified
    trained = [c for c in cells if not (useless or can_certify(c.loss.spec.build(), sample))]
    checkpoint = context.store.checkpoint(digest([cell.fit_id(settings) for cell in trained]))
    if not all(records[cell.id].exists() for cell in trained):
        learners = [learner(cell, 0, None) for cell in trained]
        training = TrainingSettings(steps=settings.fit_steps)
        examples = Examples(sample.x, sample.mass)
        trainer = Task(first.set, learners, examples, whole.threat, training).trainer()
        train_to_end(trainer, checkpoint, context.config.resources.checkpoint_seconds, {})
    for cell in (cell for cell in cells if not records[cell.id].exists()):
        loss, lower, model = cell.loss.spec.build(), None, None
        if cell in trained:
            model = trainer.stack[trained.index(cell)].exactly_inside()
            if settings.mixed_attacks and has_mixed_attacks(loss, sample):
                model, lower = mixed_fit(loss, sample, model, settings.mixed_attacks)
        elif not useless:
            fit = certified_fit(loss, sample)
            model, lower = fit.model, fit.lower
        # The points left out add a risk of at least 0.
        values: dict[str, Any] = {"surrogate_lo": lower and lower * len(rows) / len(whole.x)}
        try:
            values |= _met(whole, cell, settings) | _ends(context, cell, model)
        except Unsound as error:
            values = {"failure": f"in the best-in-class fit, {error}"}
        records[cell.id].write(values)
    checkpoint.path.unlink(missing_ok=True)


def _met(on: Distribution, cell: Cell, settings: EvaluationSettings) -> dict[str, float]:
    loss, budget = cell.loss.spec.build(), settings.meeting_points
    return {
        "surrogate_met": meeting_points.surrogate_lower_end(on, loss, budget),
        "target_met": on.once(meeting_points.target_lower_end, budget),
    }


def _ends(context: JobContext, cell: Cell, model: Stack | None) -> dict[str, Any]:
    """Of the better of the fit and the best constant: upper ends, and what the attacks found."""
    on, loss = context.distribution(cell, cell.gamma), cell.loss.spec.build()
    # The constant functions are members too, and descent on a ρ-margin loss can miss them.
    box, values = cell.set.origin_range, dict[str, Any]()
    risks = {"target": [Interval.exact(math.inf)], "surrogate": [Interval.exact(math.inf)]}
    if box is not None:
        constant = float(weighted_minimum(loss, on.mass.mean(0), box).hi)
        risks["surrogate"].append(Interval.exact(constant))
    if box:
        risks["target"].append(Interval.exact(on.target.constant_risk(on.p)))
    if model and all(p.isfinite().all() for p in model.parameters.values()):
        budgets = replace(_UPPER_ENDS, loss_branches=context.config.evaluation.loss_branches)
        (found,) = in_less_room(partial(measure, model, [loss], settings=budgets), on)
        assert found.surrogate is not None
        risks["target"].append(found.target.risk)
        risks["surrogate"].append(found.surrogate.risk)
        train = context.over(cell, 0.0, context.data.train, slice(2000))
        seen, elsewhere = (
            measure(model, (), part, budgets)[0].target.regret.hi
            for part in (context.distribution(cell, 0.0), replace(train, target=on.target))
        )
        # It owes most of its accuracy on the evaluation points to having seen them.
        values["interpolates"] = elsewhere > 2 * seen + 0.01 * found.mean_gain
        values["separates"] = found.summary.separates
    for side, members in risks.items():
        values[f"{side}_attacked"], values[f"{side}_hi"] = map(min, zip(*members, strict=True))
    return values
