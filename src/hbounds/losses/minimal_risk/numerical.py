"""The least conditional risk that a search finds for a loss known only as a function."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from hbounds.losses.base import Loss


def into_box(scores: Tensor, box: Tensor, zero_sum: bool) -> Tensor:
    """Nearby scores within ±box, [..., 1], that sum to zero if asked."""
    scores = scores.clamp(-box, box)
    if not zero_sum:
        return scores
    scores = scores - scores.mean(-1, keepdim=True)
    return scores * (box / scores.abs().amax(-1, keepdim=True)).nan_to_num(1.0).clamp(max=1)


def levelled(values: Tensor, label: Tensor, among: Tensor | None = None) -> Tensor:
    """The nearest values with the `label` [n, 1] on top of those marked in `among`, or of all.

    It gets some level, and so do all of them that were above that.
    """
    own, rivals = values.gather(1, label), values.scatter(1, label, -math.inf)
    rivals = rivals if among is None else rivals.where(among, -math.inf)
    others = rivals.sort(descending=True).values[:, :-1]
    sizes = torch.arange(2, values.shape[1] + 1, device=values.device)
    level = ((own + others.cumsum(-1)) / sizes).amax(-1, keepdim=True).maximum(own)
    return values.where(rivals <= level, level).scatter(1, label, level)


def best_scores(
    loss: Loss,
    p: Tensor,
    box: Tensor,
    steps: int = 300,
    ordered: Callable[[Tensor], Tensor] = lambda scores: scores,
) -> tuple[Tensor, Tensor]:
    """The best scores found, [n, c], and their risk, [n]: an upper end of C*.

    `ordered` gives the nearest values that are in some order, and only such scores count.
    """
    c, box, like = p.shape[-1], box[:, None], ordered(p)

    def admitted(scores: Tensor) -> Tensor:
        return into_box(ordered(scores), box, loss.zero_sum)

    rank = like.argsort(descending=True, stable=True).argsort().to(p.dtype)
    shapes = [-rank, -(rank > 0).to(p.dtype), like, like.clamp(min=1e-13).log()]
    scores, risk = torch.zeros_like(p), torch.full_like(p[:, 0], math.inf)

    def offer(trial: Tensor, value: Tensor) -> None:
        better = value < risk
        scores[better], risk[better] = trial[better], value[better]

    for scale in (0.0, 0.1, 0.5, 1.0, 2.0, float(c), 30.0):
        for shape in shapes:
            middle = (shape.amax(-1, keepdim=True) + shape.amin(-1, keepdim=True)) / 2
            trial = admitted(scale * (shape - middle))
            offer(trial, loss.conditional_risk(trial, p))
    trial = scores.clone()
    mean, square = torch.zeros_like(p), torch.zeros_like(p)
    for step in range(steps):
        with torch.enable_grad():
            value = loss.conditional_risk(trial.requires_grad_(), p)
            gradient = torch.autograd.grad(value.sum(), trial)[0].nan_to_num(0.0, 0.0, 0.0)
        trial = trial.detach()
        offer(trial, value.detach())
        mean, square = mean.lerp(gradient, 0.3), square.lerp(gradient.square(), 0.05)
        rate = 0.2 * 1e-5 ** ((step / steps) ** 2)
        trial = admitted(trial - rate * mean / (square.sqrt() + 1e-30))
    return scores, risk
