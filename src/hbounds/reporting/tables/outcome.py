"""What is known of one cell, which is what the tables' columns are read from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hbounds.analysis.assessment import Assessment, Member
from hbounds.analysis.model_analysis import ModelAnalysis
from hbounds.best_in_class.results import BestInClassFit
from hbounds.config.grid import Cell
from hbounds.config.methods import Method
from hbounds.data.dataset import Description
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.theory.finite_sample import Covering
from hbounds.theory.loss_choice import LossChoice

if TYPE_CHECKING:
    from hbounds.evaluation.distribution import Distribution

_CHANCE = 0.1  # the share by which a risk may differ between two samples without any overfitting


@dataclass
class Outcome:
    """A cell of a sweep. `collect` fills it in from the store, as far as the jobs have got."""

    cell: Cell
    method: Method
    status: str
    reason: str
    data: Description | None = None
    majority_error: float | None = None  # the 0/1 error of always predicting the commonest class
    sample: Sample | None = None
    training: dict[str, Any] = field(default_factory=dict)  # the values in its model's record
    by_gamma: dict[float, Measurement] = field(default_factory=dict)
    fit: BestInClassFit | None = None
    assessment: Assessment = field(default_factory=lambda: Assessment([]))
    validation_risk: float | None = None
    selected: bool = True
    chosen: str = ""  # what its method selected, over all folds

    @property
    def measured(self) -> Measurement | None:
        """At the γ that it was trained at."""
        return self.by_gamma.get(self.cell.gamma)

    @property
    def undertrained(self) -> bool | None:
        """Whether it has not converged, and its sample is not the greater cause of its risk."""
        if "converged" not in self.training or not (self.measured and self.measured.surrogate):
            return None
        if "optimization_error" not in self.training:  # formats 1 to 3 cannot tell the two apart
            return not self.training["converged"]
        training_risk = self.training["training_risk"]
        generalization_gap = self.measured.surrogate.risk.lo - training_risk
        optimization_error = self.training["optimization_error"] or 0.0
        overfits = generalization_gap > optimization_error + _CHANCE * abs(training_risk)
        return not (self.training["converged"] or overfits)

    @property
    def member(self) -> Member:
        """As the analysis takes it."""
        cell = self.cell
        data = self.data
        # The finite-sample bound takes the training rows to be drawn from the population.
        is_drawn_alike = data is not None and cell.dataset.has_one_distribution(data)
        covering = self.training.get("covering") if is_drawn_alike else None
        return Member(
            hypothesis=cell.hypothesis.set,
            loss=cell.loss_on(data) if data and self.measured else cell.loss,
            weighted=cell.weighted,
            gamma=cell.gamma,
            gapless=cell.gapless,
            by_gamma=self.by_gamma,
            fit=self.fit,
            knows_p=cell.dataset.spec.knows_p,
            covering=Covering(**covering) if covering else None,
            effective_train_share=data.effective_train_share if data else 1.0,
        )

    @property
    def constant_risk(self) -> float | None:
        """The target's risk of the best constant decision. For the 0/1 target it needs no model."""
        if self.cell.target.is_zero_one:
            return self.majority_error
        if self.measured is None or self.sample is None:
            return None
        return self.sample.target.best_constant(self.measured.summary.constant_risks)

    def fail(self, reason: str) -> None:
        """None of its numbers is reported."""
        self.status = "failed"
        self.reason = reason
        self.by_gamma = {}
        self.fit = None


@dataclass(frozen=True)
class NetworkOutcome:
    """A model that belongs to no sweep, as `hb.evaluate` and `hb.audit` are given."""

    loss: LossChoice
    distribution: Distribution
    classes: int
    model: ModelAnalysis


def model_warnings(measured: Measurement, gamma: float) -> Iterator[str]:
    """What a reader should know before trusting a model's numbers."""
    summary = measured.summary
    points = len(measured.decisions.predicted)
    if measured.is_constant and points > 1:
        yield "hands every row over" if summary.abstention_rate else "predicts one class"
    if summary.masked_gradients:
        yield (
            "masked gradients: a search without them broke points that PGD could not, so the "
            "true error may be higher still; raise evaluation.queries"
        )
    if summary.uncovered:
        yield f"attacks alone, with no certificate: {summary.uncovered}"
    if summary.rows_left_out:
        yield _left_out(summary.rows_left_out, points, "error", "branches")
    if summary.loss_rows_left_out:
        yield _left_out(summary.loss_rows_left_out, points, "loss", "loss_branches")

    surrogate = measured.surrogate
    if surrogate is None:
        return
    if len(surrogate.undefined_points):
        yield "its loss gives NaN on some evaluation points, so the surrogate risk is unknown"
    elif gamma and surrogate.risk.hi == math.inf and not summary.uncovered:
        yield "no certificate covers its loss, so upper ends are trivial"
    if surrogate.minimum.lo == -math.inf:
        yield "C* is numerical, so the surrogate regret has no upper end"


def _left_out(count: int, points: int, risk: str, budget: str) -> str:
    return (
        f"the budget left {count:,} of {points:,} rows out of the {risk}'s certificate: "
        f"raise evaluation.{budget} to narrow it"
    )
