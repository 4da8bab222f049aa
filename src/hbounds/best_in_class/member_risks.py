"""The surrogate risks by which the searches compare members of a linear or ReLU set.

Without an adversary they are exact. Under one they are estimates, from a `RivalAttack`.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.rivals import RivalAttack, points_per_row
from hbounds.evaluation.distribution import Distribution, slices
from hbounds.evaluation.risks import LabelledPairs, clean_risks
from hbounds.hypotheses.stack import Stack, points_fastest
from hbounds.losses.base import Loss
from hbounds.training.mixing import StackAscent, loss_values, runs_of

VALUES_AT_ONCE = 2**22  # in the largest tensor of an attack


@torch.no_grad()
def member_risks(models: Stack, losses: Sequence[Loss], rows: Distribution) -> Tensor:
    """Of float64 models with a loss each, [cells]. Attacks work in float32."""
    if not rows.adversarial:
        stacks = rows.stacks(len(models))
        risks = [clean_risks(models[cells], losses[cells], rows) for cells in stacks]
        return torch.cat([one.surrogate.lo[:, 0].mean(1) for one in risks])

    totals = rows.mass.new_zeros(len(models))
    for loss, of_loss in runs_of(losses):
        pairs_at_once = max(1, VALUES_AT_ONCE // values_per_row(loss, rows))
        for mass, attack in _attacks(models[of_loss], rows, pairs_at_once):
            for cells in slices(len(attack.stack), pairs_at_once // len(mass)):
                totals[of_loss][cells] += _attacked_losses(attack[cells], loss).double() @ mass
    return totals / len(rows.x)


def values_per_row(loss: Loss, rows: Distribution) -> int:
    """In the largest tensor that one model's pass over these rows holds."""
    widest = max(rows.x.shape[1], rows.hypothesis.width(rows.outputs), rows.outputs)
    return widest * (points_per_row(loss, rows.outputs) if rows.adversarial else 1)


def worst_points(attack: RivalAttack, losses: Sequence[Loss]) -> Tensor:
    """[cells, n, d], each for its cell's loss."""
    ascent = StackAscent(losses, attack.x)
    return attack.on_loss(ascent.for_labels, partial(loss_values, losses))


def _attacked_losses(attack: RivalAttack, loss: Any) -> Tensor:
    """[cells, n]. A ρ-margin loss takes each term at its own worst point."""
    if loss.ramp:
        terms = attack.on_terms(loss)
        attacked = terms.all_terms(attack.stack.scores(terms.points))
        return loss.of_rivals(attacked.minimum(terms.clean), attack.labels)
    points = worst_points(attack, [loss] * len(attack.stack))
    return loss.on_one_hot(attack.stack.scores(points), attack.labels)


def _attacks(models: Stack, rows: Distribution, size: int) -> Iterator[tuple[Tensor, RivalAttack]]:
    """On the pairs of a point and a label, so many at a time, with their mass."""
    pairs = LabelledPairs.of(rows)
    models = models.to(torch.float32)
    threat = rows.threat.to(torch.float32)
    generator = torch.Generator(rows.x.device).manual_seed(0)
    for some in slices(len(pairs), size):
        x = rows.x[pairs.point[some]].float()
        labels = one_hot(pairs.label[some], rows.outputs).to(x)
        uniform = torch.rand(x.shape, generator=generator, device=x.device)
        start = threat.ball(x).random_start(uniform)
        batch = (points_fastest(one).expand(len(models), -1, -1) for one in (x, labels, start))
        yield pairs.mass[0, some], RivalAttack(models, threat, *batch)
