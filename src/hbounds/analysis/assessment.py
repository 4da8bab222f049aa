"""The one path from models to columns and verdicts.

`assess` is `measure` and then `conclude`. A sweep stores what is measured, and concludes when it
tabulates, from all the members of a set that it has and without PyTorch.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hbounds.analysis import population
from hbounds.analysis.bound_curves import BoundCurves
from hbounds.analysis.regret_split import BestInClass
from hbounds.analysis.verdicts import Case, Verdict, judge
from hbounds.core.errors import InputError, Unsound
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.theory.envelope import Envelope
from hbounds.theory.finite_sample import Covering
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.setting import Setting

if TYPE_CHECKING:
    from hbounds.evaluation.distribution import Distribution
    from hbounds.hypotheses.stack import Stack

_MOST_TERMS = 5000**2


@dataclass(frozen=True)
class Problem:
    """A distribution, the rows that it was pooled from, and a loss for each model."""

    on: Distribution
    sample: Sample
    losses: Sequence[LossChoice]
    settings: EvaluationSettings = field(default_factory=EvaluationSettings)


@dataclass(frozen=True)
class Member:
    """A model of a set, as measured at each γ attacked, with what a `fit` found of its R*.

    In a `gapless` set R* is E C*. A member with no measurement still has its rows of verdicts.
    """

    hypothesis: HypothesisSet
    loss: LossChoice
    weighted: bool
    gamma: float
    gapless: bool
    by_gamma: Mapping[float, Measurement] = field(default_factory=dict)
    fit: Mapping[str, Any] = field(default_factory=dict)
    knows_p: bool = False  # the rows have the population's own p(y|x)
    covering: Covering | None = None

    @property
    def measured(self) -> Measurement | None:
        return self.by_gamma.get(self.gamma)

    @property
    def deciders(self) -> Hashable:
        """The members whose decisions it could make, which is all that the target's R* asks."""
        form, zero_sum = self.hypothesis.for_loss(self.loss.spec.zero_sum), self.loss.spec.zero_sum
        return form, zero_sum and not form.unbounded()


@dataclass(frozen=True)
class Assessment:
    """Of `cells.csv`, the `columns` that need no R*, and those that do. A `failure` has none."""

    verdicts: list[Verdict]
    measured: Measurement | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    split_columns: dict[str, Any] = field(default_factory=dict)
    failure: str = ""
    frontier: list[dict[str, Any]] = field(default_factory=list)  # given for one member of a kind
    bound_curves: list[dict[str, Any]] = field(default_factory=list)


def assess(models: Stack, problem: Problem) -> list[Assessment]:
    """Of a float64 stack, as members of the set of all functions."""
    from hbounds.evaluation.measure import measure

    on, gamma = problem.on, problem.on.threat.gamma
    if (labels := on.outputs if gamma else on.widest) * on.outputs > _MOST_TERMS:
        cure = "use gamma=0" if gamma else "keep only each row's likeliest labels"
        raise InputError(
            f"{labels:,} labels against {on.outputs:,} classes are past the limit of "
            f"{_MOST_TERMS:,} terms for a row; {cure}, or use fewer classes"
        )
    found = measure(models, [loss.spec.build() for loss in problem.losses], on, problem.settings)
    # Among all functions, certain labels are separable, and only an adversary can open a gap.
    fit = {"separates": on.certain}
    members = [
        Member(on.hypothesis, loss, on.weighted, gamma, not gamma, {gamma: measured}, fit)
        for loss, measured in zip(problem.losses, found, strict=True)
    ]
    assessments = conclude(members, problem.sample)
    if failure := max(one.failure for one in assessments):
        raise Unsound(failure)
    return assessments


def conclude(members: Sequence[Member], sample: Sample | None) -> list[Assessment]:
    """For members of one set, on one distribution. Each bounds R* for the others."""
    known = BestInClass()
    for member in members:
        _contribute(member, known)
    realizable = any(m.fit.get("separates") for m in members)
    realizable |= any(m.measured.summary.separates for m in members if m.measured)
    shown: set[Hashable] = set()
    return [_conclusion(member, known, sample, realizable, shown) for member in members]


def _conclusion(
    member: Member,
    known: BestInClass,
    sample: Sample | None,
    realizable: bool,
    shown: set[Hashable],
) -> Assessment:
    """`shown` has the losses and γ whose frontier has been checked and given."""
    spec, gamma, measured = member.loss.spec, member.gamma, member.measured
    outputs = sample.gain.shape[1] if sample else 3
    setting = Setting(outputs, spec.parameters, gamma > 0, member.hypothesis.origin_range or 0)
    setting = replace(setting, picks=(picks := sample.target.picks if sample else 1))
    unjudged = Assessment(judge(member.loss.results(setting), setting, None))
    if not (measured and measured.surrogate and sample):
        return unjudged
    fit = member.fit
    rows: tuple[list[dict[str, Any]], ...] = ()
    setting = measured.setting(outputs, spec.parameters, member.hypothesis, gamma)
    lines = Envelope(*fit["set_bound"]) if "set_bound" in fit else None
    setting = replace(setting, realizable=realizable, set_bound=lines, picks=picks)
    results, source = member.loss.results(setting), spec.build().minimum_source
    unsplit = "" if member.gapless or "surrogate_fit" in fit else "gap or training"
    unsplit = unsplit if fit else unsplit and "no fit"
    try:
        target = known.split(member.deciders, gamma, measured.target, member.gapless)
        surrogate = known.split((spec, member.weighted), gamma, measured.surrogate, member.gapless)
        case = Case(measured, (target, surrogate), source, unsplit, member.covering, sample)
        if "frontier" in fit and (kind := (member.loss, gamma)) not in shown:
            ceilings = BoundCurves(case, setting, results)
            rows = ceilings.frontier(fit), ceilings.curves()
            shown.add(kind)
    except Unsound as error:
        return replace(unjudged, failure=str(error))
    verdicts = judge(results, setting, case)
    columns, splits = measured.columns(sample), {"target": target, "surrogate": surrogate}
    of_splits = target.columns("target") | surrogate.columns("surrogate")
    if not member.hypothesis.tabular:  # whose members have no scores at any other point
        columns |= population.risk_columns(measured, sample)
        is_regret = member.gapless and member.knows_p
        of_splits |= population.error_columns(measured, sample, splits, member.fit, is_regret)
    return Assessment(verdicts, measured, columns, of_splits, "", *rows)


def _contribute(member: Member, known: BestInClass) -> None:
    spec, gamma, fit = member.loss.spec, member.gamma, member.fit
    loss = spec, member.weighted
    fitted = {side: fit.get(f"{side}_hi", math.inf) for side in ("target", "surrogate")}
    fitted = {side: Interval(fit.get(f"{side}_attacked", hi), hi) for side, hi in fitted.items()}
    # A zero-sum model is a member of the whole set too, but not the other way round.
    for deciders in {member.deciders, (member.hypothesis, False)}:
        for attacked, measured in member.by_gamma.items():
            known.add_member(deciders, attacked, measured.target.risk)
        known.add_member(deciders, gamma, fitted["target"])
    known.add_lower_end(member.deciders, gamma, fit.get("target_met", 0.0))
    if member.measured and member.measured.surrogate:
        known.add_member(loss, gamma, member.measured.surrogate.risk)
    known.add_member(loss, gamma, fitted["surrogate"])
    for end in filter(None, map(fit.get, ("surrogate_lo", "surrogate_met"))):
        known.add_lower_end(loss, gamma, end)
