"""Transforms Γ that are known as the inverse of a Ψ. docs/proofs.md derives each Ψ."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from hbounds.core.settings import short

# The values of t at which Ψ is tabulated. They are dense near both ends, where it may be flat or
# steep, and so close that each chord step below gains two digits or more.
_KNOTS = np.concatenate([[0.0], 1 / (1 + np.exp(np.linspace(30, -30, 6001))), [1.0]])
_CHORD_STEPS = 5

_TARGET_ROUNDING = 1e-14  # relative, of a target regret
_TOP_ROUNDING = 1e-15  # relative, of the table's last value
_TINY = 1e-300  # stands for a divisor of 0
_LEAST_LOG = -700  # stands for log 0; its exponential is still a normal float64
_LARGEST_DIRECT_POWER = 100  # above it, (1 + t)^power is formed in logarithms, lest it overflow


@dataclass(frozen=True)
class Inverse:
    """Γ = min(1, Ψ⁻¹), for a convex Ψ on [0, 1]. `text` is Γ as `parse_bound` reads it."""

    psi: Callable[[Any], Any]
    text: str

    def inverse(self, target: Any) -> Any:
        """Ψ, at a t lowered by its rounding, which a Ψ that is vertical at 1 would magnify."""
        with np.errstate(all="ignore"):
            return self.psi(np.clip(target, 0.0, 1.0) * (1 - _TARGET_ROUNDING))

    def __call__(self, regret: Any) -> Any:
        """Γ(r): the t with √Ψ(t) = √r, by the chord method between two knots.

        Ψ is about quadratic near 0, so its root is nearly linear, and the method converges fast.
        """
        table = self._table
        goal = np.sqrt(np.clip(regret, 0.0, table[-1] ** 2))
        above = np.searchsorted(table, goal).clip(1, len(_KNOTS) - 1)
        low = _KNOTS[above - 1]
        high = _KNOTS[above]
        inverse_slope = (high - low) / np.maximum(table[above] - table[above - 1], _TINY)

        t = low
        for _ in range(_CHORD_STEPS):
            t = np.clip(t + inverse_slope * (goal - self._root_of_psi(t)), low, high)
        allows_anything = goal >= table[-1] * (1 - _TOP_ROUNDING)
        return np.where(allows_anything, 1.0, t)[()]

    def __str__(self) -> str:
        return self.text

    def _root_of_psi(self, t: Any) -> Any:
        return np.sqrt(np.maximum(self.inverse(t), 0))

    @cached_property
    def _table(self) -> np.ndarray:
        """√Ψ at the knots, without the falls that rounding may cause."""
        return np.maximum.accumulate(self._root_of_psi(_KNOTS))


@cache
def comp_sum(tau: float, classes: int, swaps: int = 1) -> Inverse:
    """Γ of the comp-sum loss with this τ: the inverse of Ψ_τ(t / swaps).

    `swaps` is min(k, c − k) under a top-k target, the most labels that a prediction can miss.
    """
    text = f"psi_inverse(r, {short(round(tau, 12))})"
    if swaps > 1:
        text = f"min(1, {swaps}*{text})"
    return Inverse(lambda t: _comp_sum_psi(t / swaps, tau, classes), text)


def _comp_sum_psi(t: Any, tau: float, classes: int) -> Any:
    """Ψ_τ(t) of Mao, Mohri and Zhong, "Cross-Entropy Loss Functions" (ICML 2023).

    With M the power mean of 1 + t and 1 − t, of exponent 1/(2 − τ), it is

        2^(1−τ) (M − 1)/(τ − 1)                        for τ < 1,
        ((1 + t) log(1 + t) + (1 − t) log(1 − t))/2    for τ = 1,
        c^(1−τ) (M − 1)/(τ − 1)                        for 1 < τ < 2,
        t/c                                            for τ = 2.

    It is written with log1p and expm1, so that nothing cancels near t = 0 or τ = 1.
    """
    if tau == 2:
        return t / classes
    log_plus = np.log1p(t)
    log_minus = np.log1p(-t).clip(min=_LEAST_LOG)
    if tau == 1:
        return ((1 + t) * log_plus + (1 - t) * log_minus) / 2

    power = 1 / (2 - tau)
    if power > _LARGEST_DIRECT_POWER:
        log_mean_of_powers = np.logaddexp(power * log_plus, power * log_minus) - np.log(2)
    else:
        # x^power = x + x·(x^(power − 1) − 1), and the mean of the two x is 1.
        power_less_one = (tau - 1) * power
        plus = (1 + t) * np.expm1(power_less_one * log_plus)
        minus = (1 - t) * np.expm1(power_less_one * log_minus)
        log_mean_of_powers = np.log1p((plus + minus) / 2)
    base = 2 if tau < 1 else classes
    return base ** (1 - tau) * np.expm1(log_mean_of_powers / power) / (tau - 1)


# The sharper Theorem 26: Ψ(t) = t²/(2 − t).
CONSTRAINED_SQ_HINGE = Inverse(lambda t: t**2 / (2 - t), "min(1, 4/(1 + sqrt(1 + 8/r)))")
# The sharper Theorem 27: Ψ(t) = (1 − √(1 − t))², in a form that does not cancel near 0.
CONSTRAINED_EXP = Inverse(lambda t: (t / (1 + np.sqrt(1 - t))) ** 2, "1 - max(0, 1 - sqrt(r))**2")
