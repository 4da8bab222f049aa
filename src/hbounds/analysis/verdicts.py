"""The rows of `bounds.csv`: each result that speaks of a loss, judged on one measurement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hbounds.analysis.regret_split import Split
from hbounds.core.interval import Interval
from hbounds.evaluation.results import BASES, Measurement, Risk
from hbounds.evaluation.sampling import Sample
from hbounds.theory.bounds import SET_BOUND, Bound
from hbounds.theory.finite_sample import Covering, independent_rows
from hbounds.theory.general import TOLERANCE, Comparison, GammaForm, PsiForm
from hbounds.theory.setting import Setting, complete, range_declared


@dataclass(frozen=True)
class Verdict:
    """The fields are the table's columns; docs/outputs.md explains them."""

    theorem: str
    variant: str
    standing: str
    verdict: str
    reason: str = ""
    bound_lo: float | None = None
    bound_hi: float | None = None
    tightness: float | None = None
    tightness_basis: str = ""
    vacuous: bool | None = None
    pointwise_bound: float | None = None
    transform: str = ""
    premise: str = ""
    psi_verdict: str = ""
    vacuous_because: str = ""
    floor: float | None = None
    basis: str = ""
    regret_bound_lo: float | None = None
    regret_bound_hi: float | None = None
    bound_estimate: float | None = None
    mean_gain: float | None = None
    finite_sample_bound: float | None = None
    finite_sample_rows_estimate: float | None = None


@dataclass(frozen=True)
class Case:
    """A model as the judge sees it. `splits` are the target's and the surrogate's.

    `minimum_source` says where the surrogate's C* comes from, as `Loss.minimum_source` does.
    Where no fit has looked for the best member, `unsplit` is the cause of a vacuous bound that
    the intervals cannot put down to the gap or to training.
    """

    measured: Measurement
    splits: tuple[Split, Split]
    minimum_source: str
    unsplit: str = ""
    covering: Covering | None = None
    sample: Sample | None = None


@dataclass(frozen=True)
class Allowance:
    """The target regret that one result allows. `of_set` bounds the target risk itself."""

    form: GammaForm
    of_set: GammaForm | None
    target_minimum: float

    @classmethod
    def of(cls, bound: Bound, setting: Setting, measured: Measurement) -> "Allowance":
        unit = measured.mean_gain
        form = replace(bound.form(setting), tolerance=TOLERANCE * max(1.0, unit))
        if bound.general and measured.summary.weighted:
            form = replace(form, scale=unit or 1.0)
        of_set = GammaForm(setting.set_bound) if bound.source == SET_BOUND else None
        return cls(form, of_set, measured.target.minimum.lo)

    def __call__(self, risk: Interval, minimum: Interval, slack: float = 0.0) -> Interval:
        """From the surrogate's risk and its E C*."""
        allowed = self.form.bound((risk - minimum).non_negative(), slack)
        if self.of_set is None:
            return allowed
        own = self.of_set.bound(risk, slack) - Interval.exact(self.target_minimum)
        # An attack can find less than any member risks, where the bound is below 0.
        own = Interval(np.minimum(own.hi, np.maximum(own.lo, 0.0)), own.hi)
        return Interval(*map(np.minimum, allowed, own))


def judge(results: Sequence[Bound], setting: Setting, case: Case | None) -> list[Verdict]:
    """A row for each result, after one that says so if none of them is general."""
    rows = [_judge_one(bound, setting, case) for bound in results]
    nothing = Verdict("none", "printed", "none", "no_bound", "no theorem speaks of this loss")
    return rows if any(bound.general for bound in results) else [nothing, *rows]


def _judge_one(bound: Bound, setting: Setting, case: Case | None) -> Verdict:
    key = bound.source, bound.variant, bound.standing(setting)
    if case is None or case.measured.surrogate is None:
        return Verdict(*key, "not_applicable", "the cell has no evaluated model")
    if obstacle := bound.obstacle(setting):
        return Verdict(*key, "not_applicable", obstacle)
    if bound.transform is None:
        floor = bound.floor(setting) if bound.floor else None
        return Verdict(*key, "no_bound", f"no bound can fall below {floor:.4g}", floor=floor)

    allowance, surrogate = Allowance.of(bound, setting, case.measured), case.measured.surrogate
    basis = "supplied" if case.minimum_source == "supplied" else "certified"
    basis = "estimate" if bound.estimated else basis
    row = _against(key, allowance, case, surrogate, basis, bound.general)
    if case.covering and bound.kind == "theorem":
        row = replace(row, **_in_population(bound, setting.in_population(), case))
    if row.verdict != "undecided":
        return row
    if count := len(surrogate.undefined_points):
        return replace(row, reason=f"the loss gives NaN on this model's scores at {count} points")
    takes = []
    if case.minimum_source == "numerical" and range_declared(setting):
        surrogate, takes = surrogate.with_minimum_as_found(), ["the numerical C* as exact"]
        estimate = _against(key, allowance, case, surrogate, "estimate", bound.general)
        if estimate.verdict != "undecided":
            return replace(
                estimate,
                reason=f"an estimate, which takes {takes[0]}; minimal_risk would settle it",
            )
    # On a complete set a bound holds for any set of perturbations, such as the points found.
    if setting.adversarial and complete(setting) and not allowance.of_set:
        attacked = replace(case.measured, target=case.measured.target.as_attacked())
        found = replace(case, measured=attacked), surrogate.as_attacked(), "estimate"
        estimate = _against(key, allowance, *found, bound.general)
        if estimate.verdict != "undecided":
            taken = " and ".join(["the attack's points for the whole ball", *takes])
            why = f"an estimate, which takes {taken}; a certificate would settle it"
            row = replace(row, verdict=estimate.verdict, basis="estimate", reason=why)
            basis = BASES[True] if case.measured.attack_only else "estimate"
            return replace(row, tightness=estimate.tightness, tightness_basis=basis)
    why = "the regrets' intervals are too wide; a certificate or a larger budget may settle it"
    return replace(row, reason=why)


def _in_population(bound: Bound, setting: Setting, case: Case) -> dict[str, Any]:
    """Half of the risk of being wrong goes to the training risk, and half to E C*."""
    covering, sample, surrogate = case.covering, case.sample, case.measured.surrogate
    if not (covering and sample and surrogate) or bound.obstacle(setting):
        return {}
    transform: Any = bound.form(setting).transform  # linear, so that class weights change nothing
    delta, rows = sample.level / 2, independent_rows(sample.groups, len(sample.groups))
    least = covering.least_mean(surrogate.minimum.lo, rows, delta)
    allowed = transform(max(0.0, covering.population_risk(delta) - least))
    worst = case.measured.summary.worst_regret
    needed = covering.rows_for(least + transform.inverse(worst), delta)
    return {
        "finite_sample_bound": allowed,
        "finite_sample_rows_estimate": needed if allowed >= worst else None,
    }


def _cause(allowance: Allowance, case: Case, risk: Risk, worst: float) -> str:
    """Of a vacuous bound: the part of the regret that alone would make it so, or the larger."""
    least, regret, split = Interval.exact(risk.minimum.hi), risk.regret.lo, case.splits[1]

    def vacuous_at(gap: float) -> bool:
        return bool(allowance(Interval.exact(least.hi + gap), least).lo >= 0.99 * worst)

    def blamed(gap: float) -> str:
        by_error = allowance.form.bound(Interval.exact(max(0.0, regret - gap))).lo >= worst
        if vacuous_at(gap):
            return "gap and training" if by_error else "gap"
        return "training" if by_error or allowance.of_set or 2 * gap < regret else "gap"

    inconsistent = allowance.form.bound(Interval.exact(0.0)).lo >= worst > 0
    if inconsistent and (not allowance.of_set or vacuous_at(split.gap_estimate)):
        return "loss"
    if not (case.unsplit or math.isnan(split.gap_estimate)):
        return blamed(split.gap_estimate)
    low, high = (blamed(min(gap, regret)) for gap in split.gap)
    return low if low == high else case.unsplit or "gap or training"


def _against(
    key: tuple[str, str, str],
    allowance: Allowance,
    case: Case,
    risk: Risk,
    basis: str,
    general: bool,
) -> Verdict:
    target, form, split = case.measured.target, allowance.form, case.splits[0]
    gains, unit = case.measured.gains, case.measured.mean_gain
    worst, at_points = case.measured.summary.worst_regret - 1e-12 * unit, form
    if general and gains is not None and case.measured.summary.weighted:
        at_points = replace(form, scale=gains.clip(min=1e-100), tolerance=TOLERANCE * gains)
    most = 1.0 if gains is None else gains
    pointwise = target.conditional_regret.non_negative(), risk.conditional_regret.non_negative()
    allowed = allowance(risk.risk, risk.minimum)
    vacuous, psi_verdict = bool(allowed.lo >= worst), ""
    if psi := getattr(form.transform, "inverse", None):
        regrets = target.regret / form.scale, risk.regret / form.scale
        psi_verdict = PsiForm(psi, form.epsilon).conclusion(*regrets).verdict
    verdict = Comparison(target.regret, allowance(risk.risk, risk.minimum, form.tolerance)).verdict
    attacked = case.measured.attack_only or risk.risk.hi == math.inf
    # The certain ratio would be 0 or near it, whatever the model.
    guessed = verdict != "violated" and (attacked or allowed.hi == math.inf)
    against = Interval.exact(allowed.lo) if guessed else allowed
    undefined = max(0.0 if guessed else target.regret.lo, against.hi) <= TOLERANCE
    return Verdict(
        *key,
        verdict,
        bound_lo=float(allowed.lo - split.gap.hi),
        bound_hi=float(allowed.hi - split.gap.lo),
        tightness=None if undefined else Comparison(target.regret, against).tightness,
        tightness_basis=BASES[True] if guessed and attacked else "estimate" if guessed else basis,
        vacuous=vacuous,
        pointwise_bound=at_points.pointwise_bound(pointwise[1].hi, most) if general else None,
        transform="Γ_H(r)" if allowance.of_set else str(form.transform),
        premise=at_points.premise(*pointwise).verdict if general else "",
        psi_verdict=psi_verdict,
        vacuous_because=_cause(allowance, case, risk, worst) if vacuous else "",
        basis=basis,
        bound_estimate=float(allowed.lo - split.gap_estimate),
        regret_bound_lo=float(allowed.lo),
        regret_bound_hi=float(allowed.hi),
        mean_gain=form.scale,
    )
