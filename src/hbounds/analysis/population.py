"""The population's risks and estimation errors, from the evaluation rows.

The population's R* lies between the risks of two members, both scored on the n evaluation rows.
The `fitted` one was fitted to those very rows, and so is too good. The `reference` was fitted to
the m training rows, and is too poor. docs/proofs.md has the arguments.

An estimate is withheld, and only its interval is given, for one of three reasons:

- `interpolation`: the reference's regret is above twice the fitted member's, plus 0.01.
- `heavy tail`: the rows' losses seem to have no variance; see `has_heavy_tail`. If they are the
  model's own, the surrogate's upper ends are ∞, and its risk has no estimate either. Only a loss
  that is not `polynomial` is tested: `exp`, `comp_sum` below τ = 1, and a user's own.
- `poor fit`: the fitted member's surrogate risk is above the reference's, and so is no minimum.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hbounds.analysis.regret_split import Split
from hbounds.best_in_class.results import LeastRisk
from hbounds.core.interval import Interval
from hbounds.evaluation.confidence import has_heavy_tail
from hbounds.evaluation.results import Measurement, Risk
from hbounds.evaluation.sampling import Sample

# A fit interpolates the evaluation rows if the reference's regret is above so many times its own,
# plus this share of the mean gain. Both are rules of thumb; benchmarks/estimates.py measures the
# bias of the estimates that they let through.
_INTERPOLATION_RATIO = 2
_INTERPOLATION_SLACK = 0.01
# The fit is no minimizer if it scores worse than the reference by this share of the mean gain.
_FIT_SLACK = 0.002

# Why an estimate cannot be trusted.
INTERPOLATION = "interpolation"
HEAVY_TAIL = "heavy tail"
POOR_FIT = "poor fit"


@dataclass(frozen=True)
class Estimate:
    """A confidence interval for a quantity of the population.

    The `value` is NaN if it is unknown, or if there is a `doubt` about it.
    """

    low: float
    high: float
    value: float = math.nan
    doubt: str = ""


@dataclass(frozen=True)
class PopulationLoss:
    """What the evaluation rows say of one model's target, or of its surrogate, on new data.

    `by_row` [n] is each row's loss under its own labels. `span` is the most by which two rows'
    losses can differ, if the loss is bounded. `unit` is a row's mean gain. Unless the loss is
    `polynomial`, a few rows that the sample missed may hold most of its risk.
    """

    measured: Risk
    by_row: Interval
    sample: Sample
    span: float | None
    risk: Estimate
    unit: float
    polynomial: bool = True

    @classmethod
    def of_target(cls, model: Measurement, sample: Sample) -> "PopulationLoss | None":
        """None on a single draw, which says nothing of a population."""
        if sample.group_count < 2:
            return None
        low, high = sample.risk_interval(model.decisions.predicted, model.decisions.robust)
        risk = Estimate(low, high, model.target.risk.lo)
        by_row = model.target_by_row(sample)
        return cls(model.target, by_row, sample, sample.stake.max(), risk, model.mean_gain)

    @classmethod
    def of_surrogate(
        cls, measured: Risk, sample: Sample, unit: float, polynomial: bool
    ) -> "PopulationLoss | None":
        """None on a single draw, or if the rows' losses were not stored."""
        if sample.group_count < 2 or measured.by_row is None:
            return None
        attacked, certified = measured.risk
        floor = min(0.0, measured.minimum.lo)  # −∞ unless the loss is known to be non-negative
        risk = Estimate(
            low=max(floor, attacked - sample.half_width(measured.by_row.lo)),
            high=certified + sample.half_width(measured.by_row.hi),
            value=attacked if attacked > -math.inf else math.nan,
        )
        population = cls(measured, measured.by_row, sample, None, risk, unit, polynomial)
        return replace(population, risk=population._with_tail(risk))

    def regret(self) -> Estimate:
        """R(h) − E C*, if the rows have the population's own p(y|x)."""
        regret = self.measured.regret
        at_points = self.measured.conditional_regret
        estimate = Estimate(
            low=max(0.0, regret.lo - self._half_width(at_points.lo)),
            high=regret.hi + self._half_width(at_points.hi),
            value=regret.lo,
        )
        return self._with_tail(estimate)

    def estimation_error(self, split: Split, fit: LeastRisk, training_rows: float) -> Estimate:
        """R(h) − R*. Its value is R(h) less the `least_risk`, kept within the interval."""
        # A member that never saw these rows is one fixed member, so R* is at most its risk.
        low = 0.0
        for member in _present(fit.reference, fit.searched):
            excess = self.by_row.lo - member.hi
            low = max(low, excess.mean() - self._half_width(excess))

        # The population's minimizer is fixed too, and here it scores no better than R*'s lower end.
        # Its own losses are unknown, so in the standard error any fit may stand for it.
        members = _present(fit.fitted, fit.reference, fit.searched)
        differences = [self.by_row.hi - member.lo for member in members] or [self.by_row.hi]
        high = split.estimation_error.hi + max(map(self._half_width, differences))

        if fit.fitted is None or fit.reference is None:
            return self._with_tail(Estimate(low, high))
        if doubt := self._doubt_of(fit.fitted, fit.reference):
            return self._with_tail(Estimate(low, high, doubt=doubt))
        error = self.measured.risk.lo - self.least_risk(fit, training_rows)
        return self._with_tail(Estimate(low, high, float(np.clip(error, low, high))))

    def least_risk(self, fit: LeastRisk, training_rows: float) -> float:
        """An estimate of R*: (n·fitted + m·reference) / (n + m), less the search's lead.

        For a smooth loss the fitted risk is too low by k/2n and the reference's too high by k/2m,
        with one k, which cancels.
        """
        assert fit.fitted and fit.reference
        fitted = fit.fitted.lo.mean()
        reference = fit.reference.lo.mean()
        between = np.average([fitted, reference], weights=[len(self.by_row.lo), training_rows])
        return float(between - fit.search_lead)

    def interpolates(self, fitted: Interval, reference: Interval) -> bool:
        """Whether the fitted member is so far below the reference that no k describes both."""
        minimum = self.measured.minimum.hi
        regret = fitted.lo.mean() - minimum
        allowed = _INTERPOLATION_RATIO * regret + _INTERPOLATION_SLACK * self.unit
        return bool(reference.lo.mean() - minimum > allowed)

    def _doubt_of(self, fitted: Interval, reference: Interval) -> str:
        if self.interpolates(fitted, reference):
            return INTERPOLATION
        if self._is_heavy(reference):
            return HEAVY_TAIL
        # The target's two fits may be the cross-entropy's, so either may err more.
        is_target = self.span is not None
        is_worse = fitted.lo.mean() > reference.hi.mean() + _FIT_SLACK * self.unit
        return POOR_FIT if is_worse and not is_target else ""

    def _with_tail(self, estimate: Estimate) -> Estimate:
        """Where the model's losses have a heavy tail, the rows give only a lower end."""
        if self._is_heavy(self.by_row):
            return Estimate(estimate.low, math.inf, doubt=HEAVY_TAIL)
        return estimate

    def _is_heavy(self, by_row: Interval) -> bool:
        return not self.polynomial and has_heavy_tail(by_row.lo, self.unit or 1.0)

    def _half_width(self, values: np.ndarray) -> float:
        return self.sample.half_width(values, self.span)


def _present(*members: Interval | None) -> list[Interval]:
    return [member for member in members if member is not None]
