"""Affine maps from the source's units to the features that models see."""

import math
from dataclasses import dataclass

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.remarks import Remarks


@dataclass(frozen=True)
class Scaling:
    """x = (value - offset) / (spread * radius). `radius` alone depends on the norm."""

    offset: np.ndarray
    spread: np.ndarray
    radius: float = 1.0

    @property
    def width(self) -> np.ndarray:
        """How much of the source's unit one unit of each feature is."""
        return self.spread * self.radius


def fit_scaling(
    values: np.ndarray,
    indicator: np.ndarray,
    scale: str,
    white: float | None,
    norm: float,
    remarks: Remarks,
) -> Scaling:
    """The scaling for the training `values` [n, d]. Category indicators stay 0 and 1 at first."""
    with np.errstate(over="ignore", invalid="ignore"):
        offset, spread, note = _by_column(values, scale, white)
    if not np.isfinite(spread).all():
        raise InputError("a column's values are too large to scale; divide them by a constant")
    offset = np.where(indicator, 0.0, offset)
    spread = np.where(indicator | (spread == 0), 1.0, spread)
    radius = 1.0
    if scale == "unit" and norm < math.inf:
        blocks = np.array_split(values, math.ceil(len(values) / 1000))
        lengths = (np.linalg.norm((block - offset) / spread, norm, axis=1) for block in blocks)
        radius = float(max(length.max() for length in lengths)) or 1.0
        note += f", then rows divided by {radius:.4g}, the largest training ℓ{norm:g} norm"
    remarks.notes.append(note)
    return Scaling(offset, spread, radius)


def _by_column(
    values: np.ndarray, scale: str, white: float | None
) -> tuple[np.ndarray, np.ndarray, str]:
    zero, extent = np.zeros(values.shape[1]), np.ptp(values, axis=0).astype(float)
    if scale == "none":
        return zero, zero + 1, "features not scaled"
    if scale == "standard":
        # Rounding gives a constant column a tiny deviation, not 0.
        deviation = np.array([column.std() for column in values.T]) * (extent > 0)
        return values.mean(axis=0), deviation, "columns scaled to mean 0 and standard deviation 1"
    if scale == "quantile":
        low, median, high = np.array([np.quantile(v, [0.25, 0.5, 0.75]) for v in values.T]).T
        note = "columns scaled to median 0 and interquartile range 1"
        if flat := np.count_nonzero((high == low) & (extent > 0)):
            note += f" (the whole range, for {flat:,} whose quartiles are equal)"
        return median, np.where(high > low, high - low, extent), note
    if white is not None:
        return zero, zero + white, f"pixels divided by {white:g}"
    return values.min(axis=0), extent, "columns scaled to [0, 1] by their training range"
