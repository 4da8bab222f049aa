"""A quantity known to lie between two ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbounds.core.errors import Unsound

ROUNDING = 1e-9  # by which two ends may cross, relative to 1 plus their size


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

    def __truediv__(self, divisor: Any) -> "Interval":
        return Interval(self.lo / divisor, self.hi / divisor)

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.lo[index], self.hi[index])

    def mean(self) -> "Interval":
        return Interval(float(self.lo.mean()), float(self.hi.mean()))

    def numpy(self) -> "Interval":
        return Interval(self.lo.cpu().numpy(), self.hi.cpu().numpy())

    def checked(self, what: str, rounding: float = ROUNDING) -> "Interval":
        """With the ends in order. Ends that cross by more than rounding raise `Unsound`."""
        tensors = hasattr(self.lo, "cpu")
        lo, hi = self.numpy() if tensors else np.broadcast_arrays(*self)
        with np.errstate(invalid="ignore"):
            crossed = lo > hi + rounding * (1 + np.abs(hi))
        if crossed.any():
            raise Unsound(
                f"the ends of {what} cross: the lower is {lo[crossed][0]:.10g}, but the upper is "
                f"{hi[crossed][0]:.10g}"
            )
        if tensors:
            return Interval(self.lo.minimum(self.hi), self.hi)
        return Interval(np.minimum(lo, hi) if lo.ndim else float(min(lo, hi)), self.hi)

    def non_negative(self) -> "Interval":
        """The part at or above 0, of floats or arrays. A NaN end, as from ∞ − ∞, is opened."""
        lo, hi = np.fmax(self.lo, 0.0), np.fmin(np.maximum(self.hi, 0.0), np.inf)
        return Interval(lo, hi) if np.ndim(lo) else Interval(float(lo), float(hi))

    def columns(self, name: str) -> dict[str, Any]:
        return {f"{name}_lo": self.lo, f"{name}_hi": self.hi}
