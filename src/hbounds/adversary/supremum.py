"""The two ends of a loss's supremum over the ball, taken for each label on its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hbounds.adversary import boxes
from hbounds.adversary.attack import Attack, AttackLoss
from hbounds.adversary.chords import ChordSearch, has_chords
from hbounds.adversary.pgd import Worst
from hbounds.adversary.relaxation import Neighbourhood
from hbounds.interval import Interval
from hbounds.losses.base import Loss
from hbounds.losses.terms import TermLoss, has_terms

_MOST_VERTICES = 4096
_TERM_STARTS = 4
_STEPS_FROM_STARTS = 5  # from a term's worst point, a linear model's attack settles almost at once


@dataclass(frozen=True)
class Rows:
    """Points x [n, d], each with a one-hot label `own` [n, c], its probability, and a z to try."""

    x: Tensor
    own: Tensor
    weight: Tensor
    hint: Tensor

    def __getitem__(self, index: Tensor) -> "Rows":
        return Rows(self.x[index], self.own[index], self.weight[index], self.hint[index])

    def by_label(self, loss: TermLoss) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each label, its rows, and its terms as linear functions of the scores, [c, c]."""
        eye = torch.eye(self.own.shape[1], dtype=self.own.dtype, device=self.own.device)
        for label in self.own.any(0).nonzero()[:, 0].tolist():
            yield (
                label,
                self.own[:, label].nonzero()[:, 0],
                loss.term_functions(eye[None, label])[0],
            )


def _term_ends(around: Neighbourhood, loss: TermLoss, rows: Rows, sign: int = 1) -> Tensor:
    """A certified lower end of each term, [n, c]; with the `sign` −1, an upper end."""
    terms = torch.empty_like(rows.own)
    for _, index, functions in rows.by_label(loss):
        terms[index] = sign * around[index].lower_bounds(sign * functions)
    return terms


def each_at_its_worst(around: Neighbourhood, loss: Any, rows: Rows) -> Tensor:
    """The loss with each term at its own certified worst, [n]."""
    return loss.of_terms(_term_ends(around, loss, rows), rows.own > 0)


def narrowed(around: Neighbourhood, loss: Any, rows: Rows, worst: Worst, budget: int) -> Interval:
    """Both ends, [n], from the `worst` that attacks found and at most `budget` nodes."""
    least = _term_ends(around, loss, rows)
    upper = loss.of_terms(least, rows.own > 0)
    exact_terms = around.outer is None and boxes.peaks_at_a_vertex(loss)
    if not budget:
        return Interval(worst.value, upper)
    if exact_terms and boxes.vertex_count(around) <= min(_MOST_VERTICES, 16 * budget / len(upper)):
        found = boxes.at_vertices(loss, around, rows.own)
        return Interval(found.maximum(worst.value), found)
    if not exact_terms and len(around.moving) <= boxes.FEW_DIMENSIONS:
        upper = boxes.BoxSearch(loss, around, rows.own, worst).upper_ends(
            upper, rows.weight, budget
        )
    elif has_chords(loss):
        ranges = Interval(least, _term_ends(around, loss, rows, -1))
        upper = ChordSearch(loss, around, rows.own, ranges, worst).upper_ends(
            upper, rows.weight, budget
        )
    return Interval(worst.value, upper)


def attained(attack: Attack, loss: Loss, rows: Rows, starts: Tensor | None = None) -> Worst:
    """The largest loss found: from the best of the `starts` [k, n, d], or else from random ones."""
    x, own, labels = rows.x, rows.own, rows.own.argmax(-1)

    def value(scores: Tensor, own: Tensor) -> Tensor:
        if has_terms(loss):
            return loss.on_one_hot(scores, own)
        return loss(scores, labels.expand(scores.shape[:-1]))

    goal = AttackLoss(value, loss.ascent)
    worst = attack.judge(x, own, goal, torch.zeros_like(x))

    def offer(found: Worst) -> None:
        worst.offer_(found.z, found.value)

    for z in (rows.hint, *(() if starts is None else starts)):
        offer(attack.judge(x, own, goal, z))
    if starts is None:
        for _ in range(attack.restarts):
            offer(attack.climb(x, own, goal))
    else:
        brief = replace(attack, steps=min(attack.steps, _STEPS_FROM_STARTS))
        offer(brief.climb(x, own, goal, worst.z))
    if has_terms(loss) and (focused := loss.focused_ascent()):
        offer(attack.climb(x, own, AttackLoss(value, focused), worst.z))
    return worst


def worst_points_of_terms(attack: Attack, loss: TermLoss, rows: Rows) -> Tensor:
    """For the few terms of a linear model that can fall lowest, [starts, n, d]."""
    around = Neighbourhood.of(attack.model, rows.x, attack.threat)
    points = rows.x.new_empty(min(_TERM_STARTS, rows.own.shape[1] - 1), *rows.x.shape)
    for label, index, functions in rows.by_label(loss):
        near = around[index]
        bounds = near.lower_bounds(functions)
        bounds[:, label] = math.inf
        for start, term in enumerate(bounds.topk(len(points), largest=False).indices.T):
            points[start, index] = near.ball.steepest(-(functions @ near.weight)[term])
    return points
