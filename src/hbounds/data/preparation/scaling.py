"""Affine maps from the source's units to the features that models see.

Each column is shifted and divided on its own, as the config's `scale` says. Under `scale: unit`
with an ℓ1 or ℓ2 adversary, all rows are then divided by the largest training norm, so that the
training part lies in the unit ball of that norm.
"""

import math
from dataclasses import dataclass

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.encoder import Encoder
from hbounds.data.remarks import Remarks

_BLOCK_ROWS = 1000  # scaled at a time, so that images are never all floats at once


@dataclass(frozen=True)
class Scaling:
    """x = (value − offset) / (spread × largest_norm), with `offset` and `spread` [d]."""

    offset: np.ndarray
    spread: np.ndarray
    largest_norm: float = 1.0  # the only part that depends on the adversary's norm

    @property
    def width(self) -> np.ndarray:
        """One unit of each feature, in the source's units."""
        return self.spread * self.largest_norm


def fit_scaling(
    values: np.ndarray, encoder: Encoder, scale: str, norm: float, remarks: Remarks
) -> Scaling:
    """The scaling of the training `values` [n, d], which the `encoder` has not yet scaled.

    A category's indicators stay 0 and 1, but for the division by the largest norm.
    """
    with np.errstate(over="ignore", invalid="ignore"):  # an overflow is refused just below
        offset, spread, note = _column_scaling(values, scale, encoder.source.white)
    too_large = encoder.column_names[~np.isfinite(spread)].tolist()
    if too_large:
        raise InputError(
            f"the values of column {too_large[0]!r} are too large to scale; "
            "divide them by a constant"
        )
    offset = np.where(encoder.is_indicator, 0.0, offset)
    spread = np.where(encoder.is_indicator | (spread == 0), 1.0, spread)

    largest_norm = 1.0
    if scale == "unit" and norm < math.inf:
        largest_norm = _largest_norm(values, offset, spread, norm) or 1.0
        note += f", then rows divided by {largest_norm:.4g}, the largest training ℓ{norm:g} norm"
    remarks.notes.append(note)
    return Scaling(offset, spread, largest_norm)


def _column_scaling(
    values: np.ndarray, scale: str, white: float | None
) -> tuple[np.ndarray, np.ndarray, str]:
    """Each column's offset and spread, and a note that says what they are.

    Deviations and quartiles are taken a column at a time, since NumPy would copy the whole array.
    """
    features = values.shape[1]
    if scale == "none":
        return np.zeros(features), np.ones(features), "features not scaled"

    column_range = np.ptp(values, axis=0).astype(float)
    if scale == "standard":
        deviation = np.array([column.std() for column in values.T])
        deviation[column_range == 0] = 0  # rounding gives a constant column a tiny one
        return values.mean(axis=0), deviation, "columns scaled to mean 0 and standard deviation 1"

    if scale == "quantile":
        quartiles = np.array([np.quantile(column, [0.25, 0.5, 0.75]) for column in values.T])
        lower, median, upper = quartiles.T
        spread = np.where(upper > lower, upper - lower, column_range)
        note = "columns scaled to median 0 and interquartile range 1"
        exceptions = np.count_nonzero((upper == lower) & (column_range > 0))
        if exceptions:
            note += f" (the whole range, for {exceptions:,} whose quartiles are equal)"
        return median, spread, note

    if white is not None:
        return np.zeros(features), np.full(features, float(white)), f"pixels divided by {white:g}"
    return values.min(axis=0), column_range, "columns scaled to [0, 1] by their training range"


def _largest_norm(values: np.ndarray, offset: np.ndarray, spread: np.ndarray, norm: float) -> float:
    """max_i ‖(values_i − offset) / spread‖."""
    largest = 0.0
    for start in range(0, len(values), _BLOCK_ROWS):
        block = (values[start : start + _BLOCK_ROWS] - offset) / spread
        largest = max(largest, float(np.linalg.norm(block, norm, axis=1).max()))
    return largest
