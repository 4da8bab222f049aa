"""The sharpest bound for the distribution at hand, from what each decision costs at each point.

At a point a model must take one of a few options, such as predicting label k. Each option has a
target regret t, and cannot be had for less than some surrogate regret r. The target lists its
options, this file prices them, and `theory/envelope.py` turns the pairs (t, r) into a Γ.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from hbounds.evaluation.distribution import Distribution
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.numerical import best_scores
from hbounds.losses.spec import LossSpec
from hbounds.targets.options.interface import Order, PointSummary, Surrogate
from hbounds.theory.bounds import has_distribution_bound, results_for
from hbounds.theory.envelope import Options
from hbounds.theory.minimal_risk import minimal_conditional_risk, normalized, rows_at_once

# Of the search for an option's least risk, where the loss has no solver. That is half of what a
# search for C* takes, since there is one for each option and the result is only an estimate.
_SEARCH_STEPS = 150


def options(distribution: Distribution, loss: Loss, rivals: int) -> Options:
    """The least surrogate regret is solved for the likeliest label and the next `rivals`."""
    total_mass, label_shares = normalized(distribution.mass)
    points = PointSummary(
        p=distribution.p,
        total_mass=total_mass,
        label_shares=label_shares,
        minimum=torch.as_tensor(distribution.minimum(loss).hi).to(distribution.p),
        near_range=distribution.ranges.over_ball.hi,
        far_range=distribution.far_range,
        adversarial=distribution.adversarial,
    )
    surrogate = Surrogate(
        least_risk=partial(_least_risk, loss),
        order_preserving=loss.order_preserving,
        solvable=has_distribution_bound(loss),
        transforms=_proved_transforms(distribution, loss),
        rivals=rivals,
    )
    regrets = distribution.target.option_regrets(points, surrogate)
    return Options(regrets.target, regrets.surrogate, regrets.weights)


def worst_regret(distribution: Distribution) -> float:
    """No model's target regret is larger. A bound at or above it is vacuous."""
    target = distribution.target
    p = distribution.p
    gain = target.gain(p)
    regrets = target.earned(p, target.decide(gain))
    if not distribution.adversarial:  # even the worst decision keeps what it earns
        regrets = regrets - target.earned(p, target.decide(-gain))
    has_choice = distribution.ranges.over_ball.hi > 0
    return float((regrets * has_choice).mean())


def _least_risk(loss: Loss, p: Tensor, box: Tensor, order: Order) -> Tensor:
    """The least conditional risk of scores within ±box that are in this order, [n].

    For an order-preserving loss it is at least C* at the nearest p that is in the same order. Any
    other loss is searched, which gives an estimate.
    """
    if has_distribution_bound(loss):
        lower, _ = minimal_conditional_risk(loss, order.project(p), box)
        return lower
    found = []
    for rows in torch.arange(len(p), device=p.device).split(rows_at_once(loss, p)):
        _, risks = best_scores(loss, p[rows], box[rows], _SEARCH_STEPS, order[rows].project)
        found.append(risks)
    return torch.cat(found)


def _proved_transforms(distribution: Distribution, loss: Loss) -> list[Any]:
    """The Γ of each proved theorem whose conditions hold here."""
    spec = LossSpec.parse(loss)
    setting = distribution.setting(spec.constants)
    return [
        bound.form(setting).transform
        for bound in results_for(spec.built_in, setting)
        if bound.standing(setting) == "proved" and not bound.obstacle(setting)
    ]
