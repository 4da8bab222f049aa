"""Whether training has reached the least training risk in the set.

Where a duality gap is cheap, it decides (`convex_fit.minimizes`). Elsewhere the answer is only an
estimate: training counts as converged if its risk no longer moved by much near the end.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hbounds.best_in_class.convex_fit import is_quick_to_certify, minimizes
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.training_history import TrainingHistory
from hbounds.training.objectives import PGD
from hbounds.training.rates import score_scale
from hbounds.training.task import Learner, Task


@dataclass(frozen=True)
class ConvergenceOptions:
    """A risk is at rest if it moved by no more than the sum of these. Both were found by trial."""

    absolute_tolerance: float = 0.05  # times the loss's scale and a row's mean mass
    relative_tolerance: float = 0.1  # times the last risk


OPTIONS = ConvergenceOptions()


@dataclass(frozen=True)
class Convergence:
    converged: bool
    basis: str  # "duality gap" or "estimate"


def convergence_of(
    task: Task,
    history: TrainingHistory,
    cell: int,
    all_training_rows: Callable[[], Distribution],
    options: ConvergenceOptions = OPTIONS,
) -> Convergence:
    """Of one cell of a finished task. All its rows are asked for only if a gap is computed."""
    learner = task.learners[cell]
    some_rows = history.training_rows[cell]
    row_count = len((learner.sample or task.examples).stored)
    if _minimizes_plain_risk(task) and is_quick_to_certify(learner.loss, some_rows, row_count):
        model = history.trainer.stack[cell].exactly_inside()
        proved = minimizes(model, learner.loss, all_training_rows())
        if proved is not None:
            return Convergence(proved, "duality gap")
    at_rest = _is_at_rest(history.late_training_risks(cell), learner, some_rows, options)
    return Convergence(at_rest, "estimate")


def _minimizes_plain_risk(task: Task) -> bool:
    """Whether the objective is the loss's risk alone, of which the duality gap speaks."""
    if task.settings.weight_decay or task.settings.augment:
        return False
    return task.objective == PGD or not task.threat.gamma


def _is_at_rest(
    late_risks: Sequence[float], learner: Learner, rows: Distribution, options: ConvergenceOptions
) -> bool:
    if learner.warm_start != learner.loss:
        late_risks = late_risks[-2:]  # the one before was taken while another loss was trained on
    change = abs(late_risks[0] - late_risks[-1])
    mean_mass = float(rows.mass.sum(-1).mean())
    scale = score_scale(learner.loss, rows.outputs) * mean_mass
    last_size = abs(late_risks[-1])
    return change <= options.absolute_tolerance * scale + options.relative_tolerance * last_size
