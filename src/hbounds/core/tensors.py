"""Operations at which NumPy is several times faster than PyTorch, on a CPU in float64."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_BLOCK = 2**21  # values


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. PyTorch's MKL runs at half the speed of NumPy's OpenBLAS on AMD processors."""
    if a.device.type != "cpu" or a.dtype != torch.float64 or a.requires_grad or b.requires_grad:
        return a @ b
    with np.errstate(all="ignore"):
        return torch.from_numpy(a.numpy() @ b.numpy())


def argmax(values: Tensor) -> Tensor:
    """Along the last axis."""
    on_cpu = values.device.type == "cpu"
    return torch.from_numpy(values.numpy().argmax(-1)) if on_cpu else values.argmax(-1)


def solve_positive(matrix: Tensor, right: Tensor) -> Tensor | None:
    """matrix⁻¹·right by Cholesky's method, or nothing if the matrix is not positive definite."""
    if matrix.device.type != "cpu":
        factor, failed = torch.linalg.cholesky_ex(matrix)
        return None if failed else torch.cholesky_solve(right, factor)
    from scipy.linalg.lapack import dposv

    _, solution, failed = dposv(matrix.numpy().T, right.numpy(), lower=True)
    return None if failed or np.isnan(solution).any() else torch.from_numpy(solution)


def distinct_rows_of(
    part: Callable[[slice], Tensor], count: int, width: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`distinct_rows` of a matrix that is made a `part` at a time, and so never held whole."""
    size = max(1, _BLOCK // width)
    found = [distinct_rows(part(slice(at, at + size))) for at in range(0, max(1, count), size)]
    if len(found) == 1:
        return found[0]
    distinct, places, _ = distinct_rows(torch.cat([rows for rows, _, _ in found]))
    own = zip(places.split([len(rows) for rows, _, _ in found]), found, strict=True)
    back = torch.cat([place[back] for place, (_, back, _) in own])
    return distinct, back, back.bincount()


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of a matrix: its distinct rows, each row's place among them, and their counts."""
    if rows.device.type != "cpu":
        return rows.unique(dim=0, return_inverse=True, return_counts=True)
    array = (rows + 0.0).contiguous().numpy()  # -0.0 has other bytes than 0.0
    whole = array.view(f"V{array.itemsize * array.shape[1]}")[:, 0]
    _, first, back, counts = map(np.asarray, np.unique(whole, True, True, True))
    return rows[torch.from_numpy(first)], torch.from_numpy(back), torch.from_numpy(counts)
