"""Both ends of a loss's supremum over the ball, for rows that each have one label.

The lower end is the largest loss that an attack finds. The upper end comes from upper_ends.py, and
is ∞ where the model has no certifier, or the loss is not a `TermLoss`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.attacks.pgd import Goal, Worst
from hbounds.certificates.attacked_rows import AttackedRows
from hbounds.certificates.interface import Certifier, rows_by_label
from hbounds.certificates.upper_ends import Suprema, least_terms, narrow_supremum, term_functions
from hbounds.core.interval import Interval
from hbounds.losses.base import Loss
from hbounds.losses.terms import TermLoss, has_terms


@dataclass(frozen=True)
class LossAttackOptions:
    """For a linear model, whose attack starts from the worst point of a single term."""

    # How many terms' worst points are compared. Found by trial.
    candidate_terms: int = 4
    # From such a point the attack settles almost at once.
    steps_from_term: int = 5


LOSS_ATTACK = LossAttackOptions()


def supremum(
    attack: AttackedRows,
    loss: Loss,
    one_hot_labels: Tensor,
    weights: Tensor,
    hint: Tensor,
    certify: Tensor,
) -> Suprema:
    """An interval [rows] that holds the largest loss in each row's ball.

    Args:
        attack: The rows, and the budgets.
        loss: The same for all the rows' models.
        one_hot_labels: [rows, c].
        weights: The probability of each row's label at its point, [rows].
        hint: A z that is worth trying, [rows, d].
        certify: Where an upper end is wanted, [rows]. A closed form gives one everywhere.
    """
    upper = torch.full_like(weights, math.inf)
    certifier_class = attack.certifier_class
    if certifier_class is None or not has_terms(loss):
        return Suprema.of_all_rows(attack_loss(attack, loss, one_hot_labels, hint).value, upper)

    models = [(rows, attack[rows].certifier()) for rows in attack.rows_by_model()]
    if certifier_class.has_closed_form(loss):
        terms = [least_terms(certifier, loss, one_hot_labels[rows]) for rows, certifier in models]
        exact = loss.of_terms(torch.cat(terms), one_hot_labels > 0)
        return Suprema.of_all_rows(exact, exact)

    start = None
    if certifier_class.exact:
        starts = [best_term_point(one, loss, one_hot_labels[rows]) for rows, one in models]
        start = torch.cat(starts)
    worst = attack_loss(attack, loss, one_hot_labels, hint, start)

    lower = worst.value.clone()
    left_out = torch.zeros_like(certify)
    for rows, certifier in models:
        within_model = certify[rows].nonzero()[:, 0]
        if len(within_model) == 0:
            continue
        chosen = rows.start + within_model
        (budget,) = attack[rows].budgets
        narrowed = narrow_supremum(
            certifier=certifier[within_model],
            loss=loss,
            one_hot_labels=one_hot_labels[chosen],
            weights=weights[chosen],
            worst=worst[chosen],
            budget=round(budget.loss_nodes * float(weights[chosen].sum())),
        )
        lower[chosen], upper[chosen] = narrowed.ends
        left_out[chosen] = narrowed.left_out
    return Suprema(Interval(lower, upper).checked("a loss's supremum over the ball"), left_out)


def attack_loss(
    attack: AttackedRows,
    loss: Loss,
    one_hot_labels: Tensor,
    hint: Tensor,
    start: Tensor | None = None,
    options: LossAttackOptions = LOSS_ATTACK,
) -> Worst:
    """The largest loss found at the clean point, at the `hint` [rows, d], and by gradient ascent.

    With a good `start` [rows, d] the ascent is brief, and goes on from the best point so far.
    Otherwise it starts at random.
    """
    search = attack.search
    goal = Goal(loss.on_one_hot, loss.ascent)
    worst = search.try_point(one_hot_labels, goal, torch.zeros_like(hint))

    def keep(found: Worst) -> None:
        worst.offer_(found.z, found.value)

    keep(search.try_point(one_hot_labels, goal, hint))
    if start is None:
        for _ in range(attack.restarts):
            keep(search.climb(one_hot_labels, goal, attack.steps))
    else:
        keep(search.try_point(one_hot_labels, goal, start))
        steps = min(attack.steps, options.steps_from_term)
        keep(search.climb(one_hot_labels, goal, steps, worst.z))

    second_ascent = loss.focused_ascent() if has_terms(loss) else None
    if second_ascent is not None:
        second_goal = Goal(loss.on_one_hot, second_ascent)
        keep(search.climb(one_hot_labels, second_goal, attack.steps, worst.z))
    return worst


def best_term_point(
    certifier: Certifier,
    loss: TermLoss,
    one_hot_labels: Tensor,
    options: LossAttackOptions = LOSS_ATTACK,
) -> Tensor:
    """A start for the attack on a linear model, [n, d].

    Each of the few terms that can fall lowest has a point where it does. This is the one of those
    points with the largest loss.
    """
    points = one_hot_labels.new_empty(len(one_hot_labels), len(certifier.influence))
    count = min(options.candidate_terms, one_hot_labels.shape[1] - 1)
    for label, rows in rows_by_label(one_hot_labels):
        at_rows = certifier[rows]
        functions = term_functions(loss, label)
        bounds = at_rows.lower_bounds(functions).masked_fill(label > 0, math.inf)
        lowest_terms = bounds.topk(count, largest=False).indices  # [rows, count]
        _, slopes = at_rows.planes(functions[None])  # the same at every row, [1, c, d]
        candidates = [at_rows.ball.steepest(-slopes[0, term]) for term in lowest_terms.T]
        points[rows] = _with_largest_loss(at_rows, loss, one_hot_labels[rows], candidates)
    return points


def _with_largest_loss(
    certifier: Certifier, loss: Loss, one_hot_labels: Tensor, candidates: Sequence[Tensor]
) -> Tensor:
    """For each row, the best of several z [n, d]."""
    values = [loss.on_one_hot(certifier.scores(z), one_hot_labels) for z in candidates]
    best = torch.stack(values).argmax(0)
    return torch.stack(list(candidates)).take_along_dim(best[None, :, None], 0)[0]
