"""Applying each cell's own loss inside one stack."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor

from hbounds.training.batches import AVERAGED_LABELS


def by_loss(
    methods: Sequence[Callable[[Tensor, Tensor], Tensor]], own: Tensor
) -> Callable[[Tensor], Tensor]:
    """Apply each cell's method to its scores, once for every run of cells with the same one."""
    runs = [(method, len(list(run))) for method, run in groupby(methods)]
    if len(runs) == 1:
        return lambda scores: methods[0](scores, own)
    sizes = [size for _, size in runs]
    owns = own.split(sizes)

    def apply_all(scores: Tensor) -> Tensor:
        pieces = zip(runs, scores.split(sizes), owns, strict=True)
        return torch.cat([method(part, mask).mT for (method, _), part, mask in pieces]).mT

    return apply_all


def over_labels(
    methods: Sequence[Callable[[Tensor, Tensor], Tensor]], p: Tensor
) -> Callable[[Tensor], Tensor]:
    """As `by_loss`, but averaged over the labels under p [cells, n, c]."""
    cells, rows, classes = p.shape
    eye = torch.eye(classes, dtype=p.dtype, device=p.device)

    def average(scores: Tensor) -> Tensor:
        total = torch.zeros_like(scores.mT)
        for labels, weights in zip(
            eye.split(AVERAGED_LABELS, 1), p.mT.split(AVERAGED_LABELS, 1), strict=True
        ):
            count = labels.shape[1]
            own = labels[..., None].expand(-1, -1, rows).flatten(1).expand(cells, -1, -1)
            slopes = by_loss(methods, own.mT)(scores.mT.repeat(1, 1, count).mT)
            total += slopes.mT.unflatten(2, (count, rows)).mul_(weights[:, None]).sum(2)
        return total.mT

    return average
