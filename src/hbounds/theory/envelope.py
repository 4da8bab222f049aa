"""The distribution's own Γ, from what each point offers a model. docs/proofs.md has the proof."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_SLOPES = np.concatenate([[0.0], np.geomspace(1e-4, 1e6, 161)])


@dataclass(frozen=True)
class Envelope:
    """Γ(r) = min over the lines of height + slope·r. Every line is a bound by itself."""

    slopes: np.ndarray
    heights: np.ndarray

    def __call__(self, regret: Any) -> Any:
        finite = np.minimum(regret, 1e200)  # so that the flat line has a value at ∞
        return (self.heights + self.slopes * np.asarray(finite)[..., None]).min(-1)

    @classmethod
    def least_of(cls, envelopes: Sequence["Envelope"]) -> "Envelope":
        """Of those with the same slopes."""
        return cls(envelopes[0].slopes, np.min([one.heights for one in envelopes], axis=0))

    def shifted(self, by: float) -> "Envelope":
        """To the right."""
        return Envelope(self.slopes, self.heights - self.slopes * by)

    def __str__(self) -> str:
        return "Γ_D(r)"


NO_LINES = Envelope(np.zeros(1), np.full(1, np.inf))


@dataclass(frozen=True)
class Options:
    """At each point a model takes one option: a target regret, at some least surrogate regret.

    Both are [n, options], and the points have the `weights` [n].
    """

    target: np.ndarray
    surrogate: np.ndarray
    weights: np.ndarray

    @cached_property
    def _by_option(self) -> tuple[np.ndarray, np.ndarray]:
        """Transposed, since NumPy is slow along a short last axis."""
        return np.ascontiguousarray(self.target.T), np.ascontiguousarray(self.surrogate.T)

    def _leads(self, slope: float) -> np.ndarray:
        return self._by_option[0] - slope * self._by_option[1]

    def height(self, slope: float) -> float:
        """Rounded up, since where Γ is flat no tolerance on the regret makes up for rounding."""
        height = float(self.weights @ self._leads(slope).max(0))
        return height + 1e-13 * abs(height)

    @cached_property
    def _heights(self) -> list[float]:
        return [self.height(slope) for slope in _SLOPES]

    def best_slope(self, regret: float) -> float:
        """Where the options that it picks spend just this regret, as in a fractional knapsack."""
        low, high = 1e-12, 1e12
        for _ in range(56):
            slope = (low * high) ** 0.5
            picked = (leads := self._leads(slope)) == leads.max(0)
            spent = self.weights @ np.where(picked, self._by_option[1], np.inf).min(0)
            low, high = (slope, high) if spent > regret else (low, slope)
        return high

    def envelope(self, *regrets: float) -> Envelope:
        """Exact at these regrets, and elsewhere a little higher."""
        slopes = [self.best_slope(regret) for regret in set(regrets)]
        heights = [*self._heights, *map(self.height, slopes)]
        return Envelope(np.concatenate([_SLOPES, slopes]), np.array(heights))
