"""From a risk's Hessian in each point's scores to its Hessian in a linear model's parameters."""

import torch
from torch import Tensor

from hbounds.core.tensors import product

_MOST_BYTES = 2**27  # twice those of the products that are held at once


class Lifted:
    """Σ_i H_i ⊗ x_i x_iᵀ, [c, d, c, d], from the H_i, [n, c, c], whose rows sum to 0.

    Both factors are symmetric, so a quarter of the entries give them all. The diagonal blocks come
    from the others, in float64, so that those sums stay 0 in any `dtype`.
    """

    def __init__(self, x: Tensor, classes: int, dtype: torch.dtype) -> None:
        self.x, self.rows = x.to(dtype), max(1, _MOST_BYTES // dtype.itemsize // x.shape[1] ** 2)
        self.inputs, by_input = _distinct(x.shape[1], 0, x.device)
        self.labels, by_label = _distinct(classes, 1, x.device)
        self.places = by_label[:, None, :, None] * self.inputs.shape[1] + by_input[:, None]
        self._first: Tensor | None = None  # for most problems, all

    def __call__(self, by_point: Tensor) -> Tensor:
        weights = by_point[:, self.labels[0], self.labels[1]].T.contiguous().to(self.x)
        weights = weights.hardshrink(torch.finfo(weights.dtype).tiny ** 0.75)  # no slow subnormals
        packed = by_point.new_zeros(len(weights) + by_point.shape[1], self.inputs.shape[1])
        apart, own = packed[: len(weights)], packed[len(weights) :]
        for first in range(0, len(self.x), self.rows):
            apart += product(weights[:, first : first + self.rows], self._products(first))
        for labels in self.labels:
            own.index_add_(0, labels, apart, alpha=-1)
        return packed.view(-1).index_select(0, self.places.view(-1)).view_as(self.places)

    def _products(self, first: int) -> Tensor:
        if first == 0 and self._first is not None:
            return self._first
        part, (a, b) = self.x[first : first + self.rows].T, self.inputs
        products = part.index_select(0, a).mul_(part.index_select(0, b)).T
        self._first = products if first == 0 else self._first
        return products


def _distinct(size: int, offset: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's entries from a diagonal up, [2, m], and each entry's place among them.

    Any that are left out follow them.
    """
    a, b = entries = torch.triu_indices(size, size, offset, device=device)
    places = torch.arange(len(a), len(a) + size, device=device).diag()
    places[a, b] = places[b, a] = torch.arange(len(a), device=device)
    return entries, places
