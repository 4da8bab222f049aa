"""An upper end of C* for a loss that is known only as a function, by a search over the scores.

The search takes the best of some simple scores, and improves it by projected descent with Adam's
steps (Kingma and Ba, 2015). The loss may not be convex, so this proves nothing about a lower end.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.losses.base import Loss


@dataclass(frozen=True)
class SearchOptions:
    """The settings of the search. All were found by trial.

    Attributes:
        start_scales: By which each shape of starting scores is multiplied, as well as by c.
        least_probability: Stands in for 0 in the shape log p.
        first_rate: Of the descent, in units of the scores.
        rate_decay: The last rate over the first. The rate falls slowly at first, and then fast.
        gradient_weight: Of the newest gradient in the running mean, Adam's 1 − β₁.
        square_weight: Of its square, Adam's 1 − β₂.
    """

    start_scales: tuple[float, ...] = (0.0, 0.1, 0.5, 1.0, 2.0, 30.0)
    least_probability: float = 1e-13
    first_rate: float = 0.2
    rate_decay: float = 1e-5
    gradient_weight: float = 0.3
    square_weight: float = 0.05


OPTIONS = SearchOptions()


def best_scores(
    loss: Loss,
    p: Tensor,
    box: Tensor,
    steps: int = 300,
    ordered: Callable[[Tensor], Tensor] = lambda scores: scores,
) -> tuple[Tensor, Tensor]:
    """The best scores found within ±`box` [n] for p [n, c], and their risk: [n, c] and [n].

    To search only among scores in some order, pass `ordered`, which takes values [n, c] to the
    nearest ones in that order.
    """
    best = torch.zeros_like(p)
    least_risk = torch.full_like(p[:, 0], math.inf)

    def project(scores: Tensor) -> Tensor:
        return into_box(ordered(scores), box[:, None], loss.zero_sum)

    def keep_if_better(scores: Tensor, risk: Tensor) -> None:
        better = risk < least_risk
        best[better] = scores[better]
        least_risk[better] = risk[better]

    for start in _starts(ordered(p)):
        scores = project(start)
        keep_if_better(scores, loss.conditional_risk(scores, p))

    scores = best.clone()
    mean_gradient = torch.zeros_like(p)
    mean_square = torch.zeros_like(p)
    for step in range(steps):
        with torch.enable_grad():
            risk = loss.conditional_risk(scores.requires_grad_(), p)
            (gradient,) = torch.autograd.grad(risk.sum(), scores)
        scores = scores.detach()
        keep_if_better(scores, risk.detach())

        # A user's formula may overflow, which should stop only the scores that it affects.
        gradient = gradient.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
        mean_gradient = mean_gradient.lerp(gradient, OPTIONS.gradient_weight)
        mean_square = mean_square.lerp(gradient.square(), OPTIONS.square_weight)
        rate = OPTIONS.first_rate * OPTIONS.rate_decay ** ((step / steps) ** 2)
        scores = project(scores - rate * mean_gradient / (mean_square.sqrt() + 1e-30))
    return best, least_risk


def _starts(p: Tensor) -> Iterator[Tensor]:
    """Scores, [n, c], in the shapes that minimize the known losses, each at several scales."""
    rank = p.argsort(descending=True, stable=True).argsort().to(p.dtype)
    evenly_spaced = -rank
    one_on_top = -(rank > 0).to(p.dtype)
    log_p = p.clamp(min=OPTIONS.least_probability).log()
    for scale in sorted([*OPTIONS.start_scales, p.shape[-1]]):
        for shape in (evenly_spaced, one_on_top, p, log_p):
            middle = (shape.amax(-1, keepdim=True) + shape.amin(-1, keepdim=True)) / 2
            yield scale * (shape - middle)


def into_box(scores: Tensor, box: Tensor, zero_sum: bool) -> Tensor:
    """Nearby scores, [..., c], that are within ±`box` [..., 1], and that sum to zero if asked."""
    scores = scores.clamp(-box, box)
    if not zero_sum:
        return scores
    scores = scores - scores.mean(-1, keepdim=True)
    largest = scores.abs().amax(-1, keepdim=True)
    shrinkage = (box / largest).nan_to_num(1.0).clamp(max=1)
    return shrinkage * scores


def levelled(values: Tensor, label: Tensor, among: Tensor | None = None) -> Tensor:
    """The nearest values, [n, c], in which the `label` [n, 1] is on top of its rivals.

    The rivals are those marked in the mask `among`, or all other labels. The label and every rival
    above some level are set to that level, which is their mean, so the sum stays the same.
    """
    label_value = values.gather(1, label)
    rivals = values.scatter(1, label, -math.inf)
    if among is not None:
        rivals = rivals.masked_fill(~among, -math.inf)

    # The level is the greatest mean of the label and its k highest rivals, over all k from 0.
    highest_rivals = rivals.sort(descending=True).values[:, :-1]
    group_sizes = torch.arange(2, values.shape[1] + 1, device=values.device)
    group_means = (label_value + highest_rivals.cumsum(-1)) / group_sizes
    level = torch.maximum(group_means.amax(-1, keepdim=True), label_value)
    return torch.where(rivals <= level, values, level).scatter(1, label, level)
