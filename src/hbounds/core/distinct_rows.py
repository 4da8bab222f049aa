"""Finding the distinct rows of a matrix, so that equal problems are solved once."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_BLOCK_VALUES = 2**21  # 16 MB in float64


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`torch.unique` over the rows of a matrix [n, k], in an unspecified order.

    On a CPU it sorts each row's bytes as one value. That is 8 times as fast as PyTorch, and saves
    a third of the time of an audit of 100,000 rows.

    Returns:
        The distinct rows [m, k]; each row's index among them [n]; and their counts [m].
    """
    if rows.device.type != "cpu":
        return rows.unique(dim=0, return_inverse=True, return_counts=True)
    array = (rows + 0.0).contiguous().numpy()  # adding 0.0 gives −0.0 the bytes of 0.0
    row_bytes = array.itemsize * array.shape[1]
    as_bytes = array.view(f"V{row_bytes}")[:, 0]
    _, first, inverse, counts = np.unique(
        as_bytes, return_index=True, return_inverse=True, return_counts=True
    )
    return rows[torch.from_numpy(first)], torch.from_numpy(inverse), torch.from_numpy(counts)


def distinct_rows_of(
    part: Callable[[slice], Tensor], count: int, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`distinct_rows` of a matrix [`count`, `width`] that may be too large to hold whole.

    `part` gives the rows of a slice. Each block is reduced to its distinct rows, and then all of
    those are reduced together.
    """
    block_rows = max(1, _BLOCK_VALUES // width)
    if count <= block_rows:
        return distinct_rows(part(slice(0, block_rows)))

    blocks = []
    inverses = []  # each row's index in the concatenated `blocks`
    kept = 0
    for start in range(0, count, block_rows):
        block, inverse, _ = distinct_rows(part(slice(start, start + block_rows)))
        blocks.append(block)
        inverses.append(kept + inverse)
        kept += len(block)

    distinct, index_of_kept, _ = distinct_rows(torch.cat(blocks))
    inverse = index_of_kept[torch.cat(inverses)]
    return distinct, inverse, inverse.bincount()
