"""The upper end of a loss's supremum for one model, by the method that suits it.

A `TermLoss` never rises with any of its terms, and each term is a linear function of the scores.
So the loss with every term at its own lower bound is an upper end. It is loose, since the terms are
lowest at different points. The first of these methods that applies then does better:

    vertices.py            exact, for a convex loss, where few vertices hold its peak
    boxes.py               in few dimensions
    Certifier.tighten      better bounds on the terms, for a user's network
    chords.py              in any dimension
"""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from hbounds.attacks.pgd import Worst
from hbounds.certificates.boxes import BoxProblem
from hbounds.certificates.branch_and_bound import branch_and_bound
from hbounds.certificates.chords import ChordProblem
from hbounds.certificates.convex_sums import convex_sum_of
from hbounds.certificates.interface import Certifier
from hbounds.certificates.vertices import (
    peaks_at_a_vertex,
    supremum_at_ball_vertices,
    supremum_at_crossings,
)
from hbounds.core.interval import Interval
from hbounds.losses.terms import FamilyLoss, TermLoss


@dataclass(frozen=True)
class UpperEndOptions:
    # In d dimensions it takes 2^d boxes to halve a box's sides, so past a few, chords do better.
    max_box_dimensions: int = 3


UPPER_ENDS = UpperEndOptions()


@dataclass(frozen=True)
class Suprema:
    """Of a loss over each row's ball."""

    ends: Interval  # [n]
    left_out: Tensor  # whether the budget ended before the row had its turn, [n]

    @classmethod
    def of_all_rows(cls, lower: Tensor, upper: Tensor) -> "Suprema":
        """From a method that leaves no row out."""
        return cls(Interval(lower, upper), torch.zeros_like(lower, dtype=torch.bool))


def term_functions(loss: TermLoss, one_hot_label: Tensor) -> Tensor:
    """For one label [c], each term of the loss as a function of the scores, [c, c]."""
    return loss.term_functions(one_hot_label[None])[0]


def least_terms(certifier: Certifier, loss: TermLoss, one_hot_labels: Tensor) -> Tensor:
    """A lower bound on each term over each ball, [n, c]."""
    return certifier.lower_bounds_by_label(one_hot_labels, partial(term_functions, loss))


def narrow_supremum(
    certifier: Certifier,
    loss: TermLoss,
    one_hot_labels: Tensor,
    weights: Tensor,
    worst: Worst,
    budget: int,
    options: UpperEndOptions = UPPER_ENDS,
) -> Suprema:
    """Both ends [n], from the `worst` that attacks found, which a search may raise in place.

    The budget of nodes goes where it narrows Σ weight·supremum most.
    """
    exact = _supremum_at_vertices(certifier, loss, one_hot_labels, budget)
    if exact is not None:
        # If the attack found more, the ends cross, and the caller's check reveals it.
        return Suprema.of_all_rows(exact.maximum(worst.value), exact)

    least = least_terms(certifier, loss, one_hot_labels)
    upper = loss.of_terms(least, one_hot_labels > 0)
    # A smaller box gives a linear model no better planes, and a convex loss needs nothing else.
    boxes_help = not (certifier.exact and peaks_at_a_vertex(loss))
    if boxes_help and len(certifier.moving_coordinates) <= options.max_box_dimensions:
        problem = BoxProblem(certifier, loss, one_hot_labels, weights, worst)
        upper = branch_and_bound(problem, problem.roots(upper), int(budget / certifier.cost)).upper
    elif certifier.can_tighten:
        return _by_tighter_terms(certifier, loss, one_hot_labels, worst, least, budget)
    elif budget:
        upper = upper_ends_by_chords(certifier, loss, one_hot_labels, weights, worst, least, budget)
    return Suprema.of_all_rows(worst.value, upper)


def upper_ends_by_chords(
    certifier: Certifier,
    loss: TermLoss,
    one_hot_labels: Tensor,
    weights: Tensor,
    worst: Worst,
    least: Tensor,
    budget: int,
) -> Tensor:
    """Upper ends [n] that are no higher than the loss at the `least` terms [n, c]."""
    upper = loss.of_terms(least, one_hot_labels > 0)
    attacked_terms = loss.terms(certifier.scores(worst.z), one_hot_labels.argmax(-1))
    form = convex_sum_of(loss, one_hot_labels, least, attacked_terms)
    if form is None:
        return upper
    greatest = -certifier.lower_bounds_by_label(
        one_hot_labels, lambda label: -term_functions(loss, label)
    )
    problem = ChordProblem(certifier, loss, form, one_hot_labels, weights, worst)
    return problem.upper_ends(Interval(least, greatest), upper, budget)


def _supremum_at_vertices(
    certifier: Certifier, loss: TermLoss, one_hot_labels: Tensor, budget: int
) -> Tensor | None:
    if not peaks_at_a_vertex(loss):
        return None
    if certifier.exact:
        return supremum_at_ball_vertices(certifier, loss, one_hot_labels, budget)
    return supremum_at_crossings(certifier, loss, one_hot_labels, budget)


def _by_tighter_terms(
    certifier: Certifier,
    loss: TermLoss,
    one_hot_labels: Tensor,
    worst: Worst,
    least: Tensor,
    budget: int,
) -> Suprema:
    """With the `least` terms [n, c] raised by `Certifier.tighten`, wherever the ends differ."""
    is_label = one_hot_labels > 0
    rows = (loss.of_terms(least, is_label) > worst.value).nonzero()[:, 0]
    left_out = torch.zeros_like(worst.value, dtype=torch.bool)
    if len(rows):
        # A ρ-margin term is 0 from ρ on, and the label's own term is no part of the loss.
        goal = loss.auxiliary.scale if isinstance(loss, FamilyLoss) and loss.ramp else None
        goals = torch.full_like(least[rows], goal or math.inf)
        goals = goals.masked_fill(is_label[rows], -math.inf)
        tighter = certifier[rows].tighten(loss.term_functions(one_hot_labels[rows]), goals, budget)
        least[rows] = least[rows].maximum(tighter.lower)
        left_out[rows] = tighter.left_out
    return Suprema(Interval(worst.value, loss.of_terms(least, is_label)), left_out)
