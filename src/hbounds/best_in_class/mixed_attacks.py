"""R* under an adversary, for a convex loss on a linear set.

Give each point and label any weights over points of its ball. No model's adversarial risk is below
its plain risk on that weighted set, whose least value `convex_fit.py` certifies. The weights that
close the gap are those of the adversary's best mixed strategy, which the attacks on a fit's late
iterates approach.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.best_in_class.adversarial_descent import AdversarialDescent, Step
from hbounds.best_in_class.convex_fit import WIDTH, Certified, can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss, rival_differences
from hbounds.losses.terms import soft_minimum_
from hbounds.targets.base import ZERO_ONE
from hbounds.training.rates import score_scale

_STEPS, _MORE_STEPS = 200, 1200  # the second round is for an interval that is left wide
_NARROW, _MOST_WORK = 0.05, 2 * 10**8  # the latter in attacked values, over that round's steps
_BURN_IN = 0.25  # of the steps
_RIVALS = 4  # the attacks on a pair are kept apart by which of so many rivals they favour
_MOST_VALUES, _AT_ONCE = 2**24, 2**18  # in the attacks on all pairs: of one loss, and of a stack
_MOST_TERMS = 2**22  # of the further rows, each of which has a c × c Hessian


def has_mixed_attacks(loss: Loss, on: Distribution) -> bool:
    small = _values(on) <= _MOST_VALUES
    return on.threat.gamma > 0 and small and can_certify(loss, _clean(on, on.x, on.mass))


def mixed_fits(
    losses: Sequence[Loss], on: Distribution, models: Stack, budget: int
) -> list[Certified | None]:
    """The `models` fitted further, each with a certificate from `budget` more rows than points."""
    budget, values = min(budget, _MOST_TERMS // on.outputs**2), _values(on)
    usual = models.default_rate(on.hypothesis, on.x.shape[1])
    best: list[Certified | None] = [None] * len(models)
    wide, more = list(range(len(models))), min(_MORE_STEPS, _MOST_WORK // values)
    for steps in (_STEPS, more) if more > 2 * _STEPS else (_STEPS,):
        # A higher rate finds the better model, but its attacks take longer to average out.
        rate, size = usual * 2 * max(0.25, (steps / _MORE_STEPS) ** 2), max(1, _AT_ONCE // values)
        parts, wide = [wide[first : first + size] for first in range(0, len(wide), size)], []
        for cells in parts:
            own = [losses[cell] for cell in cells]
            starts = [old.model if (old := best[cell]) else models[cell] for cell in cells]
            rates = [rate * score_scale(loss, on.outputs) for loss in own]
            pursuit = AdversarialDescent(starts[0].joined(*starts[1:]), own, on, rates)
            sums, risks = _attacks(pursuit, steps), pursuit.attacked_risks().tolist()
            for at, cell in enumerate(cells):
                if not sums[at].isfinite().all():
                    continue
                point, mixture = _mixture(on, pursuit, sums[at].double(), budget)
                found = certified_fit(own[at], mixture, risks[at])
                to_pairs = partial(_to_pairs, on, mixture, point)
                certificate = replace(found.certificate, to_pairs=to_pairs, scores=None)
                found = Certified(
                    pursuit.stack[at].exactly_inside(), found.lower, risks[at], certificate
                )
                best[cell] = found = _best_of(found, best[cell] or found)
                # Where the rows ran out, that is what keeps it wide.
                narrow = found.upper - found.lower < max(_NARROW * found.upper, 10 * WIDTH)
                wide += [] if narrow or len(point) == len(on.x) + budget else [cell]
    return best


def _values(on: Distribution) -> int:
    return int(on.mass.count_nonzero()) * on.x.shape[1]


def _best_of(*found: Certified) -> Certified:
    above, below = min(found, key=attrgetter("upper")), max(found, key=attrgetter("lower"))
    return Certified(above.model, below.lower, above.upper, below.certificate)


def _to_pairs(on: Distribution, mixture: Distribution, point: Tensor, values: Tensor) -> Tensor:
    sent = mixture.mass * values * len(on.x) / len(point)
    return torch.zeros_like(on.mass).index_add_(0, point, sent)


def _attacks(pursuit: AdversarialDescent, steps: int) -> Tensor:
    """For each cell, pair and rival, the sums of pull·z and of the pull."""
    (cells, pairs, features), own = pursuit.z.shape, pursuit.own
    sums = own.new_zeros(cells, _RIVALS, features + 1, pairs)
    gaps = rival_differences(pursuit.stack.scores(pursuit.x), own)
    rank = gaps.argsort(-1).argsort(-1).clamp_(max=_RIVALS - 1)
    ranked = one_hot(rank, _RIVALS).permute(0, 3, 2, 1).contiguous().to(own)

    def watched(scores: Tensor, step: Step) -> Tensor:
        slope = pursuit.slopes(scores)
        if step.done > _BURN_IN * steps:
            # In proportion to the rate, the gradients add up to how far the model moved: nearly 0.
            pull = step.share * (slope.abs().sum(-1) + 1e-6)
            favoured = soft_minimum_(rival_differences(scores, own), 0.0)[1]
            multipliers = (ranked * favoured.mT[:, None]).sum(2).mul_(pull[:, None])
            sums[:, :, :-1].addcmul_(multipliers[:, :, None], pursuit.z.mT[:, None])
            sums[:, :, -1].add_(multipliers)
        return slope

    pursuit.run(steps, watched)
    return sums.permute(0, 3, 1, 2)


def _mixture(
    on: Distribution, pursuit: AdversarialDescent, sums: Tensor, budget: int
) -> tuple[Tensor, Distribution]:
    """Each row's point, and the rows. The mean attacks that matter most get a row of their own."""
    multipliers, shares = sums[..., -1], sums[..., -1] / sums[..., -1].sum(-1, keepdim=True)
    mass = (on.mass[pursuit.point, pursuit.label, None] * shares).flatten()
    point, label = (part.repeat_interleave(_RIVALS) for part in (pursuit.point, pursuit.label))
    moves = (sums[..., :-1] / sums[..., -1:].clamp(min=1e-300)).flatten(0, 1)

    worth = mass * multipliers.sum(-1).repeat_interleave(_RIVALS)
    most = on.p.new_zeros(len(on.x)).scatter_reduce_(0, point, worth, "amax")
    worth = worth * ((worth < most[point]) & (worth > 1e-3 * most.mean()))
    apart = worth.argsort(descending=True, stable=True)[: min(budget, int(worth.count_nonzero()))]

    rest = mass.index_fill(0, apart, 0)[:, None]
    mean = torch.zeros_like(on.x).index_add_(0, point, rest * moves)
    mean /= on.p.new_zeros(len(on.x), 1).index_add_(0, point, rest).clamp(min=1e-300)
    own = one_hot(label[apart], on.outputs) * mass[apart, None]
    p = torch.cat([on.mass.index_add(0, point[apart], -own).clamp(min=0), own])
    point = torch.cat([torch.arange(len(on.x), device=point.device), point[apart]])
    # The attacks were in float32, so they are put back into the ball.
    x, z = on.x[point], torch.cat([mean, moves[apart]])
    x = on.threat.moved(x, on.threat.ball(x).project_(z))
    return point, _clean(on, x, p * len(p) / len(on.p))


def _clean(on: Distribution, x: Tensor, p: Tensor) -> Distribution:
    return replace(
        on, x=x, p=p, target=ZERO_ONE, unpooled=None, threat=replace(on.threat, gamma=0.0)
    )
