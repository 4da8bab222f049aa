"""The auxiliary functions Φ: non-increasing, non-negative, and 0 at +∞."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from hbounds.core.declarations import Declaring, derived

if TYPE_CHECKING:
    from torch import Tensor


@cache
def _number(value: float, dtype: Any) -> Tensor:
    """PyTorch takes longer to convert a Python number than to apply it to a small tensor."""
    import torch

    return torch.full((), value, dtype=dtype, device="cpu")


class Auxiliary(Declaring):
    """Φ on tensors of any shape. Only `__call__` is required."""

    declarations = ("convex", "solvable", "ramp", "pull_", "scale", "relaxed")
    convex: ClassVar[bool] = False
    solvable: ClassVar[bool] = False  # it has the methods of `ConvexAuxiliary`
    ramp: ClassVar[bool] = False  # it is the ρ-margin, with ρ its `scale`
    active_margin = 0.0  # at which Φ still slopes; an attack lowers safer margins to it
    scale: float | None = None  # the margin over which Φ does most of its falling
    finite = derived(lambda self: self.solvable or self.ramp)  # at 0, where any other may be ∞
    by_hand = derived(lambda self: type(self).pull_ is not Auxiliary.pull_)

    def __call__(self, t: Tensor) -> Tensor:
        raise NotImplementedError

    def pull_(self, t: Tensor) -> Tensor:
        """−Φ'(t), written over `t`."""
        import torch

        with torch.enable_grad():
            at = t.detach().clamp(max=1e4).requires_grad_()
            slope = torch.autograd.grad(self(at).sum(), at)[0]
        return t.copy_(-slope)

    def relaxed(self) -> Auxiliary:
        """A stand-in for warm starts and attacks, where Φ is flat on errors."""
        return self


class ConvexAuxiliary(Auxiliary):
    """A convex Φ, with what the solvers for C* and R* need."""

    convex = solvable = True

    def __init_subclass__(cls, keeps_declarations: bool = False) -> None:
        # To derive from this class itself is to declare a convex Φ.
        super().__init_subclass__(keeps_declarations or ConvexAuxiliary in cls.__bases__)

    def exact_pull(self, t: Tensor) -> Tensor:
        """−Φ'(t), without the caps that training needs."""
        return self.pull_(t.clone())

    def curvature(self, t: Tensor) -> Tensor:
        """Φ''(t)."""
        raise NotImplementedError

    def where_pull(self, pull: Tensor) -> Tensor:
        """The t at which −Φ'(t) falls to `pull`, or ±∞."""
        raise NotImplementedError

    def best_margin(self, odds: Tensor) -> Tensor:
        """The m that minimizes P·Φ(m) + (1 − P)·Φ(−m), given log(P/(1 − P)) > 0."""
        raise NotImplementedError

    def smoothed(self, width: float) -> ConvexAuxiliary:
        """Φ with any corner rounded over about `width`."""
        return self

    def anchor(self, t: Tensor, pull: Tensor) -> Tensor:
        """Where a line with the smoothed Φ's `pull` at `t` touches Φ from below."""
        return t


@dataclass(frozen=True)
class Hinge(ConvexAuxiliary):
    """(u − t)₊."""

    u: float = 1.0
    active_margin = derived(lambda self: 0.9 * self.u if self.u else -0.1)
    scale = derived(lambda self: self.u or 1.0)

    def __call__(self, t: Tensor) -> Tensor:
        return (self.u - t).relu()

    def pull_(self, t: Tensor) -> Tensor:
        return t.lt_(_number(self.u, t.dtype))

    def where_pull(self, pull: Tensor) -> Tensor:
        return pull.new_full(pull.shape, self.u).masked_fill(pull > 1, -math.inf)

    def best_margin(self, odds: Tensor) -> Tensor:
        return odds.new_full(odds.shape, self.u)

    def smoothed(self, width: float) -> ConvexAuxiliary:
        return Softplus(width, self.u)

    def anchor(self, t: Tensor, pull: Tensor) -> Tensor:
        return t.new_full(t.shape, self.u)


@dataclass(frozen=True)
class SquaredHinge(ConvexAuxiliary):
    """(1 − t)₊²."""

    scale = 1.0
    active_margin = 0.9

    def __call__(self, t: Tensor) -> Tensor:
        return (1 - t).relu().square()

    def pull_(self, t: Tensor) -> Tensor:
        return t.clamp_(max=1).sub_(_number(1, t.dtype)).mul_(_number(-2, t.dtype))

    def curvature(self, t: Tensor) -> Tensor:
        return 2 * t.lt(1).to(t.dtype)

    def where_pull(self, pull: Tensor) -> Tensor:
        return 1 - pull / 2

    def best_margin(self, odds: Tensor) -> Tensor:
        return (odds / 2).tanh()


@dataclass(frozen=True)
class Exponential(ConvexAuxiliary):
    """e^(−t)."""

    scale = 0.6  # an overshoot costs it far more than it costs a hinge

    def __call__(self, t: Tensor) -> Tensor:
        return (-t).exp()

    def pull_(self, t: Tensor) -> Tensor:
        # Capped where its square would overflow float32, so that training goes on. The cap on
        # the other side keeps exp off its slow path for results that underflow.
        return t.clamp_(-30, 80).neg_().exp_()

    def exact_pull(self, t: Tensor) -> Tensor:
        return self(t)

    def curvature(self, t: Tensor) -> Tensor:
        return self(t)

    def where_pull(self, pull: Tensor) -> Tensor:
        return -pull.log()

    def best_margin(self, odds: Tensor) -> Tensor:
        return odds / 2


@dataclass(frozen=True)
class Softplus(ConvexAuxiliary):
    """T log(1 + e^((u − t)/T)): the logistic auxiliary at T = 1 and u = 0."""

    T: float = 1.0
    u: float = 0.0
    active_margin = derived(lambda self: self.u + 5 * self.T)
    scale = derived(lambda self: self.u + 2 * self.T)

    def __call__(self, t: Tensor) -> Tensor:
        return self.T * ((self.u - t) / self.T).logaddexp(t.new_zeros(()))

    def pull_(self, t: Tensor) -> Tensor:
        u, scale = _number(self.u, t.dtype), _number(-self.T, t.dtype)
        return t.sub_(u).div_(scale).clamp_(min=-80).sigmoid_()

    def curvature(self, t: Tensor) -> Tensor:
        tail = ((t - self.u).abs() / -self.T).sigmoid()
        return tail * (1 - tail) / self.T

    def where_pull(self, pull: Tensor) -> Tensor:
        return self.u - self.T * pull.clamp(max=1).logit()

    def best_margin(self, odds: Tensor) -> Tensor:
        # Stationarity is a quadratic in e^(m/T), solved in logarithms to survive a small T.
        linear = odds + (-(-odds).expm1()).log() + self.u / self.T
        root = (2 * linear).logaddexp(odds + math.log(4)) / 2
        return self.T * (linear.logaddexp(root) - math.log(2))


@dataclass(frozen=True)
class RhoMargin(Auxiliary):
    """min(1, (1 − t/ρ)₊)."""

    rho: float = 1.0
    ramp = True
    scale = derived(lambda self: self.rho)

    def __call__(self, t: Tensor) -> Tensor:
        return (1 - t / self.rho).clamp(0, 1)

    def pull_(self, t: Tensor) -> Tensor:
        half = _number(self.rho / 2, t.dtype)
        return t.sub_(half).abs_().le_(half).div_(_number(self.rho, t.dtype))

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
    convex = True
