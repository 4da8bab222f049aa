"""The rows of `bounds.csv`: each result that speaks of a loss, judged on one measurement."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from hbounds.evaluation.measurement import BASES, Measurement, Risk
from hbounds.interval import Interval
from hbounds.theory.bounds import Bound
from hbounds.theory.general import TOLERANCE, Comparison, GammaForm, PsiForm
from hbounds.theory.setting import Setting, range_declared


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


@dataclass(frozen=True)
class Case:
    """A model as the judge sees it. `gaps` are the target's and the surrogate's.

    `minimum_source` says where the surrogate's C* comes from, as `Loss.minimum_source` does.
    """

    measured: Measurement
    gaps: tuple[Interval, Interval]
    minimum_source: str
    target_gap_estimate: float = 0.0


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

    form, surrogate = bound.form(setting), case.measured.surrogate
    basis = "supplied" if case.minimum_source == "supplied" else "certified"
    basis = "estimate" if bound.estimated else basis
    row = _against(key, form, case, surrogate, basis, bound.general)
    if row.verdict != "undecided":
        return row
    if count := len(surrogate.undefined_points):
        return replace(row, reason=f"the loss gives NaN on this model's scores at {count} points")
    if case.minimum_source == "numerical" and range_declared(setting):
        found = surrogate.with_minimum_as_found()
        estimate = _against(key, form, case, found, "estimate", bound.general)
        if estimate.verdict != "undecided":
            why = "an estimate, which takes the numerical C* as exact; minimal_risk would settle it"
            return replace(estimate, reason=why)
    why = "the regrets' intervals are too wide; a certificate or a larger budget may settle it"
    return replace(row, reason=why)


def _against(
    key: tuple[str, str, str], form: GammaForm, case: Case, risk: Risk, basis: str, general: bool
) -> Verdict:
    target, surrogate, gaps = case.measured.target, risk.regret, case.gaps
    gains, unit = case.measured.gains, case.measured.mean_gain
    worst = case.measured.summary.worst_regret - 1e-12 * unit
    at_points = form = replace(form, tolerance=TOLERANCE * max(1.0, unit))
    if general and gains is not None and case.measured.summary.weighted:
        form = replace(form, scale=unit or 1.0)
        at_points = replace(form, scale=gains.clip(min=1e-100), tolerance=TOLERANCE * gains)
    most = 1.0 if gains is None else gains
    pointwise = target.conditional_regret.non_negative(), risk.conditional_regret.non_negative()
    allowed = form.bound(surrogate)
    vacuous, cause = bool(allowed.lo >= worst), ""
    if vacuous:
        at_best = form.bound(gaps[1])
        causes = {
            "loss": form.bound(Interval.exact(0.0)).lo >= worst > 0,
            "gap": at_best.hi >= worst and at_best.lo >= 0.99 * worst,
            "training": at_best.hi < worst,
        }
        cause = next(filter(causes.get, causes), "gap or training")
    psi_verdict = ""
    if psi := getattr(form.transform, "inverse", None):
        regrets = target.regret / form.scale, surrogate / form.scale
        psi_verdict = PsiForm(psi, form.epsilon).conclusion(*regrets).verdict
    verdict = form.conclusion(target.regret, surrogate).verdict
    attacked = case.measured.attack_only or risk.risk.hi == math.inf
    # The certain ratio would be 0 or near it, whatever the model.
    guessed = verdict != "violated" and (attacked or allowed.hi == math.inf)
    against = Interval.exact(allowed.lo) if guessed else allowed
    undefined = max(0.0 if guessed else target.regret.lo, against.hi) <= TOLERANCE
    return Verdict(
        *key,
        verdict,
        bound_lo=float(allowed.lo - gaps[0].hi),
        bound_hi=float(allowed.hi - gaps[0].lo),
        tightness=None if undefined else Comparison(target.regret, against).tightness,
        tightness_basis=BASES[True] if guessed and attacked else "estimate" if guessed else basis,
        vacuous=vacuous,
        pointwise_bound=at_points.pointwise_bound(pointwise[1].hi, most) if general else None,
        transform=str(form.transform),
        premise=at_points.premise(*pointwise).verdict if general else "",
        psi_verdict=psi_verdict,
        vacuous_because=cause,
        basis=basis,
        bound_estimate=float(allowed.lo - case.target_gap_estimate),
        regret_bound_lo=float(allowed.lo),
        regret_bound_hi=float(allowed.hi),
        mean_gain=form.scale,
    )
