"""A quantity known to lie between two ends."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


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
        """The part at or above 0, for a quantity that cannot be negative."""
        if isinstance(self.lo, float | int):
            return Interval(max(0.0, self.lo), max(0.0, self.hi))
        return Interval(self.lo.clip(min=0), self.hi.clip(min=0))

    def columns(self, name: str) -> dict[str, Any]:
        return {f"{name}_lo": self.lo, f"{name}_hi": self.hi}
