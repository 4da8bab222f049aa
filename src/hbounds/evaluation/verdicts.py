"""The rows of `bounds.csv`: each result that speaks of a loss, judged on one measurement."""

import math
from dataclasses import dataclass

from hbounds.evaluation.measurement import Measurement
from hbounds.experiment.loss_axis import LossChoice
from hbounds.interval import Interval
from hbounds.theory.bounds import Bound
from hbounds.theory.general import TOLERANCE, GammaForm, Power, PsiForm
from hbounds.theory.setting import Setting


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
    vacuous: bool | None = None
    pointwise_bound: float | None = None
    transform: str = ""
    premise: str = ""
    psi_verdict: str = ""
    vacuous_because: str = ""
    floor: float | None = None


def judge(
    choice: LossChoice,
    setting: Setting,
    measured: Measurement | None,
    gaps: tuple[Interval, Interval],
) -> list[Verdict]:
    """At least one row. `gaps` are the target's and the surrogate's minimizability gaps."""
    rows = [
        judge_one(bound, setting, measured, gaps, choice.bound or "")
        for bound in choice.results(setting)
    ]
    return rows or [Verdict("none", "printed", "none", "no_bound", "no result speaks of this loss")]


def judge_one(
    bound: Bound,
    setting: Setting,
    measured: Measurement | None,
    gaps: tuple[Interval, Interval],
    expression: str = "",
) -> Verdict:
    key = bound.source, bound.variant, bound.standing(setting)
    if measured is None or measured.surrogate is None:
        return Verdict(*key, "not_applicable", "the cell has no evaluated model")
    if obstacle := bound.obstacle(setting):
        return Verdict(*key, "not_applicable", obstacle)
    if bound.transform is None:
        floor = bound.floor(setting) if bound.floor else None
        return Verdict(*key, "no_bound", f"no bound can fall below {floor:.4g}", floor=floor)

    transform = bound.transform(setting)
    form = GammaForm(transform, bound.epsilon)
    target, surrogate = measured.target.regret, measured.surrogate.regret
    pointwise = [
        part.conditional_regret.non_negative() for part in (measured.target, measured.surrogate)
    ]
    verdict, allowed = form.conclusion(target, surrogate), form.bound(surrogate)
    vacuous, cause = bool(allowed.lo >= 1), ""
    if vacuous:
        at_best = form.bound(gaps[1])
        cause = "gap" if at_best.lo >= 1 else "training" if at_best.hi < 1 else "gap or training"
    psi_verdict = ""
    if isinstance(transform, Power):
        psi_verdict = PsiForm(transform.inverse, bound.epsilon).conclusion(target, surrogate)
    return Verdict(
        *key,
        verdict,
        _open_question(form, target, surrogate, measured) if verdict == "undecided" else "",
        bound_lo=float(allowed.lo - gaps[0].hi),
        bound_hi=float(allowed.hi - gaps[0].lo),
        tightness=_ratio(target.lo, float(allowed.hi)),
        vacuous=vacuous,
        pointwise_bound=form.pointwise_bound(pointwise[1].hi),
        transform=str(transform) if isinstance(transform, Power) else expression,
        premise=form.premise(*pointwise),
        psi_verdict=psi_verdict,
        vacuous_because=cause,
    )


def _ratio(target: float, allowed: float) -> float | None:
    if target <= TOLERANCE and allowed <= TOLERANCE:
        return None
    return target / allowed if allowed else math.inf


def _open_question(
    form: GammaForm, target: Interval, surrogate: Interval, measured: Measurement
) -> str:
    assert measured.surrogate is not None
    if count := len(measured.surrogate.undefined_points):
        return f"the loss gives NaN on this model's scores at {count} of the points"
    if not math.isinf(measured.surrogate.minimum.lo):
        return "the regrets' intervals are too wide; a certificate or a larger budget may settle it"
    numerical = form.conclusion(target, Interval.exact(surrogate.lo))
    return (
        f"C* is numerical; if it is exact the bound is {numerical}; give minimal_risk to settle it"
    )
