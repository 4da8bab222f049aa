"""The frontier: at each level of surrogate estimation error, the worst member that a search finds.

From the best member it climbs a smoothed target, against a price on the surrogate risk that rises
while that is above the level and falls while it is below.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from hbounds.best_in_class.adversarial_descent import AdversarialDescent, Step
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import rough_risks
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss

_STEPS = 100
_MOST_VALUES = 2**16  # in one member's rows; past it, the search sees a sample of the points
_RATE, _WIDTH, _PRICE = 0.2, 0.3, 0.5  # at a level of 1


@torch.no_grad()
def worst_members(
    best: Stack, losses: Sequence[Loss], on: Distribution, levels: Sequence[float]
) -> Stack:
    """For each of the `best` members in turn, one at each level above its risk."""
    best = best[[cell for cell in range(len(best)) for _ in levels]]
    losses = [loss for loss in losses for _ in levels]
    level = on.x.new_tensor(levels).repeat(len(best) // len(levels)) * on.mass.sum(-1).mean()
    values = int(on.mass.count_nonzero()) * (on.x.shape[1] + on.hypothesis.width(on.outputs))
    some = on[:: math.ceil(values / _MOST_VALUES)]
    some = some if some.mass.any() else on[on.mass.any(-1)]
    found = _climbed(best, losses, some, level.float(), len(levels))
    if len(some.x) < len(on.x):  # near its minimum a risk is about quadratic
        least = rough_risks(best[:: len(levels)], losses[:: len(levels)], on)
        least = least.repeat_interleave(len(levels))
        over = list(range(len(found)))
        for _ in range(2):
            risks = rough_risks(found[over], [losses[i] for i in over], on)
            excess = level.index_put((level.new_tensor(over).long(),), risks - least[over])
            _towards_(found, best, 1 - (level / excess.maximum(level)).sqrt().nan_to_num(0.0))
            if not (over := (excess > 1.2 * level).nonzero()[:, 0].tolist()):
                break
    return found.exactly_inside()


def _climbed(
    best: Stack, losses: Sequence[Loss], on: Distribution, level: Tensor, copies: int
) -> Stack:
    reach = (level / on.mass.sum(-1).mean().float()).sqrt()  # how far scores move, about
    sizes = best.parameters["weight"].flatten(1).square().mean(1).sqrt().clamp(min=1e-3)
    pursuit = AdversarialDescent(best, losses, on, (_RATE * reach * sizes).tolist())
    gain = on.target.gain(on.p)[pursuit.point, pursuit.label].float()
    spread = pursuit.stack.scores(pursuit.x).std(-1).mean(-1).clamp(min=1e-3)
    width, price = (_WIDTH * reach * spread)[:, None, None], _PRICE / reach
    worst, least_earned = best.to(torch.float64), torch.full_like(level, math.inf)
    least = pursuit.settled(copies)
    flat = level.new_tensor([not loss.convex for loss in losses]) > 0

    def slope(scores: Tensor, step: Step) -> Tensor:
        if step.attacked:
            over = ((pursuit.risks(scores) - least) / level - 1).nan_to_num(1.0)
            ranks = scores.clone().ge_((scores * pursuit.own).sum(-1, keepdim=True)).sum(-1)
            earned = ranks.le_(on.target.picks) @ gain
            better = (over <= 0) & (earned < least_earned)
            least_earned.copy_(earned.where(better, least_earned))
            _towards_(worst, pursuit.stack, better)
            price.mul_((0.4 * over.clamp(-1, 1)).exp())
            # A loss that is flat on errors has no slope that would bring a member back.
            _towards_(pursuit.stack, worst, 0.3 * (flat & (over > 0)))
        narrowed = width * (0.3 + step.share)
        errors = on.target.soft_slopes(scores / narrowed, pursuit.own)
        errors *= (gain / pursuit.mass)[:, None] / (narrowed * price[:, None, None])
        return pursuit.slopes(scores) - errors

    pursuit.run(_STEPS, slope, every=3 if on.threat.gamma else 2)
    return worst


def _towards_(models: Stack, others: Stack, share: Tensor) -> None:
    """Move each by its `share` of the way, which stays within the set."""
    for name, own in models.parameters.items():
        other, part = others.parameters[name].to(own), share.to(own).view(-1, *[1] * (own.ndim - 1))
        own.copy_(own.lerp(other, part).where(part > 0, own))
