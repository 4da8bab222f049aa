"""Applying each cell's own loss inside one stack."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby

import torch
from torch import Tensor

from hbounds.losses.base import OUT_OF_PLAY, Loss
from hbounds.losses.terms import AscentRule, has_terms
from hbounds.training.batches import AVERAGED_LABELS


def by_loss(
    losses: Sequence[Loss], own: Tensor, method: str = "slope"
) -> Callable[[Tensor], Tensor]:
    """Each cell's slope at its scores, with one call for every run of cells with the same loss."""
    runs = [(getattr(loss, method), len(list(run))) for loss, run in groupby(losses)]
    if len(runs) == 1:
        return partial(runs[0][0], own=own)
    sizes = [size for _, size in runs]
    owns = own.split_with_sizes(sizes)

    def apply_all(scores: Tensor) -> Tensor:
        pieces = zip(runs, scores.split_with_sizes(sizes), owns, strict=True)
        return torch.cat([function(part, mask).mT for (function, _), part, mask in pieces]).mT

    return apply_all


class StackAscent:
    """Every cell's `Loss.ascent`. Most of its steps are common to all losses, and are done once."""

    def __init__(self, losses: Sequence[Loss], like: Tensor) -> None:
        self.losses, self.rule = losses, None
        rules = [loss.ascent_rule() for loss in losses if has_terms(loss)]
        if len(rules) == len(losses):
            pairs = zip(rules, losses, strict=True)
            rows = [(r.active_margin, r.least_shift, not loss.zero_sum) for r, loss in pairs]
            active_margin, least_shift, self.leads = like.new_tensor(rows).T[..., None, None]
            runs = [(pull_, len(list(run))) for pull_, run in groupby(rule.pull_ for rule in rules)]
            self.pulls, self.sizes = zip(*runs, strict=True)
            self.rule = AscentRule(self._pull_, active_margin, least_shift)

    def _pull_(self, terms: Tensor) -> Tensor:
        for pull_, part in zip(self.pulls, terms.split_with_sizes(self.sizes), strict=True):
            pull_(part)
        return terms

    def for_labels(self, own: Tensor) -> Callable[[Tensor], Tensor]:
        if self.rule is None:
            return by_loss(self.losses, own, "ascent")
        return partial(self.rule.ascent, leading=own * self.leads, out_of_play=own * OUT_OF_PLAY)


def over_labels(losses: Sequence[Loss], p: Tensor) -> Callable[[Tensor], Tensor]:
    """As `by_loss`, but averaged over the labels under p [cells, n, c]."""
    cells, rows, classes = p.shape
    eye = torch.eye(classes, dtype=p.dtype, device=p.device)
    pieces = eye.split(AVERAGED_LABELS, 1), p.mT.split(AVERAGED_LABELS, 1)

    def average(scores: Tensor) -> Tensor:
        total = torch.zeros_like(scores.mT)
        for labels, weights in zip(*pieces, strict=True):
            count = labels.shape[1]
            own = labels[..., None].expand(-1, -1, rows).flatten(1).expand(cells, -1, -1)
            slopes = by_loss(losses, own.mT)(scores.mT.repeat(1, 1, count).mT)
            total += slopes.mT.unflatten(2, (count, rows)).mul_(weights[:, None]).sum(2)
        return total.mT

    return average
