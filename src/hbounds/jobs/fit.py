"""Best-in-class fits: the ends of R*, from models fitted to the evaluation distribution itself."""

import math
from dataclasses import replace

from hbounds.errors import Unsound
from hbounds.evaluation.budgets import EvaluationSettings
from hbounds.evaluation.convex_fit import can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import measure
from hbounds.experiment.grid import Cell
from hbounds.files import digest
from hbounds.hypotheses.stack import Stack
from hbounds.jobs.context import JobContext, learner
from hbounds.jobs.resumable import train_to_end
from hbounds.theory.minimal_risk import minimal_conditional_risk
from hbounds.training.options import TrainingSettings
from hbounds.training.trainer import Task

# A fit is wanted for its upper ends, which the relaxation gives.
_UPPER_ENDS = EvaluationSettings(attack_steps=5, branches=10_000, milp_programs=0)


def fit_stack(context: JobContext, cells: list[Cell]) -> None:
    first, settings = cells[0], context.config.evaluation
    whole = context.distribution(first, first.gamma)
    rows = context.data.test.sample(settings.fit_points)
    sample = Distribution(whole.x[rows], whole.p[rows], first.set, whole.threat)
    trained = [cell for cell in cells if not can_certify(cell.loss.spec.build(), sample)]
    if not all(context.store.fit(cell.fit_id(settings)).exists() for cell in trained):
        learners = [learner(cell, 0, None) for cell in trained]
        training = TrainingSettings(steps=settings.fit_steps)
        trainer = Task(first.set, learners, sample.x, sample.p, whole.threat, training).trainer()
        checkpoint = context.store.checkpoint(digest([cell.fit_id(settings) for cell in trained]))
        train_to_end(trainer, checkpoint, context.config.resources.checkpoint_seconds, {})
        for index, cell in enumerate(trained):
            _store(context, cell, trainer.stack[index].exactly_inside(), None)
        checkpoint.path.unlink(missing_ok=True)
    for cell in cells:
        if cell not in trained and not context.store.fit(cell.fit_id(settings)).exists():
            fit = certified_fit(cell.loss.spec.build(), sample)
            # The points left out add a risk of at least 0.
            _store(context, cell, fit.model, fit.lower * len(rows) / len(whole.x))


def _store(context: JobContext, cell: Cell, model: Stack, lower: float | None) -> None:
    record = context.store.fit(cell.fit_id(context.config.evaluation))
    if record.exists():
        return
    values: dict[str, object] = {"surrogate_lo": lower}
    if all(p.isfinite().all() for p in model.parameters.values()):
        on = context.distribution(cell, cell.gamma)
        try:
            found = measure(model, cell.loss.spec.build(), on, _UPPER_ENDS)
        except Unsound as error:
            record.write({"failure": f"in the best-in-class fit, {error}"})
            return
        assert found.surrogate is not None
        unseen = context.tensors(context.data.train[:2000])
        seen, elsewhere = (
            measure(
                model,
                None,
                Distribution(x, p, cell.set, replace(on.threat, gamma=0.0)),
                _UPPER_ENDS,
            ).target.regret.hi
            for x, p in ((on.x, on.p), unseen)
        )
        # The constant functions are members too, and descent on a ρ-margin loss can miss them.
        box, constant = cell.set.origin_range, math.inf
        if box is not None:
            constant = float(minimal_conditional_risk(cell.loss.spec.build(), on.p.mean(0), box)[1])
        values |= {
            "surrogate_hi": min(constant, found.surrogate.risk.hi),
            "target_hi": min(found.target.risk.hi, on.target.constant_risk(on.p) if box else 1.0),
            "separates": found.summary.separates,
            # It owes most of its accuracy on the evaluation points to having seen them.
            "interpolates": elsewhere > 2 * seen + 0.01,
        }
    record.write(values)
