"""The population's risks and estimation errors, from the evaluation rows. docs/proofs.md says why.

R* lies between two fits that are both scored on those rows: one that was fitted to them, and so
is too good, and the reference, which was fitted to the training rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hbounds.analysis.regret_split import Split
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Measurement, Risk, unstacked
from hbounds.evaluation.sampling import Sample


class Estimate(NamedTuple):
    """A confidence interval for a quantity of the population, and any estimate of it."""

    low: float
    high: float
    value: float = math.nan

    def columns(self, name: str) -> dict[str, float]:
        parts = zip(("lo", "hi", "estimate"), self, strict=True)
        return {f"population_{name}_{part}": float(value) for part, value in parts}


@dataclass(frozen=True)
class Side:
    """One model's target or surrogate, with each row's loss under its own labels."""

    name: str
    risk: Risk
    by_row: Interval
    sample: Sample

    def reach(self, values: np.ndarray) -> float:
        span = self.sample.stake.max() if self.name == "target" else None
        return self.sample.reach(values, span)

    def risk_estimate(self, measured: Measurement) -> Estimate:
        (lo, hi), decided = self.risk.risk, measured.decisions
        if self.name == "target":
            return Estimate(*self.sample.risk_interval(decided.predicted, decided.robust), lo)
        least = min(0.0, self.risk.minimum.lo)  # a loss that is not known to be non-negative has −∞
        low = max(least, lo - self.reach(self.by_row.lo))
        return Estimate(low, hi + self.reach(self.by_row.hi), lo if lo > -math.inf else math.nan)

    def regret_estimate(self) -> Estimate:
        """Where the rows have the population's own p(y|x)."""
        (lo, hi), at_points = self.risk.regret, self.risk.conditional_regret
        return Estimate(max(0.0, lo - self.reach(at_points.lo)), hi + self.reach(at_points.hi), lo)

    def fits(self, fit: Mapping[str, Any], *names: str) -> list[Interval]:
        keys = (f"{self.name}_{name}" for name in names)
        return [unstacked(fit[key]) for key in keys if key in fit]

    def error_interval(self, split: Split, fit: Mapping[str, Any]) -> tuple[float, float]:
        # A reference is one fixed member, so the estimation error is at least the lead over it.
        leads = [self.by_row.lo - other.hi for other in self.fits(fit, "reference", "search")]
        low = max([0.0, *(lead.mean() - self.reach(lead) for lead in leads)])
        # The population's minimizer scores no better here than R*'s lower end. In the standard
        # error any fit may stand for it.
        others = [other.lo for other in self.fits(fit, "fit", "reference", "search")]
        reach = max(self.reach(self.by_row.hi - other) for other in others or [0.0])
        return low, split.estimation_error.hi + reach

    def least_risk(self, fit: Mapping[str, Any], unit: float) -> float | None:
        """An estimate of the population's R*. It is NaN where the fit interpolates."""
        if len(fits := self.fits(fit, "fit", "reference")) < 2:
            return None
        (inside, outside), least = (one.lo.mean() for one in fits), self.risk.minimum.hi
        if outside - least > 2 * (inside - least) + 0.01 * unit:
            return math.nan
        # The two err by k/2n and k/2m, in opposite directions.
        between = np.average([inside, outside], weights=[len(self.by_row.lo), fit["rows"]])
        return between - fit.get(f"{self.name}_lead", 0.0)


def sides(measured: Measurement, sample: Sample) -> list[Side]:
    """None on a single draw, which says nothing of a population."""
    rows = measured.by_row(sample) if sample.groups.any() else {}
    return [Side(name, getattr(measured, name), by_row, sample) for name, by_row in rows.items()]


def risk_columns(measured: Measurement, sample: Sample) -> dict[str, Any]:
    found = (s.risk_estimate(measured).columns(f"{s.name}_risk") for s in sides(measured, sample))
    return {name: value for columns in found for name, value in columns.items()}


def error_columns(
    measured: Measurement,
    sample: Sample,
    splits: Mapping[str, Split],
    fit: Mapping[str, Any],
    is_regret: bool,
) -> dict[str, Any]:
    """The estimation error `is_regret` where the set has no gap and p(y|x) is known."""
    row: dict[str, Any] = {}
    for side in sides(measured, sample):
        found = Estimate(*side.error_interval(splits[side.name], fit))
        if is_regret:
            found = side.regret_estimate()
        elif (least := side.least_risk(fit, measured.mean_gain)) is not None:
            row["fit_interpolates"] = row.get("fit_interpolates") or math.isnan(least)
            found = found._replace(value=np.clip(side.risk.risk.lo - least, found.low, found.high))
        row |= found.columns(f"{side.name}_estimation_error")
    return row
