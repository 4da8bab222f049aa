"""From a risk's Hessian in each point's scores to its Hessian in a linear model's parameters."""

import torch
from torch import Tensor

from hbounds.tensors import product

_MOST_PRODUCTS = 2**23


class Lifted:
    """Σ_i H_i ⊗ x_i x_iᵀ, [c, d, c, d], from the H_i, [n, c, c].

    Both factors are symmetric, so a quarter of the entries give them all.
    """

    def __init__(self, x: Tensor, classes: int) -> None:
        self.x, self.rows = x, max(1, 2 * _MOST_PRODUCTS // x.shape[1] ** 2)
        self.inputs, by_input = _distinct(x.shape[1], x.device)
        self.labels, by_label = _distinct(classes, x.device)
        self.places = by_label[:, None, :, None] * self.inputs.shape[1] + by_input[:, None]
        self._first: Tensor | None = None  # for most problems, all

    def __call__(self, by_point: Tensor) -> Tensor:
        weights = by_point[:, self.labels[0], self.labels[1]].T.contiguous()
        packed = self.x.new_zeros(len(weights), self.inputs.shape[1])
        for first in range(0, len(self.x), self.rows):
            packed += product(weights[:, first : first + self.rows], self._products(first))
        return packed.take(self.places)

    def _products(self, first: int) -> Tensor:
        if first == 0 and self._first is not None:
            return self._first
        part, (a, b) = self.x[first : first + self.rows].T, self.inputs
        products = part.index_select(0, a).mul_(part.index_select(0, b)).T
        self._first = products if first == 0 else self._first
        return products


def _distinct(size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """A symmetric matrix's own entries, [2, m], and each entry's place among them."""
    a, b = entries = torch.triu_indices(size, size, device=device)
    places = a.new_empty(size, size)
    places[a, b] = places[b, a] = torch.arange(len(a), device=device)
    return entries, places
