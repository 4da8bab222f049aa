"""All that is worked out about one evaluated model, apart from the verdicts."""

from dataclasses import dataclass
from functools import cached_property

from hbounds.analysis.population import Estimate
from hbounds.analysis.regret_split import Split
from hbounds.best_in_class.results import BestInClassFit
from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import ConfidenceInterval
from hbounds.evaluation.results import ATTACK_ONLY, CERTIFIED, Decisions, Measurement, Risk
from hbounds.evaluation.sampling import Sample


@dataclass(frozen=True)
class LossAnalysis:
    """The target or the surrogate: as `measured` on the evaluation points, and on new data.

    What is about the population is None where the rows say nothing of it.
    """

    measured: Risk
    split: Split
    population_risk: Estimate | None = None
    population_estimation_error: Estimate | None = None
    fit_interpolates: bool | None = None


@dataclass(frozen=True)
class ModelAnalysis:
    measured: Measurement
    sample: Sample
    fit: BestInClassFit
    target: LossAnalysis
    surrogate: LossAnalysis

    @property
    def error_basis(self) -> str:
        """Which end of the error the standard error and the balanced error are those of."""
        return ATTACK_ONLY if self.measured.attack_only else CERTIFIED

    @property
    def standard_error(self) -> float:
        return self.sample.standard_error(self._decisions.predicted, self._decisions.robust.lo)

    @property
    def balanced_error(self) -> float:
        attacked, certified = self.measured.summary.balanced_error
        return attacked if self.measured.attack_only else certified

    @cached_property
    def balanced_interval(self) -> ConfidenceInterval:
        return self.sample.balanced_interval(self._decisions.predicted, self._decisions.robust)

    @property
    def class_errors(self) -> Interval:
        decisions = self.measured.decisions
        return self.sample.class_errors(decisions.predicted, decisions.robust)

    @property
    def constant_risk(self) -> float:
        """The target's risk of the best decision that is the same at every point."""
        return self.sample.target.best_constant(self.measured.summary.constant_risks)

    @property
    def fit_interpolates(self) -> bool | None:
        """Whether the best-in-class fit interpolates the evaluation rows, in either loss."""
        known = {self.target.fit_interpolates, self.surrogate.fit_interpolates} - {None}
        return any(known) if known else self.fit.interpolates

    @property
    def no_estimate_because(self) -> str:
        """Why one of the population's estimation errors is only an interval, if it is doubted."""
        errors = (side.population_estimation_error for side in (self.surrogate, self.target))
        return next((error.doubt for error in errors if error and error.doubt), "")

    @property
    def _decisions(self) -> Decisions:
        decisions = self.measured.decisions
        return decisions.as_attacked() if self.measured.attack_only else decisions
