"""Applying each cell's own loss inside one stack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from hbounds.core.declarations import derived
from hbounds.losses.auxiliaries import Auxiliary
from hbounds.losses.base import OUT_OF_PLAY, Loss
from hbounds.losses.families import ConstrainedLoss, MaxLoss, SumLoss
from hbounds.losses.terms import AscentRule, has_terms
from hbounds.training.batches import AVERAGED_LABELS


@dataclass(frozen=True)
class _ByCell(Auxiliary):
    """A different Φ for each run of cells, so that a family's other steps are done once."""

    auxiliaries: tuple[Auxiliary, ...]
    sizes: tuple[int, ...]

    finite = derived(lambda self: all(phi.finite for phi in self.auxiliaries))

    def __call__(self, t: Tensor) -> Tensor:
        parts = zip(self.auxiliaries, t.split_with_sizes(self.sizes), strict=True)
        return torch.cat([phi(part).movedim(1, -1) for phi, part in parts]).movedim(-1, 1)

    def pull_(self, t: Tensor) -> Tensor:
        return _in_runs_([phi.pull_ for phi in self.auxiliaries], self.sizes, t)


def _in_runs_(changes: Sequence[Callable], sizes: Sequence[int], values: Tensor) -> Tensor:
    for change_, part in zip(changes, values.split_with_sizes(sizes), strict=True):
        change_(part)
    return values


def _family(loss: Any) -> Any:
    shared = type(loss) in (MaxLoss, SumLoss, ConstrainedLoss)
    return (type(loss), loss.softness) if shared else loss


@lru_cache(maxsize=64)
def _merged(losses: tuple[Any, ...]) -> list[tuple[Loss, int]]:
    """One loss for each run of cells of one family, and its length."""
    merged = []
    for run in (list(run) for _, run in groupby(losses, _family)):
        kinds, sizes = zip(*((loss, len(list(same))) for loss, same in groupby(run)), strict=True)
        if len(kinds) > 1:
            each = _ByCell(tuple(loss.auxiliary for loss in kinds), sizes)
            kinds = (replace(run[0], auxiliary=each),)
        merged.append((kinds[0], len(run)))
    return merged


def by_loss(
    losses: Sequence[Loss], own: Tensor, method: str = "slope"
) -> Callable[[Tensor], Tensor]:
    """Each cell's slope at its scores, or its `values`, with one call for each family's run."""
    return _by_run(_merged(tuple(losses)), own, method)


def _by_run(
    losses: Sequence[tuple[Loss, int]], own: Tensor, method: str
) -> Callable[[Tensor], Tensor]:
    runs = [(getattr(loss, method), size) for loss, size in losses]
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
        # Equal losses share one rule, so that its pull is one call for all their cells.
        shared = {loss: loss.ascent_rule() for loss in set(losses) if has_terms(loss)}
        rules = [shared[loss] for loss in losses if has_terms(loss)]
        if len(rules) == len(losses):
            pairs = zip(rules, losses, strict=True)
            rows = [(r.active_margin, r.least_shift, not loss.zero_sum) for r, loss in pairs]
            active_margin, least_shift, self.leads = like.new_tensor(rows).T[..., None, None]
            runs = [(pull_, len(list(run))) for pull_, run in groupby(rule.pull_ for rule in rules)]
            multipliers, sizes = zip(*runs, strict=True)
            self.rule = AscentRule(
                partial(_in_runs_, multipliers, sizes), active_margin, least_shift
            )

    def for_labels(self, own: Tensor) -> Callable[[Tensor], Tensor]:
        if self.rule is None:
            runs = [(loss, len(list(run))) for loss, run in groupby(self.losses)]
            return _by_run(runs, own, "ascent")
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
