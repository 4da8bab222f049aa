"""A search for the member with the least target risk. It gives an upper end of the target's R*.

Decisions do not depend on the size of the scores, so the search leaves the norm bounds out, and
descends on the target smoothed at a falling share of the scores' own spread.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import estimated_errors
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.losses.auxiliaries import Hinge, Softplus
from hbounds.losses.families import MaxLoss, SumLoss
from hbounds.targets.base import ZERO_ONE, Target
from hbounds.training.batches import Batch, Examples
from hbounds.training.block import Block
from hbounds.training.objectives import Objective
from hbounds.training.settings import TrainingSettings
from hbounds.training.trainer import Learner, Task

# Their attack is on the margin alone. Their scales set the first widths, and the rates.
_MARGINS = [MaxLoss(Hinge(scale)) for scale in (0.2, 0.5, 0.1, 0.03)]
_SURROGATES = (MaxLoss(Softplus(), 1.0), SumLoss(Hinge()))
_WIDEST, _NARROWING = 0.4, 0.05  # the smoothing, as a share of the scores' spread, and its fall
_SIZE = 1.0  # the spread of a random member's first layer
_LOOKS = 10  # at the true target
_FITTING = TrainingSettings(steps=200, batch_size=512, attack_steps=3, half_precision=False)
_EXPLORING = replace(_FITTING, steps=100, batch_size=256, attack_steps=1)
_REFINING = replace(_FITTING, steps=150, attack_steps=2)
_WATCHED, _SCREENED = 5000, 500  # points
_DRAWN = 16  # random members for each start


@dataclass
class _Smoothed(Objective):
    """The target's risk at the attack's point, with decisions that are soft over some width."""

    target: Target = ZERO_ONE
    share: float = 1.0  # of each cell's first width
    reach: float = 1.0  # the share of the attack that is made

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        def slopes(scores: list[Tensor]) -> list[Tensor]:
            first = [_WIDEST * (loss.scale or 1.0) for loss in block.losses]
            width = self.share * batch.x.new_tensor(first)[:, None, None]
            centred, own = scores[0] - scores[0].mean(-1, keepdim=True), batch.labels
            unit = centred / centred.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
            multipliers = self.target.soft_slopes(unit / width, own)
            # Without the part that would only stretch the scores.
            return [(multipliers - unit * (multipliers * unit).mean((1, 2), keepdim=True)) / width]

        return block.gradients(batch, [batch.x.lerp(block.attacked(batch), self.reach)], slopes)


class Searched(NamedTuple):
    """At any scale: the best member that was met, and the cross-entropy's fit."""

    best: Any
    smooth: Any


@torch.no_grad()
def search_target(on: Distribution, starts: int) -> Searched | None:
    """From some surrogates' fits and so many random members, where the set offers a search."""
    hypothesis = on.hypothesis.unbounded()
    if not (hypothesis and starts and on.target.gain(on.p).any()):
        return None
    on = replace(on, hypothesis=hypothesis, weighted=True, unpooled=None)
    learners = [Learner(loss, loss, 0) for loss in _SURROGATES]
    task = Task(hypothesis, learners, Examples(on.x, on.mass), on.threat, _FITTING)
    fits = task.trainer().finished()
    least, place = estimated_errors(fits, on).min(0)
    if least <= on.target_minimum.lo.mean() + 1e-12:
        return Searched(fits[int(place)], fits[0])
    members = fits[[0, 0, 1, 1]]
    if drawn := _random_members(on, starts, fits):
        # An adversary wipes out a narrow region before it can grow, so at first it is held back.
        members = members.joined(_descended(drawn, on, _EXPLORING, held_back=0.7)[[0] * 4])
    return Searched(_descended(members, on, _REFINING), fits[0])


def lead_of_search(found: Sequence[Searched], parts: Sequence[Distribution]) -> float:
    """An estimate of how far the cross-entropy's best member is above the population's R*.

    Each of two parts was searched. A search's lead is too large on its own rows and too small on
    the other's. By the cube-root law (Kim and Pollard, 1990) the errors are as 3 to 1.
    """
    models, leads = found[0].smooth.joined(found[0].best, found[1].smooth, found[1].best), []
    for part in parts:
        some = part[:: math.ceil(len(part.x) / _WATCHED)]
        risks = estimated_errors(models, some).view(2, 2).cpu().numpy()
        leads.append(risks[:, 0] - risks[:, 1])
    rows = [min(len(part.x), _WATCHED) for part in parts]
    by_part = [(leads[own][own] + 3 * leads[own][1 - own]) / 4 for own in (0, 1)]
    return max(0.0, float(np.average(by_part, weights=rows)))


def _random_members(on: Distribution, count: int, fits: Stack) -> Stack | None:
    """The best of many, each of whose units is 0 at a point of its own.

    With many features and classes chance finds nothing: none is then given, unless one gets a third
    of the way from the best constant to the `fits`.
    """
    clean = replace(on[:: math.ceil(len(on.x) / _SCREENED)], threat=replace(on.threat, gamma=0.0))
    shape = on.threat.norm, Geometry.of(on.x, on.outputs), [*range(many := _DRAWN * count)]
    members = on.hypothesis.stack_class().fresh(on.hypothesis, *shape, [False] * many)
    members = members.to(on.x.device)
    weight, bias = members.parameters["weight"], members.parameters["bias"]
    rows = np.random.default_rng(0).integers(len(on.x), size=bias.shape)
    for own, offsets, at in zip(weight, bias, rows, strict=True):
        own *= _SIZE / (clean.x @ own.T).std(correction=0).clamp(min=1e-6)
        offsets.copy_(-(own * on.x[at]).sum(-1))
    risks = estimated_errors(members := members.exactly_inside(), clean)
    fitted = estimated_errors(fits, clean).min()
    if 3 * risks.min() > 2 * on.target.constant_risk(clean.p) + fitted:
        return None
    return members[risks.argsort(stable=True)[:count].tolist()]


def _descended(
    members: Stack, on: Distribution, settings: TrainingSettings, held_back: float = 0.0
) -> Stack:
    """The best iterate of all by the true target."""
    losses, smoothed = [*islice(cycle(_MARGINS), len(members))], _Smoothed(on.target)
    learners = [Learner(loss, loss, 0, start=m) for loss, m in zip(losses, members, strict=True)]
    task = Task(on.hypothesis, learners, Examples(on.x, on.mass), on.threat, settings, smoothed)
    trainer, best, least = task.trainer(), members[0], math.inf
    watched = on[:: math.ceil(len(on.x) / _WATCHED)].to(trainer.dtype)
    for step in range(trainer.steps + 1):
        if step % (trainer.steps // _LOOKS) == 0 and step >= held_back * trainer.steps:
            risks = estimated_errors(trainer.stack, watched)
            if (risk := float(risks.min())) < least:
                best, least = trainer.stack[int(risks.argmin())].to(torch.float64), risk
        if step < trainer.steps:
            smoothed.share = _NARROWING ** (step / trainer.steps)
            smoothed.reach = min(1.0, step / trainer.steps / held_back) if held_back else 1.0
            trainer.step()
    return best
