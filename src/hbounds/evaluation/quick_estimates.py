"""Risks by one brief run of PGD, for following a training run and for ranking members.

Without an adversary they are exact. Under one they err on the low side, and prove nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import Ascent, pgd
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import LabelledPairs, Risks, clean_risks
from hbounds.hypotheses.stack import Stack, points_fastest
from hbounds.losses.base import Loss, margin_ascent
from hbounds.training.mixing import StackAscent, runs_of

_PGD_STEPS = 5  # each is half the radius, so that two reach the ball's edge and three can turn


@torch.no_grad()
def estimated_errors(models: Stack, distribution: Distribution) -> Tensor:
    """Each model's target risk, [cells]. Only the action that it takes is attacked."""
    parts = distribution.stacks(len(models))
    return torch.cat([_estimated_errors(models[cells], distribution) for cells in parts])


@torch.no_grad()
def estimated_risks(models: Stack, losses: Sequence[Loss], distribution: Distribution) -> Tensor:
    """Each model's target risk and surrogate risk, [cells, 2], in the models' precision."""
    labels_per_point = math.ceil(int(distribution.mass.count_nonzero()) / len(distribution.x))
    found = []
    for cells in distribution.stacks(len(models), labels_per_point):
        risks = _attacked_risks(models[cells], losses[cells], distribution)
        at_points = torch.stack([risks.target(distribution).lo, risks.surrogate.lo[:, 0]], 1)
        found.append(at_points.mean(2))
    return torch.cat(found)


def _estimated_errors(models: Stack, distribution: Distribution) -> Tensor:
    target = distribution.target
    x = _for_each_model(distribution.x, models)
    decision = target.decide(models.scores(x))
    if not distribution.adversarial:
        return target.conditional_risk(distribution.p, decision).mean(1)

    taken = points_fastest(one_hot(decision, distribution.outputs).to(x))
    attacked = _attacked_scores(
        models, x, lambda scores: margin_ascent(scores, taken), distribution
    )
    stands = target.margin(attacked, decision) > 0
    return target.conditional_risk(distribution.p, decision, stands).mean(1)


def _attacked_risks(models: Stack, losses: Sequence[Loss], distribution: Distribution) -> Risks:
    """By an attack on the loss of each pair of a point and a label. Only lower ends are found."""
    if not distribution.adversarial:
        return clean_risks(models, losses, distribution)
    clean = clean_risks(models, (), distribution)
    pairs = LabelledPairs.of(distribution)
    x = _for_each_model(distribution.x[pairs.point], models)
    one_hot_labels = _for_each_model(one_hot(pairs.label, distribution.outputs).to(x), models)
    ascent = StackAscent(losses, x).for_labels(one_hot_labels)
    before = clean.scores[:, pairs.point]  # [cells, pairs, outputs]
    attacked = _attacked_scores(models, x, ascent, distribution).double()

    # Whatever fools the label that is predicted is tried on the point's other labels too.
    is_predicted = clean.decision[:, pairs.point] == pairs.label
    changes = (attacked - before) * is_predicted[..., None]
    change_at_point = torch.zeros_like(clean.scores).index_add(1, pairs.point, changes)
    tried = torch.stack([before, attacked, before + change_at_point[:, pairs.point]])
    values = [pairs.losses(loss, tried[:, cells]) for loss, cells in runs_of(losses)]
    surrogate = pairs.conditional_risks(torch.cat(values, 1).amax(0))

    margins = distribution.target.margin(attacked, pairs.label.expand_as(is_predicted))
    stands = (is_predicted & (margins > 0)).double()
    unbroken = torch.zeros_like(clean.robust.hi).index_add(1, pairs.point, stands)
    return replace(
        clean,
        robust=Interval(torch.zeros_like(unbroken), unbroken),
        surrogate=Interval(surrogate, torch.full_like(surrogate, math.inf)),
    )


def _attacked_scores(
    models: Stack, x: Tensor, ascent: Ascent, distribution: Distribution
) -> Tensor:
    """The scores where PGD ends, from the points x [cells, n, d] themselves."""
    threat = distribution.threat
    perturbed_scores = models.perturbed_scores(x, threat.radii)
    start = points_fastest(torch.zeros_like(x))
    z = pgd(perturbed_scores, ascent, threat.ball(x), start, _PGD_STEPS)
    scores, _ = perturbed_scores(z)
    return scores


def _for_each_model(rows: Tensor, models: Stack) -> Tensor:
    """[n, k] -> [cells, n, k]."""
    return points_fastest(rows).expand(len(models), -1, -1)
