"""Weighted Gram matrices of fixed points, which take most of the time of a Newton step."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

_MAX_KEPT_PRODUCTS = 2**24  # which take 64 MB
_PRODUCT_DTYPE = torch.float32


@dataclass(frozen=True)
class GramMatrices:
    """Σ_i weight_i·x_i x_iᵀ for the points `x`, [n, d], under one set of weights after another.

    The products x_ia·x_ib for a ≤ b are kept if they fit. That halves the arithmetic, and
    leaves one matrix product for each call. It is in float32, which saves up to a quarter of a fit:
    a Hessian only steers Newton's method, and enters no bound.
    """

    x: Tensor

    def __call__(self, weights: Tensor) -> Tensor:
        """[k, n] -> [k, d, d]."""
        rows, columns = self.x.shape
        if rows * columns * (columns + 1) // 2 > _MAX_KEPT_PRODUCTS:
            return torch.stack([(self.x.T * row) @ self.x for row in weights])
        products, places = self._distinct_products
        distinct_entries = (weights.to(products) @ products).to(weights)
        entries = distinct_entries.gather(1, places.expand(len(weights), -1))
        return entries.view(-1, columns, columns)

    @cached_property
    def _distinct_products(self) -> tuple[Tensor, Tensor]:
        """[n, d(d + 1)/2], and the place among them of each entry of a flattened matrix, [d²]."""
        columns = self.x.shape[1]
        first, second = torch.triu_indices(columns, columns, device=self.x.device)
        places = first.new_empty(columns, columns)
        places[first, second] = torch.arange(len(first), device=self.x.device)
        places[second, first] = places[first, second]
        products = self.x[:, first] * self.x[:, second]
        return products.to(_PRODUCT_DTYPE), places.flatten()
