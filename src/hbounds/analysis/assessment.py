"""The one path from models to their risks, estimation errors and verdicts.

`assess` is `measure` and then `conclude`. A sweep stores what is measured, and concludes when it
tabulates, from all the members of a set that it has and without PyTorch.

Two ends that cross by more than rounding raise `Unsound`. In a sweep the cell's status is then
`failed`, with that reason, and none of its numbers is reported.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from hbounds.analysis import vacuity
from hbounds.analysis.bound_curves import BoundCurvePoint, BoundCurves, JudgedFrontierPoint
from hbounds.analysis.judged_model import JudgedModel
from hbounds.analysis.model_analysis import LossAnalysis, ModelAnalysis
from hbounds.analysis.population import PopulationLoss
from hbounds.analysis.regret_split import BestInClass, Split
from hbounds.analysis.verdicts import Verdict, judge
from hbounds.best_in_class.results import BestInClassFit, LeastRisk
from hbounds.core.errors import InputError, Unsound
from hbounds.evaluation.results import Measurement, Risk
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.theory.finite_sample import Covering
from hbounds.theory.loss_choice import LossChoice
from hbounds.theory.setting import Setting

if TYPE_CHECKING:
    from hbounds.evaluation.distribution import Distribution
    from hbounds.hypotheses.stack import Stack

_MOST_TERMS = 5000**2  # of one row's loss, which take 200 MB in float64
_ANY_CLASSES = 3  # which results are listed for a cell whose data are not yet prepared


@dataclass(frozen=True)
class Member:
    """A model of a set, trained for the `loss` at `gamma`, and measured at each γ attacked.

    In a `gapless` set R* is E C*. Elsewhere the `fit` is what a search found of R*, if one ran.
    A member with no measurement still has its verdicts, each `not_applicable`.
    """

    hypothesis: HypothesisSet
    loss: LossChoice
    weighted: bool
    gamma: float
    gapless: bool
    by_gamma: Mapping[float, Measurement] = field(default_factory=dict)
    fit: BestInClassFit | None = None
    knows_p: bool = False  # the rows have the population's own p(y|x)
    covering: Covering | None = None
    # Kish's effective sample size of the reference's weighted rows, over their number.
    effective_train_share: float = 1.0

    @property
    def measured(self) -> Measurement | None:
        return self.by_gamma.get(self.gamma)

    @property
    def surrogate_key(self) -> Hashable:
        """Members that agree in it have the same R* in the surrogate."""
        return self.loss.spec, self.weighted

    @property
    def target_key(self) -> Hashable:
        """Members that agree in it could make the same decisions, and so share the target's R*.

        Scores that must sum to 0 restrict the decisions only in a set with no unbounded form.
        """
        zero_sum = self.loss.spec.zero_sum
        hypothesis = self.hypothesis.for_loss(zero_sum)
        return hypothesis, zero_sum and not hypothesis.unbounded()


@dataclass(frozen=True)
class Assessment:
    """Of one member. It has no `model` if nothing was measured, or after a `failure`.

    The `frontier` and the `bound_curves` belong to a set, loss and γ. They are given with the first
    such member.
    """

    verdicts: list[Verdict]
    model: ModelAnalysis | None = None
    failure: str = ""
    frontier: list[JudgedFrontierPoint] = field(default_factory=list)
    bound_curves: list[BoundCurvePoint] = field(default_factory=list)


def assess(
    models: Stack,
    losses: Sequence[LossChoice],
    distribution: Distribution,
    sample: Sample,
    settings: EvaluationSettings,
) -> list[Assessment]:
    """Of a float64 stack with a loss for each model, as members of the set of all functions.

    The `sample` is the rows that the `distribution` was pooled from. At γ > 0 the gaps are unknown,
    so a bound's lower end allows for the largest possible one.
    """
    from hbounds.evaluation.measure import measure

    _refuse_too_many_terms(distribution)
    gamma = distribution.threat.gamma
    measurements = measure(models, [loss.spec.build() for loss in losses], distribution, settings)
    # Among all functions, certain labels are separable, and only an adversary can open a gap.
    members = [
        Member(
            hypothesis=distribution.hypothesis,
            loss=loss,
            weighted=distribution.weighted,
            gamma=gamma,
            gapless=gamma == 0,
            by_gamma={gamma: measured},
            fit=BestInClassFit(separates=distribution.certain),
        )
        for loss, measured in zip(losses, measurements, strict=True)
    ]
    assessments = conclude(members, sample)
    for assessment in assessments:
        if assessment.failure:
            raise Unsound(assessment.failure)
    return assessments


def _refuse_too_many_terms(distribution: Distribution) -> None:
    classes = distribution.outputs
    if distribution.threat.gamma:
        labels = classes
        cure = "use gamma=0"
    else:
        labels = distribution.widest
        cure = "keep only each row's likeliest labels"
    if labels * classes > _MOST_TERMS:
        raise InputError(
            f"{labels:,} labels against {classes:,} classes are past the limit of "
            f"{_MOST_TERMS:,} terms for a row; {cure}, or use fewer classes"
        )


def conclude(members: Sequence[Member], sample: Sample | None) -> list[Assessment]:
    """For members of one set, on one distribution. Each of them bounds R* for the others."""
    best_in_class = BestInClass()
    for member in members:
        _add_to_best_in_class(member, best_in_class)
    realizable = any(_shows_separable(member) for member in members)

    assessments = []
    with_curves = set()
    for member in members:
        if sample is None or member.measured is None or member.measured.surrogate is None:
            assessments.append(_unjudged(member, sample))
            continue
        problem = (member.loss, member.gamma)
        try:
            model = _judged_model(member, member.measured, sample, best_in_class)
            setting = _setting(member, member.measured, sample, realizable)
            results = member.loss.results(setting)
            assessment = Assessment(judge(results, setting, model), _analyse(member, model, sample))
            if member.fit and member.fit.frontier and problem not in with_curves:
                curves = BoundCurves(model, setting, results)
                frontier = [curves.judge(point) for point in member.fit.frontier]
                assessment = replace(assessment, frontier=frontier, bound_curves=curves.points())
                with_curves.add(problem)
        except Unsound as error:
            assessment = replace(_unjudged(member, sample), failure=str(error))
        assessments.append(assessment)
    return assessments


def _add_to_best_in_class(member: Member, best_in_class: BestInClass) -> None:
    """Its own risks and those of its fit are upper ends of R*. The fit's proofs are lower ends."""
    gamma = member.gamma
    fit = member.fit or BestInClassFit()

    # A zero-sum model is a member of the whole set too, but not the other way round.
    whole_set = (member.hypothesis, False)
    for key in {member.target_key, whole_set}:
        for attack_gamma, measured in member.by_gamma.items():
            best_in_class.add_member(key, attack_gamma, measured.target.risk)
        best_in_class.add_member(key, gamma, fit.target.best_member)
    best_in_class.add_lower_end(member.target_key, gamma, fit.target.meeting_bound or 0.0)

    key = member.surrogate_key
    if member.measured and member.measured.surrogate:
        best_in_class.add_member(key, gamma, member.measured.surrogate.risk)
    best_in_class.add_member(key, gamma, fit.surrogate.best_member)
    for lower_end in (fit.surrogate.dual_bound, fit.surrogate.meeting_bound):
        if lower_end:  # a stored 0 may mean that nothing was proved, and a loss may be negative
            best_in_class.add_lower_end(key, gamma, lower_end)


def _shows_separable(member: Member) -> bool:
    if member.fit and member.fit.separates:
        return True
    return member.measured is not None and member.measured.summary.separates


def _unjudged(member: Member, sample: Sample | None) -> Assessment:
    setting = Setting(
        classes=sample.gain.shape[1] if sample else _ANY_CLASSES,
        parameters=member.loss.spec.constants,
        adversarial=member.gamma > 0,
        origin_range=member.hypothesis.origin_range or 0,
        picks=sample.target.picks if sample else 1,
    )
    return Assessment(judge(member.loss.results(setting), setting, None))


def _setting(member: Member, measured: Measurement, sample: Sample, realizable: bool) -> Setting:
    """What the bounds' conditions ask about, with what the set's other members show."""
    classes = sample.gain.shape[1]
    parameters = member.loss.spec.constants
    return replace(
        measured.setting(classes, parameters, member.hypothesis, member.gamma),
        realizable=realizable,
        set_bound=member.fit.set_bound if member.fit else None,
        picks=sample.target.picks,
    )


def _judged_model(
    member: Member, measured: Measurement, sample: Sample, best_in_class: BestInClass
) -> JudgedModel:
    assert measured.surrogate
    gamma = member.gamma
    gapless = member.gapless
    if gapless or (member.fit and member.fit.surrogate.fitted):
        unknown_cause = ""
    else:
        unknown_cause = vacuity.GAP_OR_TRAINING if member.fit else vacuity.NO_FIT
    return JudgedModel(
        measured=measured,
        target_split=best_in_class.split(member.target_key, gamma, measured.target, gapless),
        surrogate_split=best_in_class.split(
            member.surrogate_key, gamma, measured.surrogate, gapless
        ),
        minimum_source=member.loss.spec.build().minimum_source,
        unknown_cause=unknown_cause,
        covering=member.covering,
        sample=sample,
    )


def _analyse(member: Member, model: JudgedModel, sample: Sample) -> ModelAnalysis:
    """Add what the rows say of the population to the splits on the evaluation points."""
    fit = member.fit or BestInClassFit()

    # The m of each loss's reference. A surrogate at the training shares has unweighted rows.
    target_m = fit.training_rows * member.effective_train_share
    surrogate_m = target_m if model.measured.shifted_mass is None else fit.training_rows

    def of_loss(
        measured: Risk, split: Split, found: LeastRisk, population: PopulationLoss | None, m: float
    ) -> LossAnalysis:
        if population is None or member.hypothesis.tabular:  # a table has no scores at new points
            return LossAnalysis(measured, split)
        if member.gapless and member.knows_p:
            return LossAnalysis(measured, split, population.risk, population.regret())
        error = population.estimation_error(split, found, m)
        interpolates = None
        if found.fitted and found.reference:
            interpolates = population.interpolates(found.fitted, found.reference)
        return LossAnalysis(measured, split, population.risk, error, interpolates)

    target = PopulationLoss.of_target(model.measured, sample)
    polynomial = member.loss.spec.build().polynomial
    mean_gain = model.measured.mean_gain
    surrogate = PopulationLoss.of_surrogate(model.surrogate, sample, mean_gain, polynomial)
    return ModelAnalysis(
        measured=model.measured,
        sample=sample,
        fit=fit,
        target=of_loss(model.target, model.target_split, fit.target, target, target_m),
        surrogate=of_loss(
            model.surrogate, model.surrogate_split, fit.surrogate, surrogate, surrogate_m
        ),
    )
