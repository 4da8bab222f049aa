"""A bound is about one fixed function of a row. This refuses a loss or a network that is none."""

from collections.abc import Callable

import torch
from torch import Tensor

from hbounds.core.errors import InputError

# Generous, since a kernel may add in another order when the batch has another size.
_RELATIVE_TOLERANCE = 1e-4


@torch.no_grad()
def require_row_function(name: str, function: Callable[..., Tensor], *inputs: Tensor) -> None:
    """Raise an InputError if a row's output changes between calls, or with the rest of its batch.

    `function` maps `inputs`, whose first axis is the rows, to an output for each row.
    """
    expected = function(*inputs)
    finite = expected.nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
    tolerance = _RELATIVE_TOLERANCE * float(finite.abs().median())

    def agrees_on(rows: Tensor) -> bool:
        found = function(*(tensor[rows] for tensor in inputs))
        return torch.allclose(
            found, expected[rows], rtol=_RELATIVE_TOLERANCE, atol=tolerance, equal_nan=True
        )

    all_rows = torch.arange(len(expected), device=expected.device)
    for _ in range(2):
        if not agrees_on(all_rows):
            raise InputError(
                f"{name} is not one fixed function of a row: two calls on the same rows differ. "
                "Look for random numbers or state; F.dropout needs training=self.training"
            )

    first_half = all_rows[: (len(all_rows) + 1) // 2]
    reversed_rows = all_rows.flip(0)
    if not (agrees_on(first_half) and agrees_on(reversed_rows)):
        raise InputError(
            f"{name} is not one fixed function of a row: a row's value depends on the rest of its "
            "batch. Look for batch statistics, as in batch norm with track_running_stats=False"
        )
