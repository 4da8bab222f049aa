"""A search for the member with the least target risk. It gives an upper end of the target's R*.

Decisions do not depend on the size of the scores, so the search leaves the norm bounds out, and
descends on the target smoothed at a falling share of the scores' own spread.
"""

import math
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import estimated_risks
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.losses.auxiliaries import Hinge, Softplus
from hbounds.losses.base import against_label_, rival_differences
from hbounds.losses.families import MaxLoss, SumLoss
from hbounds.losses.terms import soft_minimum_
from hbounds.training.batches import Batch, Examples
from hbounds.training.block import Block
from hbounds.training.objectives import Objective
from hbounds.training.options import TrainingSettings
from hbounds.training.trainer import Learner, Task

# Their attack is on the margin alone. Their scales set the first widths, and the rates.
_MARGINS = [MaxLoss(Hinge(scale)) for scale in (0.2, 0.5, 0.1, 0.03)]
_SURROGATES = (MaxLoss(Softplus(), 1.0), SumLoss(Hinge()))
_WIDEST, _NARROWING = 0.4, 0.05  # the smoothing, as a share of the scores' spread, and its fall
_SIZE = 0.3  # the spread of a random member's first layer
_LOOKS = 10  # at the true target
_SETTINGS = TrainingSettings(steps=200, batch_size=512, attack_steps=3, half_precision=False)
_WATCHED = 5000  # points


@dataclass
class _Smoothed(Objective):
    """sigmoid(−margin / width) at the attack's point."""

    share: float = 1.0  # of each cell's first width
    reach: float = 1.0  # the share of the attack that is made

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        def slopes(scores: list[Tensor]) -> list[Tensor]:
            first = [_WIDEST * (loss.scale or 1.0) for loss in block.losses]
            width = self.share * batch.x.new_tensor(first)[:, None, None]
            centred, own = scores[0] - scores[0].mean(-1, keepdim=True), batch.labels
            unit = centred / centred.square().mean((1, 2), keepdim=True).sqrt().clamp(min=1e-12)
            if block.one_hot:
                least, shares = soft_minimum_(rival_differences(unit / width, own), 1.0)
                pulls = against_label_(shares * least.sigmoid() * (-least).sigmoid(), own)
            else:  # the same, as a mean over the labels
                chosen = (unit / width).softmax(-1)
                pulls = chosen * ((chosen * own).sum(-1, keepdim=True) - own)
            # Without the part that would only stretch the scores.
            return [(pulls - unit * (pulls * unit).mean((1, 2), keepdim=True)) / width]

        return block.gradients(batch, [batch.x.lerp(block.attacked(batch), self.reach)], slopes)


@torch.no_grad()
def search_target(on: Distribution, starts: int) -> Any:
    """The best member that is met, at any scale, or nothing where the set offers no search.

    It starts from some surrogates' fits, and from so many random members.
    """
    hypothesis = on.hypothesis.unbounded()
    if not (hypothesis and starts and on.target.gain(on.p).any()):
        return None
    on = replace(on, hypothesis=hypothesis, weighted=True)
    # An adversary wipes out a narrow region before it can grow, so at first it is held back.
    best = _descended(_random_members(on, starts), on, held_back=0.7)
    learners = [Learner(loss, loss, 0) for loss in _SURROGATES]
    fits = Task(hypothesis, learners, Examples(on.x, on.mass), on.threat, _SETTINGS).trainer()
    return _descended(fits.finished()[[0, 0, 1, 1]].joined(best[[0] * len(_MARGINS)]), on)


def _random_members(on: Distribution, count: int) -> Stack:
    """Large enough to outlast the first steps, and with each unit at 0 on a point of its own."""
    shape = on.threat.norm, Geometry.of(on.x, on.outputs), [*range(count)], [False] * count
    members = on.hypothesis.stack_class().fresh(on.hypothesis, *shape).to(on.x.device)
    weight, bias = (members.parameters[name] for name in ("weight", "bias"))
    rows = np.random.default_rng(0).integers(len(on.x), size=bias.shape)
    weight *= _SIZE / (weight @ on.x[:_WATCHED].T).std((1, 2), keepdim=True).clamp(min=1e-6)
    bias.copy_(-(weight * on.x[rows]).sum(-1))
    return members.exactly_inside()


def _descended(members: Stack, on: Distribution, held_back: float = 0.0) -> Stack:
    """The best iterate of all by the true target."""
    losses, smoothed = [*islice(cycle(_MARGINS), len(members))], _Smoothed()
    learners = [Learner(loss, loss, 0, start=m) for loss, m in zip(losses, members, strict=True)]
    task = Task(on.hypothesis, learners, Examples(on.x, on.mass), on.threat, _SETTINGS, smoothed)
    trainer, best, least = task.trainer(), members[0], math.inf
    watched = on[:: math.ceil(len(on.x) / _WATCHED)].to(trainer.dtype)
    for step in range(trainer.steps + 1):
        if step % (trainer.steps // _LOOKS) == 0:
            risks = estimated_risks(trainer.stack, losses, watched)[:, 0]
            if (risk := float(risks.min())) < least:
                best, least = trainer.stack[int(risks.argmin())].to(torch.float64), risk
        if step < trainer.steps:
            smoothed.share = _NARROWING ** (step / trainer.steps)
            smoothed.reach = min(1.0, step / trainer.steps / held_back) if held_back else 1.0
            trainer.step()
    return best
