"""A bound is about one fixed function of a row. This refuses a loss or a network that is none."""

from collections.abc import Callable

import torch
from torch import Tensor

from hbounds.core.errors import InputError


@torch.no_grad()
def require_row_function(name: str, function: Callable[..., Tensor], *inputs: Tensor) -> None:
    """`function` maps `inputs`, whose first axis is the rows, to an output for each row."""
    whole, half = function(*inputs), (len(inputs[0]) + 1) // 2
    # Generous, since a kernel may add in another order when the batch has another size.
    slack = 1e-4 * float(whole.nan_to_num(0.0, 0.0, 0.0).abs().median())

    def same(rows: Tensor) -> bool:
        again = function(*(part[rows] for part in inputs))
        return torch.allclose(again, whole[rows], 1e-4, slack, equal_nan=True)

    rows = torch.arange(len(whole), device=whole.device)
    if not all(same(rows) for _ in range(2)):
        raise InputError(
            f"{name} is not one fixed function of a row: two calls on the same rows differ. "
            "Look for random numbers or state; F.dropout needs training=self.training"
        )
    if not (same(rows[:half]) and same(rows.flip(0))):
        raise InputError(
            f"{name} is not one fixed function of a row: a row's value depends on the rest of its "
            "batch. Look for batch statistics, as in batch norm with track_running_stats=False"
        )
