"""What each prediction must cost at each point, in the target and in the surrogate."""

import math
from typing import Any

import torch
from torch import Tensor

from hbounds.evaluation.distribution import Distribution
from hbounds.losses.base import Loss
from hbounds.losses.minima.numerical import best_scores, levelled
from hbounds.losses.spec import LossSpec
from hbounds.tensors import distinct_rows
from hbounds.theory.bounds import has_own_bound, results_for
from hbounds.theory.envelope import Options
from hbounds.theory.minimal_risk import minimal_conditional_risk, normalized
from hbounds.theory.target import ZERO_ONE, Target

_CHUNK = 2**20  # values in one [rows, c, c] tensor


def worst_regret(on: Distribution) -> float:
    """No model's target regret is larger. A bound at or above it is vacuous."""
    return float(_regrets(on, on.target, on.p).amax(-1).mean())


def _regrets(on: Distribution, target: Target, p: Tensor) -> Tensor:
    """Where the range is 0, all members are alike."""
    return target.regrets(p, on.threat.gamma > 0) * (on.ranges.over_ball.hi > 0)[:, None]


def options(on: Distribution, loss: Loss, labels: int) -> Options:
    """The least surrogate regret is solved for the likeliest label and the next `labels`."""
    classes, (total, p) = on.outputs, normalized(on.mass)
    # Sorted by p, so that one-hot labels make nearly all points the same problem.
    order = p.argsort(descending=True, stable=True)
    if not has_own_bound(loss):
        order = torch.arange(classes, device=order.device).expand_as(order)
    regrets = [_regrets(on, on.target, on.p), _regrets(on, ZERO_ONE, p)]
    for part in regrets:
        part[:, :classes] = part.gather(1, order)
    least = torch.as_tensor(on.minimum(loss).hi, dtype=on.p.dtype, device=on.p.device)
    far = on.range_at(on.threat.greatest_size(on.x))
    sizes = (t[:, None] for t in (on.ranges.over_ball.hi, far, least, total))
    columns = [p.gather(1, order), *regrets, *sizes]
    distinct, _, counts = distinct_rows(torch.cat(columns, -1))
    p, target, zero_one, near, far, least, total = distinct.split([t.shape[1] for t in columns], -1)
    risks = _least_risks(loss, p, near[:, 0], labels)
    if on.threat.gamma:
        # Two labels are each on top somewhere in the ball, so the dearer of the two is paid for.
        anywhere = risks if torch.equal(near, far) else _least_risks(loss, p, far[:, 0], 1)
        risks = torch.cat([risks, anywhere.kthvalue(2, keepdim=True).values], -1)
    # Rounded down, since the envelope's steepest lines would magnify a best option's 1e-16.
    surrogate = (total * risks - least - 1e-14 * least.abs()).nan_to_num(0.0, 1e100, 0.0)
    surrogate = surrogate.clamp(min=0)
    # Where a theorem applies, it bounds each point's regret too.
    spec = LossSpec.parse(loss)
    setting = on.setting(spec.parameters)
    for bound in results_for(spec.built_in, setting):
        if bound.standing(setting) == "proved" and not bound.obstacle(setting):
            transform: Any = bound.form(setting).transform
            needed = target.new_tensor(transform.inverse(zero_one.cpu().numpy()))
            surrogate = surrogate.maximum(total * needed)
    return Options(*(t.cpu().numpy() for t in (target, surrogate, counts.double() / len(on.p))))


def _least_risks(loss: Loss, p: Tensor, box: Tensor, labels: int) -> Tensor:
    """Of the scores that put each label on top, [n, c]: a lower end, or else an estimate."""
    risks, order = torch.full_like(p, -math.inf), p.argsort(descending=True, stable=True)
    for label in order[:, : labels + 1].split(1, -1):
        if has_own_bound(loss):
            found = minimal_conditional_risk(loss, levelled(p, label), box)[0]
        else:
            size = max(1, _CHUNK // p.shape[1] ** 2)
            parts = zip(*(t.split(size) for t in (p, box, label, levelled(p, label))), strict=True)
            found = torch.cat([best_scores(loss, q, s, 150, (k, to))[1] for q, s, k, to in parts])
        risks.scatter_(1, label, found[:, None])
    # A less likely label costs no less than a likelier one.
    rising = risks.scatter(1, order, risks.gather(1, order).cummax(-1).values)
    return rising if loss.order_preserving else risks
