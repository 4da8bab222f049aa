"""The two ends of a loss's supremum over the ball, taken for each label on its own."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from hbounds.attacks.pgd import Goal, Worst
from hbounds.certificates import boxes
from hbounds.certificates.attack import Attack
from hbounds.certificates.chords import ChordSearch, has_chords
from hbounds.certificates.interface import Certifier
from hbounds.core.interval import Interval
from hbounds.losses.base import Loss
from hbounds.losses.terms import TermLoss, has_terms

_MOST_VERTICES = 4096
_TERM_STARTS = 4
_STEPS_FROM_STARTS = 5  # from a term's worst point, a linear model's attack settles almost at once


def supremum(
    attack: Attack, loss: Loss, own: Tensor, weight: Tensor, hint: Tensor, certify: Tensor
) -> Interval:
    """Each row has a one-hot label `own` [rows, c], that label's `weight`, and a z to try."""
    kind, upper = attack.kind, torch.full_like(weight, math.inf)
    if not (kind and has_terms(loss)):
        return Interval(attained(attack, loss, own, [hint]).value, upper)
    models = [(rows, one.certifier(), one.budgets[0]) for rows, one in attack.by_model()]
    if kind.has_closed_form(loss):
        ends = [each_at_its_worst(around, loss, own[rows]) for rows, around, _ in models]
        return Interval.exact(torch.cat(ends))
    starts = [hint]
    if kind.exact:
        points = [_worst_point_of_a_term(around, loss, own[rows]) for rows, around, _ in models]
        starts.append(torch.cat(points))
    found = attained(attack, loss, own, starts)
    for rows, around, budget in models:
        if len(some := certify[rows].nonzero()[:, 0]):
            at = some + rows.start
            nodes = round(budget.loss_nodes * float(weight[at].sum()))
            narrow = narrowed(around[some], loss, own[at], weight[at], found[at], nodes)
            found.value[at], upper[at] = narrow
    return Interval(found.value, upper).checked("a loss's supremum over the ball")


def _by_label(own: Tensor, loss: TermLoss) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each label, its rows, and its terms as linear functions of the scores, [c, c]."""
    eye = own.new_ones(own.shape[1]).diag()
    for label in own.any(0).nonzero()[:, 0].tolist():
        yield label, own[:, label].nonzero()[:, 0], loss.term_functions(eye[None, label])[0]


def _term_ends(around: Certifier, loss: TermLoss, own: Tensor) -> Tensor:
    """A certified lower end of each term, [n, c]."""
    terms = torch.empty_like(own)
    for _, rows, functions in _by_label(own, loss):
        terms[rows] = around[rows].lower_bounds(functions)
    return terms


def each_at_its_worst(around: Certifier, loss: Any, own: Tensor) -> Tensor:
    """The loss with each term at its own certified worst, [n]."""
    return loss.of_terms(_term_ends(around, loss, own), own > 0)


def narrowed(
    around: Certifier, loss: Any, own: Tensor, weight: Tensor, worst: Worst, nodes: int
) -> Interval:
    """Both ends, [n], from the `worst` that attacks found and at most so many `nodes`."""
    exact_terms = around.exact and boxes.peaks_at_a_vertex(loss)
    found: Tensor | None = None
    if exact_terms and boxes.vertex_count(around) <= min(_MOST_VERTICES, 16 * nodes / len(own)):
        found = boxes.at_vertices(loss, around, own)
    elif boxes.peaks_at_a_vertex(loss):
        found = boxes.at_crossings(loss, around, own, nodes)
    if found is not None:
        return Interval(found.maximum(worst.value), found)
    least = _term_ends(around, loss, own)
    upper = loss.of_terms(least, own > 0)
    if not nodes:
        return Interval(worst.value, upper)
    if not exact_terms and len(around.moving) <= boxes.FEW_DIMENSIONS:
        upper = boxes.BoxSearch(loss, around, own, worst).upper_ends(
            upper, weight, int(nodes / around.cost)
        )
    elif around.refines and (better := _refined(around, loss, own, upper > worst.value, nodes)):
        least[better[0]] = least[better[0]].maximum(better[1])
        upper = loss.of_terms(least, own > 0)
    elif has_chords(loss):
        ranges = Interval(least, torch.empty_like(least))
        for _, rows, functions in _by_label(own, loss):
            ranges.hi[rows] = around[rows].upper_bounds(functions, least[rows])
        upper = ChordSearch(loss, around, own, ranges, worst).upper_ends(upper, weight, nodes)
    return Interval(worst.value, upper)


def _refined(
    around: Certifier, loss: Any, own: Tensor, wide: Tensor, nodes: int
) -> tuple[Tensor, Tensor] | None:
    """The rows that are still wide, and better lower ends of their terms, if any are to be had."""
    rows = wide.nonzero()[:, 0] if wide.any() else wide.new_zeros(1).long()
    flat = math.inf if not loss.ramp else loss.auxiliary.scale  # past which a term adds nothing
    enough = torch.full_like(own[rows], flat).masked_fill_(own[rows] > 0, -math.inf)
    found = around[rows].refined(loss.term_functions(own[rows]), enough, nodes)
    return found and (rows, found.lower)


def attained(attack: Attack, loss: Loss, own: Tensor, starts: list[Tensor]) -> Worst:
    """The largest loss found. With several `starts` it climbs from the best, or else at random."""
    goal = Goal(loss.on_one_hot, loss.ascent)
    worst = attack.judge(own, goal, torch.zeros_like(attack.x))

    def offer(found: Worst) -> None:
        worst.offer_(found.z, found.value)

    for z in starts:
        offer(attack.judge(own, goal, z))
    if len(starts) > 1:
        brief = replace(attack, steps=min(attack.steps, _STEPS_FROM_STARTS))
        offer(brief.climb(own, goal, worst.z))
    else:
        for _ in range(attack.restarts):
            offer(attack.climb(own, goal))
    if has_terms(loss) and (focused := loss.focused_ascent()):
        offer(attack.climb(own, Goal(loss.on_one_hot, focused), worst.z))
    return worst


def _worst_point_of_a_term(around: Certifier, loss: TermLoss, own: Tensor) -> Tensor:
    """Of those of the few terms that can fall lowest, the one with the largest loss, [n, d]."""
    points = own.new_empty(len(own), len(around.influence))
    for label, rows, functions in _by_label(own, loss):
        bounds = (near := around[rows]).lower_bounds(functions)
        bounds[:, label] = math.inf
        terms = bounds.topk(min(_TERM_STARTS, len(functions) - 1), largest=False).indices
        slopes = -near.planes(functions[None])[1][0]
        z = torch.stack([near.ball.steepest(slopes.index_select(0, term)) for term in terms.T])
        scores = torch.stack([*map(near.scores, z)])
        best = loss.on_one_hot(scores, own[rows].expand_as(scores)).max(0).indices
        points[rows] = z[best, torch.arange(len(rows), device=rows.device)]
    return points
