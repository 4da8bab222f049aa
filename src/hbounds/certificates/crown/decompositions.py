"""Rules that make a trace write some of PyTorch's operations as others, which are covered.

Each takes the arguments of the operation that it replaces. One that returns `NotImplemented` leaves
the operation as it is. A step has a single value, so those with several results become slices.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten

# This stands for −∞ in padding. A maximum ignores it just the same, but 0 times it is not NaN.
LOWEST = torch.finfo(torch.float32).min


def _split_with_sizes(x: Tensor, sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    starts = accumulate(sizes, initial=0)
    return [x.narrow(dim, start, size) for start, size in zip(starts, sizes, strict=False)]


def _split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    length = x.shape[dim]
    return [x.narrow(dim, start, min(size, length - start)) for start in range(0, length, size)]


def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, index) for index in range(x.shape[dim])]


def _constant_pad(x: Tensor, widths: Sequence[int], value: float = 0) -> Tensor:
    if value >= LOWEST:
        return NotImplemented
    return aten.constant_pad_nd(x, widths, LOWEST)


def _new_zeros(like: Tensor, size: Sequence[int], dtype: Any = None, **_: Any) -> Tensor:
    """Circular padding fills a new tensor, which takes only its type from the input."""
    return torch.zeros(size, dtype=dtype or like.dtype, device=like.device)


def _copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """An assignment, whose result does not depend on the values that it overwrites."""
    return source.to(destination.dtype).expand_as(destination).clone()


def _slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    """PyTorch writes an open end as the largest integer, which overflows under `vmap`."""
    if end is None or end <= x.shape[dim]:
        return NotImplemented
    return aten.slice_scatter(x, source, dim, start, x.shape[dim], step)


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.split_with_sizes.default: _split_with_sizes,
    aten.split.Tensor: _split,
    aten.unbind.int: _unbind,
    aten.constant_pad_nd.default: _constant_pad,
    aten.new_empty.default: _new_zeros,
    aten.new_zeros.default: _new_zeros,
    aten.copy.default: _copy,
    aten.slice_scatter.default: _slice_scatter,
}
