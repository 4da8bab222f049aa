"""Whether training has reached the least training risk in the set.

It has not if the optimization error is proved to be above its tolerance. It has if a duality gap
proves the opposite, and probably has if a further search gains little. Where there is no such
search, training counts as converged if its risk no longer moved by much near the end.

`converged_basis` names the evidence:

- "duality gap": Newton's method has bounded the least risk from both sides. It serves the convex
  losses and linear sets of the dual bound, where rows × (classes × features)² is at most 10⁹.
- "search": the model was compared with the best constant and, in a linear or ReLU set, with a
  further descent of 50 to 150 steps. Under an adversary a rival counts by its certified risk.
- "estimate": the training risk, averaged over recent iterates, moved by at most 10% plus 0.05 after
  40% of the steps, or after 80% with a warm start.

There is no optimization error where training minimizes something other than the cell's own risk, as
with `weight_decay` or `trades`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hbounds.best_in_class.descent import Member
from hbounds.best_in_class.optimization_error import (
    Optimization,
    excess_over,
    least_known_risk,
    optimization_of,
    tolerance_of,
)
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.training_history import TrainingHistory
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
    """Under the names that it is stored by."""

    training_risk: float
    optimization_error: float | None  # a lower end; None if training minimizes something else
    converged: bool
    converged_basis: str  # "duality gap", "search" or "estimate"


def convergence_of(
    task: Task,
    history: TrainingHistory,
    cells: Sequence[int],
    all_training_rows: Callable[[int], Distribution],
) -> list[Convergence]:
    """Of some cells of a finished task. A cell's rows are asked for only if they are needed."""
    stack = history.trainer.stack

    def member(cell: int) -> Member:
        return Member(stack[cell].exactly_inside(), task.losses[cell], all_training_rows(cell))

    if stack.affine and _minimizes_judged_risk(task):
        found = optimization_of([member(cell) for cell in cells], task.settings.dtype)
        return [_by_search(optimization) for optimization in found]
    return [_by_estimate(task, history, cell, member) for cell in cells]


def _minimizes_judged_risk(task: Task) -> bool:
    """Whether the objective is the surrogate risk itself, under the adversary that judges it."""
    return task.minimizes_risk and (task.objective.adversarial or not task.threat.gamma)


def _by_search(found: Optimization) -> Convergence:
    is_above = found.error.lo > found.tolerance
    is_within = found.error.hi <= found.tolerance
    has_gap = math.isfinite(found.error.hi)
    basis = "duality gap" if has_gap and (is_above or is_within) else "search"
    return Convergence(found.training_risk, found.error.lo, not is_above, basis)


def _by_estimate(
    task: Task, history: TrainingHistory, cell: int, member: Callable[[int], Member]
) -> Convergence:
    learner = task.learners[cell]
    some_rows = history.training_rows[cell]
    late_risks = history.late_training_risks(cell)
    risk = late_risks[-1]
    at_rest = _is_at_rest(late_risks, learner, some_rows, OPTIONS)
    if not _minimizes_judged_risk(task):
        return Convergence(risk, None, at_rest, "estimate")

    # A pass over all rows is dear for a user's network, so some of them must promise a result.
    error = 0.0
    if risk > least_known_risk(learner.loss, some_rows):
        whole = member(cell)
        error = excess_over(least_known_risk(whole.loss, whole.rows), whole)
    if error > tolerance_of(risk, some_rows):
        return Convergence(risk, error, False, "search")
    return Convergence(risk, error, at_rest, "estimate")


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
