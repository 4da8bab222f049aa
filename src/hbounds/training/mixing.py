"""Each cell's own loss, applied inside a stack that mixes losses.

Scores and labels are [cells, n, c], and there is a loss for each cell. Neighbouring cells with the
same loss are served by one call.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import TypeVar

import torch
from torch import Tensor

from hbounds.attacks.pgd import Ascent
from hbounds.losses.base import MASKED_TERM, Loss
from hbounds.losses.terms import AscentRule, has_terms
from hbounds.training.batches import AVERAGED_LABELS

T = TypeVar("T")


def runs_of(items: Iterable[T]) -> Iterator[tuple[T, slice]]:
    """Each run of equal neighbours, as its item and the slice that it fills."""
    first = 0
    for item, run in groupby(items):
        stop = first + len(list(run))
        yield item, slice(first, stop)
        first = stop


def loss_values(losses: Sequence[Loss], scores: Tensor, one_hot_labels: Tensor) -> Tensor:
    """ℓ(h, y), [cells, n, 1]."""
    runs = [(loss.values, cells) for loss, cells in runs_of(losses)]
    return _applied(runs, scores, one_hot_labels)


def loss_gradients(losses: Sequence[Loss], scores: Tensor, one_hot_labels: Tensor) -> Tensor:
    """The gradient of ℓ(h, y) in the scores h, [cells, n, c]."""
    runs = [(loss.slope, cells) for loss, cells in runs_of(losses)]
    return _applied(runs, scores, one_hot_labels)


def expected_loss_gradients(losses: Sequence[Loss], scores: Tensor, p: Tensor) -> Tensor:
    """The gradient of Σ_y p_y·ℓ(h, y) in the scores h, [cells, n, c].

    The rows are repeated once for each of a few labels at a time, which bounds the memory.
    """
    cells, rows, classes = p.shape
    identity = torch.eye(classes, dtype=p.dtype, device=p.device)
    # The work is on transposes, [cells, c, rows], to keep the points fastest in memory.
    total = torch.zeros_like(scores.mT)
    for first in range(0, classes, AVERAGED_LABELS):
        labels = slice(first, first + AVERAGED_LABELS)
        weights = p.mT[:, labels]
        count = weights.shape[1]

        one_hot_labels = identity[:, labels, None].expand(-1, -1, rows).flatten(1)
        one_hot_labels = one_hot_labels.expand(cells, -1, -1)
        repeated_scores = scores.mT.repeat(1, 1, count)
        gradients = loss_gradients(losses, repeated_scores.mT, one_hot_labels.mT)

        by_label = gradients.mT.unflatten(2, (count, rows))
        total = total + (by_label * weights[:, None]).sum(2)
    return total.mT


def _applied(
    runs: Sequence[tuple[Callable[[Tensor, Tensor], Tensor], slice]],
    scores: Tensor,
    one_hot_labels: Tensor,
) -> Tensor:
    """Each run's function of its cells' scores and labels, joined along the cells."""
    parts = [function(scores[cells], one_hot_labels[cells]) for function, cells in runs]
    if len(parts) == 1:
        return parts[0]
    return torch.cat([part.mT for part in parts]).mT  # keeps the points fastest in memory


class StackAscent:
    """Every cell's `Loss.ascent`, in the dtype and on the device of `like`.

    An attack calls it at each of its steps, so it is the innermost loop of adversarial training.
    Where every loss has terms, their ascents differ only in two numbers and in how a term is
    weighed. One `AscentRule` then serves the whole stack, and does all else once.
    """

    def __init__(self, losses: Sequence[Loss], like: Tensor) -> None:
        self.runs = list(runs_of(losses))
        self.shared_rule: AscentRule | None = None
        rules = [loss.ascent_rule() for loss in losses if has_terms(loss)]
        if len(rules) < len(losses):
            return

        def column(values: list[float]) -> Tensor:
            return like.new_tensor(values)[:, None, None]

        def weigh_terms_(terms: Tensor) -> Tensor:
            for _, cells in self.runs:
                rules[cells.start].multiplier_(terms[cells])
            return terms

        active_margins = column([rule.active_margin for rule in rules])
        least_shifts = column([rule.least_shift for rule in rules])
        self.shared_rule = AscentRule(weigh_terms_, active_margins, least_shifts)
        # A zero-sum loss's terms are −h_j, and any other's are h_y − h_j.
        self.has_label_score = column([0.0 if loss.zero_sum else 1.0 for loss in losses])

    def for_labels(self, one_hot_labels: Tensor) -> Ascent:
        """The ascent as a function of the scores alone."""
        if self.shared_rule is None:
            runs = [(loss.ascent, cells) for loss, cells in self.runs]
            return partial(_applied, runs, one_hot_labels=one_hot_labels)

        rule = self.shared_rule
        label_score_mask = one_hot_labels * self.has_label_score
        out_of_play = one_hot_labels * MASKED_TERM
        return lambda scores: rule.ascent(scores, label_score_mask, out_of_play)
