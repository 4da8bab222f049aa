"""What is measured of one model at one γ. It holds NumPy values alone."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from hbounds.interval import Interval


@dataclass(frozen=True)
class Risk:
    """One loss's R(h) and E C*, and its conditional regret at each point."""

    risk: Interval
    minimum: Interval
    conditional_regret: Interval

    @classmethod
    def of(cls, conditional: Interval, minimum: Interval) -> "Risk":
        """From NumPy arrays of the conditional risk and of C*."""
        return cls(conditional.mean(), minimum.mean(), conditional - minimum)

    @property
    def undefined_points(self) -> np.ndarray:
        """The indices at which the loss gave NaN."""
        return np.flatnonzero(np.isneginf(self.conditional_regret.lo))

    @property
    def regret(self) -> Interval:
        return (self.risk - self.minimum).non_negative()


@dataclass(frozen=True)
class Summary:
    clean_error: float
    balanced_error: float  # of the target's upper end, with every class weighed equally
    standard_error: float  # of the target risk, read as an estimate of the population's
    predicted_classes: int
    separates: bool  # every label is certain and has a positive margin
    least_range: float
    least_positive_range: float


@dataclass(frozen=True)
class Measurement:
    """Away from the γ that a model was trained at, only the target is measured."""

    summary: Summary
    target: Risk
    surrogate: Risk | None

    def pack(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values: dict[str, Any] = {"summary": asdict(self.summary)}
        arrays = {}
        for name, part in (("target", self.target), ("surrogate", self.surrogate)):
            if part:
                values[name] = [list(part.risk), list(part.minimum)]
                lo, hi = part.conditional_regret
                arrays[name] = np.stack([lo] if np.array_equal(lo, hi) else [lo, hi])
        return values, arrays

    @classmethod
    def unpack(cls, values: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Measurement":
        parts = {
            name: Risk(
                Interval(*values[name][0]), Interval(*values[name][1]), Interval(rows[0], rows[-1])
            )
            for name, rows in arrays.items()
        }
        return cls(Summary(**values["summary"]), parts["target"], parts.get("surrogate"))
