"""Lemmas 3 and 11 against the set itself: does some member attain the target's C*?

The lemmas give C* from the range of the set's scores. To check that, the member that favours the
best decision at a point is built, projected into the set, and judged like any model.
"""

import torch
from torch import Tensor

from hbounds.certificates.attacked_rows import AttackedRows, Budget
from hbounds.certificates.catalog import certifiers_around
from hbounds.certificates.robustness import robustness
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack

_POINTS = 6  # a spot check: each needs a member and a certificate of its own
_ATTACK_STEPS = 2  # it is the certificate that decides
_ROUNDING = 1e-12


def minimum_is_attained(distribution: Distribution) -> bool | None:
    """Tried on a few points, from the narrowest score range to the widest.

    It is None if the set cannot build such a member, or if a certificate leaves the matter open.
    """
    by_range = distribution.ranges.over_ball.hi.argsort(stable=True)
    places = torch.linspace(0, len(by_range) - 1, _POINTS, device=by_range.device).long().unique()
    for row in by_range[places].tolist():
        member = _favouring_member(distribution, row)
        if member is None:
            return None
        risk = _conditional_risk(member, distribution, row)
        minimum = distribution.target_minimum[row]
        if risk.hi < minimum.lo - _ROUNDING or risk.lo > minimum.hi + _ROUNDING:
            return False
        if risk.hi > minimum.hi + _ROUNDING:
            return None
    return True


def _favouring_member(distribution: Distribution, row: int) -> Stack | None:
    """The member with the best decision's scores on top, all over this point's ball."""
    hypothesis = distribution.hypothesis
    threat = distribution.threat
    target = distribution.target
    nearest = threat.nearest_origin(distribution.x[row, None])[0]
    # A ball that only grazes the origin leaves a range which is no more than rounding.
    if not nearest.any() and 0 < distribution.ranges.over_ball.hi[row] < _ROUNDING:
        return None

    p = distribution.p[row, None]
    best = target.decide(target.gain(p))
    favoured = target.taken(p.new_ones(distribution.outputs), best)[0]
    members = hypothesis.stack_class()
    tensors = members.favouring(hypothesis, threat.norm, nearest, favoured)
    if tensors is None:
        return None
    return members.of_one(hypothesis, threat.norm, tensors).exactly_inside()


def _conditional_risk(member: Stack, distribution: Distribution, row: int) -> Interval:
    target = distribution.target
    x = distribution.x[row, None]
    p = distribution.p[row, None]
    decision = target.decide(member.scores(x[None])[0])
    robust = Interval.exact(1.0)
    if distribution.adversarial:
        robust = _is_robust(member, x, decision, distribution)
    lower = target.conditional_risk(p, decision, robust.hi)
    upper = target.conditional_risk(p, decision, robust.lo)
    return Interval(float(lower), float(upper))


def _is_robust(member: Stack, x: Tensor, decision: Tensor, distribution: Distribution) -> Interval:
    attack = AttackedRows(
        models=member,
        budgets=[Budget(torch.Generator(x.device).manual_seed(0))],
        certifiers=certifiers_around(member, x, distribution.threat),
        threat=distribution.threat,
        points=x,
        point=torch.zeros_like(decision),
        cell=torch.zeros_like(decision),
        steps=_ATTACK_STEPS,
    )
    return robustness(attack, decision, torch.ones_like(decision, dtype=torch.bool)).robust
