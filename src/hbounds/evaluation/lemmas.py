"""Lemmas 3 and 11 against the set itself: does some member attain the target's C*?"""

import torch

from hbounds.certificates.attack import Attack, Budget
from hbounds.certificates.robustness import robustness
from hbounds.evaluation.distribution import Distribution

_POINTS = 6


def minimum_is_attained(on: Distribution) -> bool | None:
    """Tried on a few points, from the narrowest score range to the widest.

    For each, the member that favours the best label is built, projected into the set, and judged
    like any model. None if the set cannot build one, or if a certificate leaves it open.
    """
    members, threat = on.hypothesis.stack_class(), on.threat
    order = on.ranges.over_ball.hi.argsort(stable=True)
    places = torch.linspace(0, len(order) - 1, _POINTS, device=order.device).long().unique()
    for row in order[places].tolist():
        x, p = on.x[row, None], on.p[row, None]
        own = on.target.taken(p.new_ones(on.outputs), on.target.decide(on.target.gain(p)))[0]
        nearest = threat.nearest_origin(x)[0]
        tensors = members.favouring(on.hypothesis, threat.norm, nearest, own)
        grazes_origin = not nearest.any() and 0 < on.ranges.over_ball.hi[row] < 1e-12
        if tensors is None or grazes_origin:
            return None
        stacked = {name: tensor[None] for name, tensor in tensors.items()}
        member = members.of(on.hypothesis, threat.norm, stacked, (False,)).exactly_inside()
        decision = on.target.decide(member.scores(x[None])[0])
        surely = robust = torch.ones_like(p[:, 0]) > 0
        if threat.gamma:
            budgets = [Budget(torch.Generator(x.device).manual_seed(0))]
            attack = Attack(member, budgets, threat, x, 0 * decision, 2)
            surely, robust = robustness(attack, decision, robust)[0]
        least, most = (float(on.target.conditional_risk(p, decision, e)) for e in (robust, surely))
        lo, hi = on.target_minimum[row]
        if most < lo - 1e-12 or least > hi + 1e-12:
            return False
        if most > hi + 1e-12:
            return None
    return True
