"""A loss's supremum over the ball, for each label on its own, as an interval."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from hbounds.adversary.pgd import Worst
from hbounds.adversary.relaxation import Neighbourhood
from hbounds.adversary.search import Aim, Search
from hbounds.hypotheses.layers import AffineStack, LinearStack
from hbounds.losses.base import Loss
from hbounds.losses.families import AdditiveLoss, MaxLoss, TermLoss

_TERM_STARTS = 4
_LINEAR_STEPS = 5  # from a term's worst point, a linear model's attack settles almost at once


def has_closed_form(model_class: type, loss: Loss) -> bool:
    """A max loss of a linear model is Φ of the worst margin, which is exact."""
    return (
        issubclass(model_class, LinearStack) and isinstance(loss, MaxLoss) and not loss.temperature
    )


def upper_ends(search: Search, loss: Loss, x: Tensor, wanted: Tensor) -> Tensor:
    """[n, c]: each term at its own certified worst, where `wanted` [n, c] is set; else ∞."""
    upper = torch.full(wanted.shape, math.inf, dtype=x.dtype, device=x.device)
    if isinstance(search.model, AffineStack) and isinstance(loss, TermLoss):
        around = Neighbourhood.of(search.model, x, search.threat)
        is_own = torch.eye(wanted.shape[1], dtype=torch.bool, device=x.device)
        for label in wanted.any(0).nonzero()[:, 0].tolist():
            rows = wanted[:, label].nonzero()[:, 0]
            terms = around[rows].lower_bounds(_term_functions(loss, is_own[label], x))
            upper[rows, label] = loss.of_terms(terms, is_own[label])
    return upper


def attained(
    search: Search, loss: Loss, x: Tensor, own: Tensor, hint: Tensor, restarts: int
) -> Worst:
    """The largest loss found for rows x [n, d] with one-hot labels `own`; `hint` is a z to try."""
    labels = own.argmax(-1)

    def value(scores: Tensor, own: Tensor) -> Tensor:
        if isinstance(loss, TermLoss):
            return loss.on_one_hot(scores, own)
        return loss(scores, labels.expand(scores.shape[:-1]))

    aim = Aim(value, loss.ascent)
    worst = search.judge(x, own, aim, torch.zeros_like(x))

    def offer(found: Worst) -> None:
        worst.offer_(found.z, found.value)

    offer(search.judge(x, own, aim, hint))
    if isinstance(search.model, LinearStack) and isinstance(loss, TermLoss):
        for z in _worst_points_of_terms(search, loss, x, own):
            offer(search.judge(x, own, aim, z))
        brief = replace(search, steps=min(search.steps, _LINEAR_STEPS))
        offer(brief.climb(x, own, aim, worst.z))
    else:
        for _ in range(restarts):
            offer(search.climb(x, own, aim))
    if isinstance(loss, AdditiveLoss) and not loss.convex:
        offer(search.climb(x, own, Aim(value, loss.focused_ascent), worst.z))
    return worst


def _term_functions(loss: TermLoss, is_own: Tensor, like: Tensor) -> Tensor:
    """One label's terms as linear functions of the scores, [c, c]."""
    eye = torch.eye(len(is_own), dtype=like.dtype, device=like.device)
    return loss.terms(eye, is_own.long().argmax().expand(len(eye))).T


def _worst_points_of_terms(search: Search, loss: TermLoss, x: Tensor, own: Tensor) -> Tensor:
    """For the few terms that can fall lowest, [starts, n, d]."""
    assert isinstance(search.model, LinearStack)
    around = Neighbourhood.of(search.model, x, search.threat)
    starts = min(_TERM_STARTS, own.shape[1] - 1)
    points = x.new_empty(starts, *x.shape)
    for label in own.any(0).nonzero()[:, 0].tolist():
        rows = own[:, label].nonzero()[:, 0]
        functions = _term_functions(loss, own[rows[0]], x)
        near = around[rows]
        bounds = near.lower_bounds(functions)
        bounds[:, label] = math.inf
        for start, term in enumerate(bounds.topk(starts, largest=False).indices.T):
            points[start, rows] = near.ball.steepest(-(functions @ near.weight)[term])
    return points
