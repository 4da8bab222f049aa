"""The auxiliary functions Φ, from which the max, sum and constrained families build a loss.

Each is a non-increasing, non-negative function of a margin t, and tends to 0 as t grows. All
methods work entry by entry, on tensors of any shape.

The multiplier at t is −Φ'(t) ≥ 0. It is the weight of that term in the loss's gradient, and the
term's Lagrange multiplier in the dual certificates (docs/proofs.md).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from hbounds.core.declarations import Declaring, derived

if TYPE_CHECKING:
    from torch import Tensor

# Training cuts the argument of exp to this range. Above it, the square of a gradient would soon
# overflow float32. Below it, exp takes a slow path for results that underflow.
LARGEST_EXPONENT = 30
SMALLEST_EXPONENT = -80
# Autograd is asked about no larger margin, since a user's formula may overflow at a masked term.
_LARGEST_DIFFERENTIATED_MARGIN = 1e4


class Auxiliary(Declaring):
    """A function Φ. Only `__call__` is required.

    Attributes:
        convex: Φ is convex.
        solvable: it has the methods of `ConvexAuxiliary`.
        ramp: it is the ρ-margin, with ρ its `scale`.
        polynomial: Φ grows no faster than a polynomial.
        scale: the margin over which Φ does most of its falling.
        active_margin: a margin at which Φ still falls. An attack lowers safer margins to it.
        finite: Φ(0) is known to be finite.
        by_hand: its multiplier needs no autograd.
    """

    declarations = ("convex", "solvable", "ramp", "polynomial", "multiplier_", "scale", "relaxed")

    convex: ClassVar[bool] = False
    solvable: ClassVar[bool] = False
    ramp: ClassVar[bool] = False
    polynomial: ClassVar[bool] = False
    scale: float | None = None
    active_margin = 0.0
    finite = derived(lambda self: self.solvable or self.ramp)
    by_hand = derived(lambda self: type(self).multiplier_ is not Auxiliary.multiplier_)

    def __call__(self, t: Tensor) -> Tensor:
        """Φ(t)."""
        raise NotImplementedError

    def multiplier_(self, t: Tensor) -> Tensor:
        """Overwrite t with the multiplier −Φ'(t), and return it. The default uses autograd.

        Every step of an attack calls it for each loss of a stack, on that loss's slice of one
        tensor. Working in place there saves an eighth of the time of a training step.
        """
        import torch

        with torch.enable_grad():
            leaf = t.detach().clamp(max=_LARGEST_DIFFERENTIATED_MARGIN).requires_grad_()
            (derivative,) = torch.autograd.grad(self(leaf).sum(), leaf)
        return t.copy_(-derivative)

    def relaxed(self) -> Auxiliary:
        """What warm starts and attacks use in place of a Φ that is flat on errors."""
        return self


class ConvexAuxiliary(Auxiliary):
    """A convex Φ, with what the solvers for C* and R* need."""

    convex = True
    solvable = True

    def __init_subclass__(cls, keeps_declarations: bool = False) -> None:
        # To derive from this class itself is to declare a convex Φ.
        super().__init_subclass__(keeps_declarations or ConvexAuxiliary in cls.__bases__)

    def exact_multiplier(self, t: Tensor) -> Tensor:
        """The multiplier −Φ'(t) in a new tensor, without any cap that training puts on it."""
        return self.multiplier_(t.clone())

    def curvature(self, t: Tensor) -> Tensor:
        """Φ''(t). A Φ with a corner has none, and gives a `smoothed` form that does."""
        raise NotImplementedError

    def margin_at_multiplier(self, multiplier: Tensor) -> Tensor:
        """The t that minimizes Φ(t) + multiplier·t, at which −Φ'(t) = multiplier; or ±∞."""
        raise NotImplementedError

    def best_margin(self, log_odds: Tensor) -> Tensor:
        """The m that minimizes P·Φ(m) + (1 − P)·Φ(−m), given log(P/(1 − P)) > 0."""
        raise NotImplementedError

    def smoothed(self, width: float) -> ConvexAuxiliary:
        """Φ with any corner rounded over about `width`."""
        return self


@dataclass(frozen=True)
class Hinge(ConvexAuxiliary):
    """Φ(t) = max(0, u − t)."""

    u: float = 1.0

    scale = derived(lambda self: self.u or 1.0)
    active_margin = derived(lambda self: 0.9 * self.u if self.u else -0.1)  # just before the corner
    polynomial = True

    def __call__(self, t: Tensor) -> Tensor:
        return (self.u - t).relu()

    def multiplier_(self, t: Tensor) -> Tensor:
        """1 where t < u, and 0 elsewhere."""
        return t.lt_(self.u)

    def margin_at_multiplier(self, multiplier: Tensor) -> Tensor:
        """The corner u, whose subgradients give every multiplier in [0, 1]."""
        corner = multiplier.new_full(multiplier.shape, self.u)
        return corner.masked_fill(multiplier > 1, -math.inf)

    def best_margin(self, log_odds: Tensor) -> Tensor:
        return log_odds.new_full(log_odds.shape, self.u)

    def smoothed(self, width: float) -> ConvexAuxiliary:
        return RoundedHinge(self.u, width)


@dataclass(frozen=True)
class RoundedHinge(ConvexAuxiliary):
    """Φ(t) = (z + √(z² + 4·width²))/2 with z = u − t, which is at most `width` above the hinge.

    It stands in for the hinge in Newton's method; minimal_risk/smoothing.py says why it has this
    form.
    """

    u: float
    width: float

    def __call__(self, t: Tensor) -> Tensor:
        return (self.u - t + self._root(t)) / 2

    def multiplier_(self, t: Tensor) -> Tensor:
        """Φ(t)/√(z² + 4·width²)."""
        return t.copy_(self(t) / self._root(t))

    def curvature(self, t: Tensor) -> Tensor:
        return 2 * self.width**2 / self._root(t) ** 3

    def _root(self, t: Tensor) -> Tensor:
        return ((self.u - t).square() + 4 * self.width**2).sqrt()


@dataclass(frozen=True)
class SquaredHinge(ConvexAuxiliary):
    """Φ(t) = max(0, 1 − t)²."""

    scale = 1.0
    active_margin = 0.9  # just before it reaches 0
    polynomial = True

    def __call__(self, t: Tensor) -> Tensor:
        return (1 - t).relu().square()

    def multiplier_(self, t: Tensor) -> Tensor:
        """2·max(0, 1 − t), as −2·(min(t, 1) − 1)."""
        return t.clamp_(max=1).sub_(1).mul_(-2)

    def curvature(self, t: Tensor) -> Tensor:
        return t.new_full(t.shape, 2.0).where(t < 1, 0.0)

    def margin_at_multiplier(self, multiplier: Tensor) -> Tensor:
        return 1 - multiplier / 2

    def best_margin(self, log_odds: Tensor) -> Tensor:
        """2P − 1."""
        return (log_odds / 2).tanh()


@dataclass(frozen=True)
class Exponential(ConvexAuxiliary):
    """Φ(t) = e^(−t)."""

    scale = 0.6  # below a hinge's 1, since an overshoot costs it far more

    def __call__(self, t: Tensor) -> Tensor:
        return (-t).exp()

    def multiplier_(self, t: Tensor) -> Tensor:
        """e^(−t), with the exponent cut to training's range."""
        return t.neg_().clamp_(SMALLEST_EXPONENT, LARGEST_EXPONENT).exp_()

    def exact_multiplier(self, t: Tensor) -> Tensor:
        return self(t)

    def curvature(self, t: Tensor) -> Tensor:
        return self(t)

    def margin_at_multiplier(self, multiplier: Tensor) -> Tensor:
        return -multiplier.log()

    def best_margin(self, log_odds: Tensor) -> Tensor:
        return log_odds / 2


@dataclass(frozen=True)
class Softplus(ConvexAuxiliary):
    """Φ(t) = T·log(1 + e^((u − t)/T)).

    At T = 1 and u = 0 it is the logistic auxiliary. As T → 0 it tends to the hinge max(0, u − t).
    """

    T: float = 1.0
    u: float = 0.0

    scale = derived(lambda self: self.u + 2 * self.T)
    active_margin = derived(lambda self: self.u + 5 * self.T)  # where the multiplier is 0.007
    polynomial = True

    def __call__(self, t: Tensor) -> Tensor:
        exponent = (self.u - t) / self.T
        return self.T * exponent.logaddexp(t.new_zeros(()))

    def multiplier_(self, t: Tensor) -> Tensor:
        """sigmoid((u − t)/T)."""
        exponent = t.sub_(self.u).div_(-self.T)
        return exponent.clamp_(min=SMALLEST_EXPONENT).sigmoid_()

    def curvature(self, t: Tensor) -> Tensor:
        """s·(1 − s)/T for the multiplier s."""
        # The smaller of s and 1 − s, which rounding does not wipe out.
        smaller = ((t - self.u).abs() / -self.T).sigmoid()
        return smaller * (1 - smaller) / self.T

    def margin_at_multiplier(self, multiplier: Tensor) -> Tensor:
        return self.u - self.T * multiplier.clamp(max=1).logit()

    def best_margin(self, log_odds: Tensor) -> Tensor:
        """T·log w, for the positive root w = (b + √(b² + 4r))/2 of w² − b·w − r.

        That is the condition of stationarity, with r the odds and b = (r − 1)·e^(u/T). It is
        solved in logarithms, since b overflows at a small T.
        """
        log_odds_less_one = log_odds + (-(-log_odds).expm1()).log()
        log_b = log_odds_less_one + self.u / self.T
        log_root = (2 * log_b).logaddexp(log_odds + math.log(4)) / 2
        log_w = log_b.logaddexp(log_root) - math.log(2)
        return self.T * log_w


@dataclass(frozen=True)
class RhoMargin(Auxiliary):
    """Φ(t) = min(1, max(0, 1 − t/ρ)), the ρ-margin or ramp. It is not convex."""

    rho: float = 1.0

    ramp = True
    scale = derived(lambda self: self.rho)
    polynomial = True

    def __call__(self, t: Tensor) -> Tensor:
        return (1 - t / self.rho).clamp(0, 1)

    def multiplier_(self, t: Tensor) -> Tensor:
        """1/ρ where 0 ≤ t ≤ ρ, which is |t − ρ/2| ≤ ρ/2, and 0 elsewhere."""
        middle = self.rho / 2
        on_ramp = t.sub_(middle).abs_().le_(middle)
        return on_ramp.div_(self.rho)

    def relaxed(self) -> Auxiliary:
        return Hinge(self.rho)


@dataclass(frozen=True)
class PlainAuxiliary(Auxiliary):
    """A Φ known only as a function, such as a user's."""

    function: Callable[[Tensor], Tensor]

    def __call__(self, t: Tensor) -> Tensor:
        return self.function(t)


@dataclass(frozen=True)
class ConvexPlainAuxiliary(PlainAuxiliary):
    """A Φ known only as a function, which is declared to be convex."""

    convex = True
