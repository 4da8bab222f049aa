"""Transforms Γ that are known as the inverse of a Ψ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hbounds.core.settings import short

# Dense near both ends, where a Ψ may be flat or steep.
_KNOTS = np.concatenate([[0.0], 1 / (1 + np.exp(np.linspace(30, -30, 6001))), [1.0]])


@dataclass(frozen=True)
class Inverse:
    """Γ = Ψ⁻¹, up to 1, for a convex Ψ on [0, 1]. `text` is Γ as `parse_bound` reads it."""

    psi: Callable[[Any], Any]
    text: str

    def inverse(self, target: Any) -> Any:
        """Ψ, at a t lowered by its rounding, which a Ψ that is vertical at 1 would magnify."""
        with np.errstate(all="ignore"):
            return self.psi(np.clip(target, 0.0, 1.0) * (1 - 1e-14))

    @cached_property
    def _heights(self) -> np.ndarray:
        return np.maximum.accumulate(np.sqrt(self.inverse(_KNOTS).clip(min=0)))

    def __call__(self, regret: Any) -> Any:
        """Chord steps on √Ψ between two knots, each of which gains two digits or more."""
        height = np.sqrt(np.clip(regret, 0.0, self._heights[-1] ** 2))
        place = np.searchsorted(self._heights, height).clip(1, len(_KNOTS) - 1)
        low, high = _KNOTS[place - 1], _KNOTS[place]
        rise = self._heights[place] - self._heights[place - 1]
        run, t = (high - low) / np.maximum(rise, 1e-300), low
        for _ in range(5):
            t = np.clip(t + run * (height - np.sqrt(np.maximum(self.inverse(t), 0))), low, high)
        return np.where(height >= self._heights[-1] * (1 - 1e-15), 1.0, t)[()]

    def __str__(self) -> str:
        return self.text


@cache
def comp_sum(tau: float, classes: int, swaps: int = 1) -> Inverse:
    """Ψ_τ(t / swaps), so that nothing cancels near t = 0 or τ = 1, or overflows near τ = 2."""

    def psi(t: Any) -> Any:
        t = t / swaps
        if tau == 2:
            return t / classes
        up, down, power = np.log1p(t), np.log1p(-t).clip(min=-700), 1 / (2 - tau)
        if tau == 1:
            return ((1 + t) * up + (1 - t) * down) / 2
        more = (tau - 1) * power
        if power > 100:
            log_mean = np.logaddexp(power * up, power * down) - np.log(2)
        else:
            log_mean = np.log1p(
                ((1 + t) * np.expm1(more * up) + (1 - t) * np.expm1(more * down)) / 2
            )
        return (2 if tau < 1 else classes) ** (1 - tau) * np.expm1(log_mean / power) / (tau - 1)

    text = f"psi_inverse(r, {short(round(tau, 12))})"
    return Inverse(psi, f"min(1, {swaps}*{text})" if swaps > 1 else text)


CONSTRAINED_SQ_HINGE = Inverse(lambda t: t**2 / (2 - t), "min(1, 4/(1 + sqrt(1 + 8/r)))")
CONSTRAINED_EXP = Inverse(lambda t: (t / (1 + np.sqrt(1 - t))) ** 2, "1 - max(0, 1 - sqrt(r))**2")
