"""Judging each result that speaks of a loss on one model.

A bound says that target regret ≤ Γ(surrogate regret). Both regrets are intervals, so it `holds`,
is `violated`, or is `undecided`. One that is undecided is judged once more, on estimates, and that
verdict is labelled so. The paper's form of the same inequality is

    target estimation error ≤ Γ(surrogate estimation error + surrogate gap) − target gap.

`tightness` is the target regret's lower end over Γ of the surrogate regret's upper end. A bound is
`vacuous` if Γ of the lower end reaches `worst_regret`; `vacuity.py` finds the cause.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from hbounds.analysis.judged_model import JudgedModel, RegretBound
from hbounds.analysis.vacuity import cause_of_vacuity
from hbounds.core.interval import Interval
from hbounds.evaluation.results import ATTACK_ONLY, CERTIFIED, ESTIMATE
from hbounds.theory.bounds import Bound
from hbounds.theory.finite_sample import independent_rows
from hbounds.theory.general import TOLERANCE, Comparison, GammaForm, PsiForm
from hbounds.theory.setting import Setting, complete, range_declared

JUDGED = ["holds", "violated", "undecided"]  # the verdicts on a bound that applies

_SUM_ROUNDING = 1e-12  # of a sum of gains, as a share of the mean gain
_LEAST_GAIN = 1e-100  # stands for a gain of 0, by which Γ's argument cannot be divided


@dataclass(frozen=True)
class FiniteSampleBound:
    """A bound on the population's target regret. Where it is vacuous, the rows that would do."""

    regret: float
    rows_needed: float | None


@dataclass(frozen=True)
class Verdict:
    """One result, held against one model. What follows the `reason` is set only where it applies.

    `regret_bound` is Γ(surrogate regret). `error_bound` is that less the target's gap, and so
    bounds the target's estimation error. `premise` is the verdict on the same inequality at every
    point, and `psi_verdict` that on its Ψ form.
    """

    theorem: str
    variant: str
    standing: str
    verdict: str
    reason: str = ""
    basis: str = ""
    transform: str = ""
    scale: float | None = None
    regret_bound: Interval | None = None
    error_bound: Interval | None = None
    error_bound_estimate: float | None = None
    tightness: float | None = None
    tightness_basis: str = ""
    vacuous: bool | None = None
    vacuous_because: str = ""
    premise: str = ""
    pointwise_bound: float | None = None
    psi_verdict: str = ""
    floor: float | None = None  # of a negative result
    finite_sample: FiniteSampleBound | None = None


def judge(results: Sequence[Bound], setting: Setting, model: JudgedModel | None) -> list[Verdict]:
    """A verdict for each result, after one that says so if none of them is general."""
    verdicts = [_judge_one(bound, setting, model) for bound in results]
    if any(bound.general for bound in results):
        return verdicts
    nothing = Verdict("none", "printed", "none", "no_bound", "no theorem speaks of this loss")
    return [nothing, *verdicts]


def _judge_one(bound: Bound, setting: Setting, model: JudgedModel | None) -> Verdict:
    unjudged = Verdict(bound.source, bound.variant, bound.standing(setting), "not_applicable")
    if model is None:
        return replace(unjudged, reason="the cell has no evaluated model")
    obstacle = bound.obstacle(setting)
    if obstacle:
        return replace(unjudged, reason=obstacle)
    if bound.transform is None:
        floor = bound.floor(setting) if bound.floor else None
        reason = f"no bound can fall below {floor:.4g}"
        return replace(unjudged, verdict="no_bound", reason=reason, floor=floor)

    basis = CERTIFIED
    if bound.estimated:
        basis = ESTIMATE
    elif model.minimum_source == "supplied":
        basis = "supplied"
    verdict = _compare(bound, setting, model, basis)
    verdict = replace(verdict, finite_sample=_finite_sample_bound(bound, setting, model))
    if verdict.verdict == "undecided":
        return _settled_by_estimates(verdict, bound, setting, model)
    return verdict


def _compare(bound: Bound, setting: Setting, model: JudgedModel, basis: str) -> Verdict:
    """Hold the target regret against Γ(surrogate regret)."""
    regret_bound = RegretBound.of(bound, setting, model.measured)
    form = regret_bound.form
    surrogate = model.surrogate
    allowed = regret_bound.at(surrogate.risk, surrogate.minimum)
    with_tolerance = regret_bound.at(surrogate.risk, surrogate.minimum, form.tolerance)
    outcome = Comparison(model.target.regret, with_tolerance).verdict
    tightness, tightness_basis = _tightness(model, allowed, outcome, basis)

    measured = model.measured
    worst_regret = measured.summary.worst_regret - _SUM_ROUNDING * measured.mean_gain
    vacuous = bool(allowed.lo >= worst_regret)
    verdict = Verdict(
        theorem=bound.source,
        variant=bound.variant,
        standing=bound.standing(setting),
        verdict=outcome,
        basis=basis,
        transform="Γ_H(r)" if regret_bound.set_form else str(form.transform),
        scale=form.scale,
        regret_bound=_of_floats(allowed),
        error_bound=_of_floats(allowed - model.target_split.gap),
        error_bound_estimate=float(allowed.lo - model.target_split.gap_estimate),
        tightness=tightness,
        tightness_basis=tightness_basis,
        vacuous=vacuous,
        vacuous_because=cause_of_vacuity(regret_bound, model, worst_regret) if vacuous else "",
        psi_verdict=_psi_verdict(form, model),
    )
    return _with_pointwise(verdict, form, model) if bound.general else verdict


def _of_floats(interval: Interval) -> Interval:
    return Interval(float(interval.lo), float(interval.hi))


def _tightness(
    model: JudgedModel, allowed: Interval, outcome: str, basis: str
) -> tuple[float | None, str]:
    """The target regret over what is allowed, and what that ratio rests on. 0/0 gives None."""
    regret = model.target.regret
    uncertified = model.measured.attack_only or model.surrogate.risk.hi == math.inf
    if outcome != "violated" and (uncertified or allowed.hi == math.inf):
        # The certain ratio would be 0 or near it, whatever the model. So take the lower ends.
        basis = ATTACK_ONLY if uncertified else ESTIMATE
        allowed = Interval.exact(allowed.lo)
        undefined = allowed.hi <= TOLERANCE
    else:
        undefined = max(regret.lo, allowed.hi) <= TOLERANCE
    if undefined:
        return None, basis
    return Comparison(regret, allowed).tightness, basis


def _psi_verdict(form: GammaForm, model: JudgedModel) -> str:
    """On Ψ(target regret) ≤ surrogate regret (Theorems 1, 4 and 12), where Γ has an inverse Ψ."""
    psi = getattr(form.transform, "inverse", None)
    if psi is None:
        return ""
    target_regret = model.target.regret / form.scale
    surrogate_regret = model.surrogate.regret / form.scale
    return PsiForm(psi, form.epsilon).conclusion(target_regret, surrogate_regret).verdict


def _with_pointwise(verdict: Verdict, form: GammaForm, model: JudgedModel) -> Verdict:
    """Add what the bound says at each point, before Jensen's inequality takes the mean."""
    gains = model.measured.gains
    mass = model.measured.surrogate_mass
    if mass is not None:
        form = replace(form, scale=mass.clip(min=_LEAST_GAIN), tolerance=TOLERANCE * mass)
    target_regrets = model.target.conditional_regret.non_negative()
    surrogate_regrets = model.surrogate.conditional_regret.non_negative()
    largest_regrets = 1.0 if gains is None else gains
    return replace(
        verdict,
        premise=form.premise(target_regrets, surrogate_regrets).verdict,
        pointwise_bound=form.pointwise_bound(surrogate_regrets.hi, largest_regrets),
    )


def _settled_by_estimates(
    undecided: Verdict, bound: Bound, setting: Setting, model: JudgedModel
) -> Verdict:
    """Take a numerical C*, and then the attacks' risks too, as exact, until that decides."""
    undefined_points = len(model.surrogate.undefined_points)
    if undefined_points:
        reason = f"the loss gives NaN on this model's scores at {undefined_points} points"
        return replace(undecided, reason=reason)

    assumptions = []
    if model.minimum_source == "numerical" and range_declared(setting):
        assumptions.append("the numerical C* as exact")
        model = model.with_minimum_as_found()
        estimate = _compare(bound, setting, model, ESTIMATE)
        if estimate.verdict != "undecided":
            reason = f"an estimate, which takes {assumptions[0]}; minimal_risk would settle it"
            return replace(estimate, reason=reason)

    # On a complete set a bound holds for any set of perturbations, such as the points found. The
    # set bound does not: it is proved for the whole ball.
    is_set_bound = RegretBound.of(bound, setting, model.measured).set_form is not None
    if setting.adversarial and complete(setting) and not is_set_bound:
        assumptions.insert(0, "the attack's points for the whole ball")
        estimate = _compare(bound, setting, model.as_attacked(), ESTIMATE)
        if estimate.verdict != "undecided":
            taken = " and ".join(assumptions)
            return replace(
                undecided,
                verdict=estimate.verdict,
                reason=f"an estimate, which takes {taken}; a certificate would settle it",
                basis=ESTIMATE,
                tightness=estimate.tightness,
                tightness_basis=ATTACK_ONLY if model.measured.attack_only else ESTIMATE,
            )

    reason = "the regrets' intervals are too wide; a certificate or a larger budget may settle it"
    return replace(undecided, reason=reason)


def _finite_sample_bound(
    bound: Bound, setting: Setting, model: JudgedModel
) -> FiniteSampleBound | None:
    """Γ(an upper limit of the population's surrogate risk − a lower limit of its E C*).

    The first comes from the training risk by covering the set, and the second from the evaluation
    rows by Hoeffding's inequality. Each gets half of the chance of being wrong.
    """
    covering = model.covering
    sample = model.sample
    if covering is None or sample is None or bound.kind != "theorem":
        return None
    setting = setting.in_population()
    if bound.obstacle(setting):
        return None
    transform: Any = bound.form(setting).transform  # linear, so that class weights change nothing
    delta = sample.level / 2
    rows = independent_rows(sample.groups, len(sample.groups))
    minimum = covering.least_mean(model.surrogate.minimum.lo, rows, delta)
    allowed = transform(max(0.0, covering.population_risk(delta) - minimum))

    worst_regret = model.measured.summary.worst_regret
    if allowed < worst_regret:
        return FiniteSampleBound(allowed, rows_needed=None)
    vacuous_risk = minimum + transform.inverse(worst_regret)
    return FiniteSampleBound(allowed, covering.rows_for(vacuous_risk, delta))
