"""A quantity that is certain to lie between two ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from hbounds.core.errors import Unsound

ROUNDING = 1e-9  # by which two ends may cross, relative to 1 plus their size


@dataclass(frozen=True)
class Interval:
    """[lo, hi]. The ends are floats, or arrays or tensors of one shape. It unpacks as `lo, hi`."""

    lo: Any
    hi: Any

    @classmethod
    def exact(cls, value: Any) -> "Interval":
        """[value, value]."""
        return cls(value, value)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.lo, self.hi))

    def __sub__(self, other: "Interval") -> "Interval":
        return Interval(self.lo - other.hi, self.hi - other.lo)

    def __truediv__(self, divisor: Any) -> "Interval":
        """The quotient by a positive `divisor`."""
        return Interval(self.lo / divisor, self.hi / divisor)

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.lo[index], self.hi[index])

    def mean(self) -> "Interval":
        """The interval of the entries' mean, as floats."""
        return Interval(float(self.lo.mean()), float(self.hi.mean()))

    def numpy(self) -> "Interval":
        """An interval of tensors, as one of arrays."""
        return Interval(self.lo.cpu().numpy(), self.hi.cpu().numpy())

    def checked(self, what: str, rounding: float = ROUNDING) -> "Interval":
        """This interval with its ends in order, where only rounding made them cross.

        Raises:
            Unsound: if lo > hi + `rounding`·(1 + |hi|) anywhere. The message names `what`.
        """
        holds_tensors = hasattr(self.lo, "cpu")
        lo, hi = self.numpy() if holds_tensors else np.broadcast_arrays(self.lo, self.hi)
        with np.errstate(invalid="ignore"):  # an end may be infinite
            crossed = lo > hi + rounding * (1 + np.abs(hi))
        if crossed.any():
            raise Unsound(
                f"the ends of {what} cross: the lower is {lo[crossed][0]:.10g}, but the upper is "
                f"{hi[crossed][0]:.10g}"
            )

        if holds_tensors:
            return Interval(self.lo.minimum(self.hi), self.hi)
        if lo.ndim:
            return Interval(np.minimum(lo, hi), self.hi)
        return Interval(float(min(lo, hi)), self.hi)

    def non_negative(self) -> "Interval":
        """The interval of max(0, ·), for floats or arrays.

        A NaN end, as from ∞ − ∞, says nothing: it becomes 0 below, and ∞ above.
        """
        lo = np.fmax(self.lo, 0.0)
        hi = np.fmin(np.maximum(self.hi, 0.0), np.inf)
        if np.ndim(lo):
            return Interval(lo, hi)
        return Interval(float(lo), float(hi))

    def columns(self, name: str) -> dict[str, Any]:
        """The ends as a table's columns, `<name>_lo` and `<name>_hi`."""
        return {f"{name}_lo": self.lo, f"{name}_hi": self.hi}
