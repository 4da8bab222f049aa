"""A lower end of a model's optimization error: its training risk, less the least in the set.

Any other member gives one. Those tried are the best constant, and what a further search finds from
the model itself: Newton's method where that is quick, and otherwise a short descent. So the result
does not depend on which other cells the sweep has.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from hbounds.best_in_class.convex_fit import fit_near, is_quick_to_certify
from hbounds.best_in_class.descent import Descent, Member
from hbounds.best_in_class.member_risks import member_risks
from hbounds.best_in_class.ramp_search import RampSearch
from hbounds.core.interval import Interval
from hbounds.evaluation.adversarial_risks import adversarial_risks
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.memory import in_less_room
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.losses.base import Loss
from hbounds.theory.minimal_risk import weighted_minimum

# The excess risk that a minimizer may have is the sum of these two. The manual states both.
_RELATIVE_TOLERANCE = 0.02
_ABSOLUTE_TOLERANCE = 0.01


@dataclass(frozen=True)
class FurtherSearchOptions:
    """All the numbers were found by trial."""

    rates: tuple[float, ...] = (0.03,)
    batch_size: int = 128
    steps: int = 50
    # A descent that gains this share of the tolerance goes on for so many more steps. Under an
    # adversary, a lesser gain is not worth a certificate either.
    notable_share: float = 0.3
    more_steps: int = 100


OPTIONS = FurtherSearchOptions()
_BUDGETS = EvaluationSettings(attack_steps=10, branches=0, milp_programs=0, loss_branches=10_000)


@dataclass(frozen=True)
class Optimization:
    """`error` is certain at both ends. The `training_risk` is an estimate under an adversary."""

    training_risk: float
    error: Interval
    tolerance: float


def tolerance_of(risk: float, rows: Distribution) -> float:
    """Where the loss is weighted by small gains, the absolute part shrinks with them."""
    mean_mass = float(rows.mass.sum(-1).mean())
    return _ABSOLUTE_TOLERANCE * min(1.0, mean_mass) + _RELATIVE_TOLERANCE * abs(risk)


@torch.no_grad()
def optimization_of(members: Sequence[Member], dtype: str) -> list[Optimization]:
    """Of trained members of one linear or ReLU set, each on all its training rows."""
    found = {
        index: _by_duality(member)
        for index, member in enumerate(members)
        if is_quick_to_certify(member.loss, member.rows)
    }
    others = {index: member for index, member in enumerate(members) if index not in found}
    found |= _by_descent(others, dtype)
    return [found[index] for index in range(len(members))]


def _by_duality(member: Member) -> Optimization:
    risk = _risk(member)
    tolerance = tolerance_of(risk.lo, member.rows)
    fit = fit_near(*member, excess=tolerance)
    least_risk = _risk(member._replace(model=fit.model)).hi
    error = Interval(max(0.0, risk.lo - least_risk), risk.hi - fit.lower)
    return Optimization(risk.lo, error, tolerance)


def _by_descent(members: dict[int, Member], dtype: str) -> dict[int, Optimization]:
    risks = {index: _estimated_risk(member) for index, member in members.items()}
    tolerances = {index: tolerance_of(risks[index], members[index].rows) for index in members}

    rivals = _descended(members, OPTIONS.steps, dtype)
    gaining = {
        index: rival
        for index, rival in rivals.items()
        if risks[index] - _estimated_risk(rival) > OPTIONS.notable_share * tolerances[index]
    }
    rivals |= _descended(gaining, OPTIONS.more_steps, dtype)

    found = {}
    for index, member in members.items():
        least_risk = least_known_risk(member.loss, member.rows)
        if index in gaining or not member.rows.adversarial:
            least_risk = min(least_risk, _risk(rivals[index]).hi)
        lower_end = excess_over(least_risk, member) if least_risk < risks[index] else 0.0
        found[index] = Optimization(risks[index], Interval(lower_end, math.inf), tolerances[index])
    return found


@torch.no_grad()
def excess_over(least_risk: float, member: Member) -> float:
    """A lower end of how far the member's risk is above that one."""
    return max(0.0, _risk(member, certify=False).lo - least_risk)


def least_known_risk(loss: Loss, rows: Distribution) -> float:
    """One that the set reaches without a search: the best constant's, or a table's E C*."""
    if rows.hypothesis.tabular:
        return float(rows.minimum(loss).hi.mean())
    box = rows.hypothesis.origin_range
    return math.inf if box is None else float(weighted_minimum(loss, rows.mass.mean(0), box).hi)


def _descended(members: dict[int, Member], steps: int, dtype: str) -> dict[int, Member]:
    found = {}
    for kind, of_ramps in ((Descent, False), (RampSearch, True)):
        chosen = {i: one for i, one in members.items() if bool(one.loss.ramp) == of_ramps}
        search = kind(steps, OPTIONS.rates, OPTIONS.batch_size, checks=1, dtype=dtype)
        for index, model in zip(chosen, search.best_iterates([*chosen.values()]), strict=True):
            found[index] = chosen[index]._replace(model=model)
    return found


def _estimated_risk(member: Member) -> float:
    return float(member_risks(member.model, [member.loss], member.rows))


def _risk(member: Member, certify: bool = True) -> Interval:
    settings = replace(_BUDGETS, certify=certify)
    work = partial(adversarial_risks, member.model, [member.loss], settings=settings)
    lower, upper = in_less_room(work, member.rows).surrogate
    return Interval(float(lower[0, 0].mean()), float(upper[0, 0].mean()))
