"""Both ends of R*, for one loss and for the target, all on the evaluation rows.

- Every member's risk is an upper end. Those tried are the constants, the members fitted to the
  evaluation rows, and the references, which were fitted to the training rows.
- Lower ends come from a dual certificate and, under an adversary, from meeting points. Either
  certificate also gives the set bound.

When a sweep is tabulated, its own models count as upper ends too. A dual bound from only
`fit_points` of the points is scaled by their share, so it is valid but weak.

A network's reference is the better, on the evaluation rows, of its members before and after the
further descent.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import cast

from hbounds.best_in_class import meeting_points
from hbounds.best_in_class.convex_fit import CertifiedFit
from hbounds.best_in_class.descent import best_member
from hbounds.best_in_class.member_risks import member_risks
from hbounds.best_in_class.members import BestMember, BestMembers
from hbounds.best_in_class.results import BestInClassFit, LeastRisk
from hbounds.best_in_class.set_bound import extended, set_bound
from hbounds.best_in_class.target_search import Searched, lead_of_search, search_target
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.evaluation.memory import in_less_room
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.layers import AffineStack
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.theory.minimal_risk import weighted_minimum
from hbounds.training.task import Learner
from hbounds.training.trainer import Trainer

# A member is measured for its upper ends, and no bound is judged on it, so it gets small budgets.
_BUDGETS = EvaluationSettings(attack_steps=10, branches=10_000, milp_programs=0, bound_labels=0)
# A reference gets this many times fewer nodes: chance in the rows blurs its risk more than they do.
_REFERENCE_SAVING = 8
# A search has learnt to hide from its own attack if evaluation finds so many times its estimate.
_HIDDEN_RISK = 1.2


@dataclass(frozen=True, eq=False)
class FitRows:
    """The rows of one set's fits at one γ."""

    evaluation: Distribution
    sample: Sample  # the evaluation rows as they were drawn
    fitted: Distribution  # those of them that members are fitted to: all, or a subsample
    training: Distribution | None  # without it no member is fitted; see `is_worth_fitting`
    # The target's search at each stage. It is the same for every loss, so stacks may share this.
    searches: dict[str, Searched | None] = field(default_factory=dict)


def is_worth_fitting(distribution: Distribution) -> bool:
    """Whether a fitted member's risk would have an upper end.

    Under an adversary that takes a certificate, which a user's network seldom has after PGD.
    """
    hypothesis = distribution.hypothesis
    return not distribution.adversarial or (hypothesis.certified and hypothesis.batched)


@dataclass(frozen=True)
class Scored:
    """The members that were found for some rows, measured on the evaluation rows.

    One is None if its training diverged, or if the set has no search.
    """

    for_loss: Measurement | None = None
    searched: Measurement | None = None  # for the least target risk
    cross_entropy_fit: Measurement | None = None  # from which that search started

    def all(self) -> list[Measurement]:
        return [one for one in (self.for_loss, self.searched, self.cross_entropy_fit) if one]

    @property
    def for_target(self) -> Measurement | None:
        """What stands for the target's minimizer: the cross-entropy's fit, where there is one."""
        return self.cross_entropy_fit or self.searched or self.for_loss


@dataclass(frozen=True, eq=False)
class Fitter:
    """Finds the ends for each loss of a stack, and keeps what the losses share."""

    rows: FitRows
    learners: Sequence[Learner]
    settings: EvaluationSettings
    train: Callable[[str, Trainer], None]  # takes the trainer of a named stage to its last step

    def fit(self, index: int) -> tuple[BestInClassFit, Stack | None]:
        """That learner's fit, as yet without a frontier, and its best member."""
        loss = self.learners[index].loss
        fit = self._without_members(loss)
        if self.rows.training is None:
            return self._with_meeting_bound(fit, loss), None

        best = self._fitted.for_loss(index)
        nodes = self.settings.loss_branches
        model, measured = self._measured_fit(best, loss)
        inside = replace(self._searched_inside, for_loss=measured)
        measured = self._score(self._reference_model(index), loss, nodes // _REFERENCE_SAVING)
        outside = replace(self._searched_outside, for_loss=measured)
        fit = self._with_members(fit, inside, outside)
        if best.certified:
            return self._with_dual_bound(fit, loss, best.certified), model
        return self._with_meeting_bound(fit, loss), model

    def _measured_fit(self, best: BestMember, loss: Loss) -> tuple[Stack, Measurement | None]:
        """If the descent only hid its risk, the trained model and smaller scores are tried too."""
        nodes = self.settings.loss_branches
        found = [(best.model, self._score(best.model, loss, nodes))]
        if best.trained and self.rows.evaluation.adversarial:
            estimate = float(member_risks(best.model, [loss], self.rows.evaluation))
            if _attacked_risk(found[0][1]) > _HIDDEN_RISK * estimate + 0.01:
                others = (best.trained, cast(AffineStack, best.model).times(0.5))
                found += [(model, self._score(model, loss, nodes)) for model in others]
        return min(found, key=lambda pair: _attacked_risk(pair[1]))

    def _reference_model(self, index: int) -> Stack:
        """Its further descent counts only if it did not overfit."""
        found = self._reference.for_loss(index)
        if found.trained is None:
            return found.model
        loss = self.learners[index].loss
        return best_member([found.model, found.trained], loss, self.rows.evaluation).model

    def _without_members(self, loss: Loss) -> BestInClassFit:
        """The lower ends from meeting points, and the upper ends from the constants."""
        evaluation = self.rows.evaluation
        budget = self.settings.meeting_points
        target = LeastRisk(meeting_bound=evaluation.once(meeting_points.target_lower_end, budget))
        surrogate = LeastRisk(
            meeting_bound=meeting_points.surrogate_lower_end(evaluation, loss, budget)
        )
        # The constants are members too, and descent on a ρ-margin loss can miss them.
        box = evaluation.hypothesis.origin_range
        if box is not None:
            least = weighted_minimum(loss, evaluation.mass.mean(0), box)
            surrogate = surrogate.with_member(Interval.exact(float(least.hi)))
        if box:  # otherwise all scores tie, and no constant can choose its decision
            constant_risk = evaluation.target.constant_risk(evaluation.p)
            target = target.with_member(Interval.exact(constant_risk))
        return BestInClassFit(target, surrogate)

    def _with_members(self, fit: BestInClassFit, inside: Scored, outside: Scored) -> BestInClassFit:
        """Those that were fitted to the evaluation rows, and those to the training rows."""
        assert self.rows.training
        measurements = inside.all() + outside.all()
        for measured in measurements:
            fit = with_member(fit, measured)
        target = replace(
            fit.target,
            fitted=self._target_by_row(inside.for_target),
            reference=self._target_by_row(outside.for_target),
            searched=self._target_by_row(outside.searched),
            search_lead=self._search_lead,
        )
        surrogate = replace(
            fit.surrogate,
            fitted=_surrogate_by_row(inside.for_loss),
            reference=_surrogate_by_row(outside.for_loss),
        )
        return replace(
            fit,
            target=target,
            surrogate=surrogate,
            training_rows=len(self.rows.training.x),
            separates=any(measured.summary.separates for measured in measurements),
        )

    def _with_dual_bound(
        self, fit: BestInClassFit, loss: Loss, certified: CertifiedFit
    ) -> BestInClassFit:
        fitted = self.rows.fitted
        evaluation = self.rows.evaluation
        # Any points that the fit left out add a risk of at least 0.
        lower = certified.lower * len(fitted.x) / len(evaluation.x)
        bound = extended(set_bound(loss, fitted, certified.certificate), fitted, evaluation)
        return replace(fit, surrogate=replace(fit.surrogate, dual_bound=lower), set_bound=bound)

    def _with_meeting_bound(self, fit: BestInClassFit, loss: Loss) -> BestInClassFit:
        """With the set bound from the meeting points' certificate, if they give one."""
        evaluation = self.rows.evaluation
        certificate = meeting_points.dual_certificate(
            evaluation, loss, self.settings.meeting_points
        )
        if certificate is None:
            return fit
        return replace(fit, set_bound=set_bound(loss, evaluation, certificate))

    @cached_property
    def _reference(self) -> BestMembers:
        assert self.rows.training
        return self._members("reference", self.rows.training, None)

    @cached_property
    def _fitted(self) -> BestMembers:
        return self._members("fit", self.rows.fitted, self._reference)

    def _members(
        self, stage: str, rows: Distribution, reference: BestMembers | None
    ) -> BestMembers:
        if stage not in self.rows.searches:
            earlier = reference.searched if reference else None
            self.rows.searches[stage] = search_target(rows, self.settings.starts, earlier)
        return BestMembers(
            distribution=rows,
            learners=self.learners,
            settings=self.settings,
            searched=self.rows.searches[stage],
            train=partial(self.train, stage),
            reference=reference,
        )

    @cached_property
    def _searched_inside(self) -> Scored:
        return self._score_search(self._fitted)

    @cached_property
    def _searched_outside(self) -> Scored:
        return self._score_search(self._reference)

    @cached_property
    def _search_lead(self) -> float:
        inside = self._fitted.searched
        outside = self._reference.searched
        if not (inside and outside and inside.cross_entropy_fit):
            return 0.0
        parts = [self._fitted.distribution, self._reference.distribution]
        return lead_of_search([inside, outside], parts)

    def _score_search(self, members: BestMembers) -> Scored:
        """The search leaves the norm bounds out, so its members are scaled into the set."""
        if members.searched is None:
            return Scored()
        hypothesis = members.distribution.hypothesis
        best = members.searched.best.as_members_of(hypothesis, False)
        if members.searched.cross_entropy_fit is None:
            return Scored(searched=self._score(best))
        cross_entropy_fit = members.searched.cross_entropy_fit.as_members_of(hypothesis, False)
        return Scored(searched=self._score(best), cross_entropy_fit=self._score(cross_entropy_fit))

    def _score(self, model: Stack, loss: Loss | None = None, nodes: int = 0) -> Measurement | None:
        if not model.is_finite():
            return None
        budgets = replace(_BUDGETS, loss_branches=nodes)
        (measured,) = score(model, loss, self.rows.evaluation, budgets)
        return measured

    def _target_by_row(self, measured: Measurement | None) -> Interval | None:
        return measured.target_by_row(self.rows.sample) if measured else None


def _attacked_risk(measured: Measurement | None) -> float:
    return measured.surrogate.risk.lo if measured and measured.surrogate else math.inf


def _surrogate_by_row(measured: Measurement | None) -> Interval | None:
    return measured.surrogate.by_row if measured and measured.surrogate else None


def score(
    members: Stack, loss: Loss | None, evaluation: Distribution, budgets: EvaluationSettings
) -> list[Measurement]:
    """Without a loss, in the target alone."""
    losses = [loss] * len(members) if loss else []
    return in_less_room(partial(measure, members, losses, settings=budgets), evaluation)


def with_member(fit: BestInClassFit, measured: Measurement) -> BestInClassFit:
    """With one more member's risks as upper ends."""
    fit = replace(fit, target=fit.target.with_member(measured.target.risk))
    if measured.surrogate is None:
        return fit
    return replace(fit, surrogate=fit.surrogate.with_member(measured.surrogate.risk))
