"""Quick estimates of a whole stack's risks on a fixed sample, for curves and to choose a rate."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from hbounds.adversary.pgd import pgd
from hbounds.adversary.threat import Threat
from hbounds.hypotheses.stack import Stack, points_fastest
from hbounds.losses.base import Loss, margin, predict
from hbounds.theory.target import Target
from hbounds.training.mixing import StackAscent

_ATTACK_STEPS = 5
_VALUES = 2**21


class Monitor:
    """On points x [n, d] with p [n, c], given in the precision and on the device of the stack."""

    def __init__(
        self, x: Tensor, p: Tensor, threat: Threat, target: Target, weighted: bool = False
    ) -> None:
        self.x, self.p, self.target, like = x, p.double(), target, x
        mass = target.mass(self.p, weighted)
        self.point, self.labels = (mass + target.gain(self.p)).nonzero().T
        self.weights = mass[self.point, self.labels] / len(p)
        self.own = points_fastest(
            torch.eye(p.shape[1], dtype=like.dtype, device=like.device)[self.labels]
        )
        self.threat = threat.to(like)

    @torch.no_grad()
    def risks(self, stack: Stack, losses: Sequence[Loss]) -> Tensor:
        """The target and the surrogate risk of each cell, [cells, 2]. At γ > 0 both are low."""
        width = max(self.x.shape[1], self.own.shape[1], stack.hypothesis.width(self.own.shape[1]))
        size = max(1, _VALUES // (max(1, len(self.point)) * width))
        parts = [slice(first, first + size) for first in range(0, len(stack), size)]
        return torch.cat([self._risks(stack.part(part), losses[part]) for part in parts])

    def _risks(self, stack: Stack, losses: Sequence[Loss]) -> Tensor:
        cells = len(stack)
        clean = stack.scores(self.x.expand(cells, -1, -1))[:, self.point]
        labels = self.labels.expand(cells, -1)
        right, tried = predict(clean) == labels, [clean]
        if self.threat.gamma:
            x = points_fastest(self.x[self.point]).expand(cells, -1, -1)
            ascent = StackAscent(losses, clean).for_labels(self.own.expand(cells, -1, -1))
            probe, start = stack.probe(x, self.threat.radii), points_fastest(torch.zeros_like(x))
            attacked = probe(pgd(probe, ascent, self.threat.ball(x), start, _ATTACK_STEPS))[0]
            # Whatever fools the predicted label is tried on the other labels too.
            shift = clean.new_zeros(cells, len(self.x), clean.shape[-1])
            shift.index_add_(1, self.point, (attacked - clean) * right[..., None])
            tried += [attacked, clean + shift[:, self.point]]
            right &= margin(attacked, labels) > 0
        runs = [(loss, len(list(run))) for loss, run in groupby(losses)]
        scores = torch.stack(tried, 1).double().split([size for _, size in runs])
        values = [
            loss(part, self.labels.expand(part.shape[:-1])).amax(1)
            for (loss, _), part in zip(runs, scores, strict=True)
        ]
        gains = self.target.gain(self.p)[self.point, self.labels] / len(self.p)
        errors = self.target.stake(self.p).mean() - right.double() @ gains
        return torch.stack([errors, torch.cat(values) @ self.weights], 1)
