"""A quantity known to lie between two ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Interval:
    """The ends are floats, or arrays or tensors of one shape. It unpacks as `lo, hi`."""

    lo: Any
    hi: Any

    @classmethod
    def exact(cls, value: Any) -> "Interval":
        return cls(value, value)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.lo, self.hi))

    def __sub__(self, other: "Interval") -> "Interval":
        return Interval(self.lo - other.hi, self.hi - other.lo)

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.lo[index], self.hi[index])

    def mean(self) -> "Interval":
        return Interval(float(self.lo.mean()), float(self.hi.mean()))

    def non_negative(self) -> "Interval":
        """The part at or above 0, of floats or arrays. A NaN end, as from ∞ − ∞, is opened."""
        lo, hi = np.fmax(self.lo, 0.0), np.fmin(np.maximum(self.hi, 0.0), np.inf)
        return Interval(lo, hi) if np.ndim(lo) else Interval(float(lo), float(hi))

    def columns(self, name: str) -> dict[str, Any]:
        return {f"{name}_lo": self.lo, f"{name}_hi": self.hi}
