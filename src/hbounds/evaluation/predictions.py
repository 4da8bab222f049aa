"""What each prediction must cost at each point, in the target and in the surrogate."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.core.tensors import distinct_rows, distinct_rows_of
from hbounds.evaluation.distribution import Distribution
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.numerical import best_scores, levelled
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import has_own_bound, results_for
from hbounds.theory.envelope import Options
from hbounds.theory.minimal_risk import minimal_conditional_risk, normalized, rows_at_once


def worst_regret(on: Distribution) -> float:
    """No model's target regret is larger. A bound at or above it is vacuous."""
    target, gain = on.target, on.target.gain(on.p)
    most, least = (target.earned(on.p, target.decide(sign * gain)) for sign in (1, -1))
    return float(((most - least * (not on.threat.gamma)) * (on.ranges.over_ball.hi > 0)).mean())


def _regrets(on: Distribution, gain: Tensor, reached: Tensor) -> Tensor:
    """Of each action and, under an adversary, of being robust for none.

    Where the range is 0, all members are alike.
    """
    regrets = gain.amax(-1, keepdim=True) - pad(gain, (0, int(on.threat.gamma > 0)))
    return regrets * (reached > 0)[:, None]


def options(on: Distribution, loss: Loss, labels: int) -> Options:
    """The least surrogate regret is solved for the likeliest label and the next `labels`."""
    if on.target.picks > 1:
        return _shortlists(on, loss, labels)
    classes, reached = on.outputs, on.ranges.over_ball.hi
    minima = torch.as_tensor(on.minimum(loss).hi, dtype=on.p.dtype, device=on.p.device)
    sizes = torch.stack([reached, on.range_at(on.threat.greatest_size(on.x)), minima], 1)

    def problems(rows: slice) -> Tensor:
        total, p = normalized(on.mass[rows])
        # Sorted by p, so that one-hot labels make nearly all points the same problem.
        order = p.argsort(descending=True, stable=True)
        if not has_own_bound(loss):
            order = torch.arange(classes, device=order.device).expand_as(order)
        regrets = [_regrets(on, gain, reached[rows]) for gain in (on.target.gain(on.p[rows]), p)]
        for part in regrets:
            part[:, :classes] = part.gather(1, order)
        return torch.cat([p.gather(1, order), *regrets, sizes[rows], total[:, None]], -1)

    distinct, _, counts = distinct_rows_of(problems, len(on.p), 3 * classes)
    widths = [classes, *[classes + (on.threat.gamma > 0)] * 2, 1, 1, 1, 1]
    p, target, zero_one, near, far, least, total = distinct.split(widths, -1)
    risks = _least_risks(loss, p, near[:, 0], labels)
    if on.threat.gamma:
        # Two labels are each on top somewhere in the ball, so the dearer of the two is paid for.
        anywhere = risks if torch.equal(near, far) else _least_risks(loss, p, far[:, 0], 1)
        risks = torch.cat([risks, anywhere.kthvalue(2, keepdim=True).values], -1)
    surrogate = _above(total * risks, least)
    for transform in _proved(on, loss):
        needed = target.new_tensor(transform.inverse(zero_one.cpu().numpy()))
        surrogate = surrogate.maximum(total * needed)
    return Options(*(t.cpu().numpy() for t in (target, surrogate, counts.double() / len(on.p))))


def _least_risks(loss: Loss, p: Tensor, box: Tensor, labels: int) -> Tensor:
    """Of the scores that put each label on top, [n, c]: a lower end, or else an estimate."""
    risks, order = torch.full_like(p, -math.inf), p.argsort(descending=True, stable=True)
    for label in order[:, : labels + 1].split(1, -1):
        risks.scatter_(1, label, _least_risk(loss, p, box, levelled, label=label))
    # A less likely label costs no less than a likelier one.
    rising = risks.scatter(1, order, risks.gather(1, order).cummax(-1).values)
    return rising if loss.order_preserving else risks


def _shortlists(on: Distribution, loss: Loss, labels: int) -> Options:
    """For the top k: an option is the likeliest label left out and the least likely one chosen.

    Only some pairs of ranks are solved. Each stands for those farther apart, which cost no less.
    """
    k, classes = on.target.picks, on.outputs
    least = torch.as_tensor(on.minimum(loss).hi).to(on.p)
    p = on.p.sort(descending=True).values if loss.order_preserving else on.p
    distinct, _, counts = distinct_rows(torch.column_stack([p, on.ranges.over_ball.hi, least]))
    p, box, least = distinct[:, :-2], distinct[:, -2], distinct[:, -1:]
    ranked, order = p.sort(descending=True, stable=True)
    sums, target, risks = pad(ranked.cumsum(-1), (1, 0)), [0 * least], [least]
    for inside, deepest in _steps(k, 1 + labels // 3):
        for outside, farthest in _steps(classes - k, labels):
            swaps, first, last = min(deepest, farthest), k - deepest, k + farthest
            lost = sums[:, first + swaps] - sums[:, first] - sums[:, last] + sums[:, last - swaps]
            above = order[:, [*range(k - inside + 1, k), k + outside - 1]]
            among = (p < 0).scatter_(1, above, True)
            target.append((lost * (box > 0))[:, None])
            out = order[:, [k - inside]]
            risks.append(_least_risk(loss, p, box, _lowered, label=out, among=among))
    t, r = (v.cpu().numpy() for v in (torch.cat(target, 1), _above(torch.cat(risks, 1), least)))
    # An option's t is the most that it can lose. A linear theorem prices what lies past Γ(r).
    for line in (one for one in _proved(on, loss) if getattr(one, "exponent", None) == 1):
        t, r = np.hstack([t.clip(max=line(r)), t]), np.hstack([r, r.clip(min=line.inverse(t))])
    return Options(t, r, counts.cpu().numpy() / len(on.p))


def _proved(on: Distribution, loss: Loss) -> list[Any]:
    """The Γ of each theorem that applies. It bounds each point's regret too."""
    setting = on.setting((spec := LossSpec.parse(loss)).parameters)
    known = (b for b in results_for(spec.built_in, setting) if b.standing(setting) == "proved")
    return [bound.form(setting).transform for bound in known if not bound.obstacle(setting)]


def _steps(count: int, most: int) -> list[tuple[int, int]]:
    """At `most` so many runs that cover 1 to `count`, by their ends. The last is `count` alone."""
    starts = np.arange(1, count + 1) if count <= most else np.geomspace(1, count, most).round()
    firsts = np.unique(starts).astype(int).tolist()
    return list(zip(firsts, [*(first - 1 for first in firsts[1:]), count], strict=True))


def _lowered(values: Tensor, label: Tensor, among: Tensor) -> Tensor:
    return -levelled(-values, label, among)


def _least_risk(loss: Loss, p: Tensor, box: Tensor, ordered: Callable, **given: Tensor) -> Tensor:
    """Of the scores that `ordered(scores, **given)` leaves as they are, [n, 1]."""
    if has_own_bound(loss):
        return minimal_conditional_risk(loss, ordered(p, **given), box)[0][:, None]
    size, found = rows_at_once(loss, p), []
    for rows in torch.arange(len(p), device=p.device).split(size):
        own = partial(ordered, **{name: value[rows] for name, value in given.items()})
        found.append(best_scores(loss, p[rows], box[rows], 150, own)[1])
    return torch.cat(found)[:, None]


def _above(risks: Tensor, least: Tensor) -> Tensor:
    """Rounded down, since the envelope's steepest lines would magnify a best option's 1e-16."""
    return (risks - least - 1e-14 * least.abs()).nan_to_num(0.0, 1e100, 0.0).clamp(min=0)
