"""The ℓ∞, ℓ2 and ℓ1 balls over a tensor's last axis, each optionally cut by a box around 0."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

_NEWTON_STEPS = 4


@dataclass(frozen=True)
class Ball:
    radius: float
    box: tuple[Tensor, Tensor] | None = None

    order: ClassVar[float]
    dual_order: ClassVar[float]

    @staticmethod
    def size(v: Tensor) -> Tensor:
        """The norm, [..., 1]."""
        raise NotImplementedError

    def project_(self, v: Tensor) -> Tensor:
        """The nearest point of the set. It may overwrite `v`."""
        raise NotImplementedError

    def nearest(self, v: Tensor, ease: Tensor) -> Tensor:
        """As `project_` with no box, but in the distance Σ (w − v)²/`ease`."""
        raise NotImplementedError

    def steepest(self, g: Tensor) -> Tensor:
        """A point of the set that maximizes g·z."""
        raise NotImplementedError

    def direction_(self, g: Tensor) -> Tensor:
        """An attack's unit step along the gradient g, or 0 if g is. It may overwrite `g`."""
        raise NotImplementedError

    def step_from_(self, z: Tensor, g: Tensor) -> Tensor:
        """`direction_` at the point z."""
        return self.direction_(g)

    def spread(self, uniform: Tensor) -> Tensor:
        """A random start made of numbers uniform on [0, 1), before any box is applied."""
        v = 2 * uniform - 1
        return v * (self.radius * v.abs().amax(-1, keepdim=True) / _nonzero(self.size(v)))

    def support(self, g: Tensor) -> Tensor:
        """The largest g·z over the set, for k directions a point: [n or 1, k, d] -> [n, k]."""
        if self.box is None:
            return self.radius * BALLS[self.dual_order].size(g)[..., 0]
        return (g * self.take((slice(None), None)).steepest(g)).sum(-1)

    def take(self, index: Any) -> Self:
        """The sets at some of the points."""
        return self.map(lambda side: side[index])

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        if self.box is None:
            return self
        return replace(self, box=(change(self.box[0]), change(self.box[1])))

    def _boxed(self, v: Tensor) -> Tensor:
        return v if self.box is None else v.clamp(*self.box)

    def _room(self, v: Tensor) -> Tensor:
        """How far the box lets each coordinate go, on the side that v is on."""
        return (
            v.new_full((), math.inf) if self.box is None else self.box[1].where(v > 0, -self.box[0])
        )


class MaxBall(Ball):
    order, dual_order = math.inf, 1.0

    @staticmethod
    def size(v: Tensor) -> Tensor:
        return v.abs().amax(-1, keepdim=True)

    def project_(self, v: Tensor) -> Tensor:
        # A box is already cut to the radius. Two one-sided clamps vectorize; one of both does not.
        if self.box is None:
            return v.clamp_(-self.radius, self.radius)
        return v.clamp_(min=self.box[0]).clamp_(max=self.box[1])

    def nearest(self, v: Tensor, ease: Tensor) -> Tensor:
        return self.project_(v)

    def steepest(self, g: Tensor) -> Tensor:
        return self._boxed(g.sign().mul_(self.radius))

    def direction_(self, g: Tensor) -> Tensor:
        return g.sign_()

    def spread(self, uniform: Tensor) -> Tensor:
        return (uniform - 0.5).mul_(2 * self.radius)

    def support(self, g: Tensor) -> Tensor:
        if self.box is None:
            return super().support(g)
        parts = zip((g.clamp(max=0), g.clamp(min=0)), self.box, strict=True)
        if len(g) == 1:
            falling, rising = (side @ part[0].T for part, side in parts)
        else:
            falling, rising = (torch.einsum("nkd,nd->nk", part, side) for part, side in parts)
        return falling + rising


class EuclideanBall(Ball):
    order, dual_order = 2.0, 2.0

    @staticmethod
    def size(v: Tensor) -> Tensor:
        return v.square().sum(-1, keepdim=True).sqrt_()

    def project_(self, v: Tensor) -> Tensor:
        if self.box is None:
            return v.mul_((self.radius / _nonzero(self.size(v))).clamp_(max=1))
        return self._boxed(v * self._stretch(v).clamp_(max=1))

    def nearest(self, v: Tensor, ease: Tensor) -> Tensor:
        # It is v/(1 + λ·ease). Newton's method on 1/‖w‖ rises to λ (Moré and Sorensen, 1983).
        w, divisor = v, torch.ones_like(v)
        for _ in range(_NEWTON_STEPS):
            shares = (w / _nonzero(size := self.size(w))).square_()
            falling = (shares * ease / divisor).sum(-1, keepdim=True)
            divisor.addcmul_(ease, (size / self.radius - 1).clamp_(min=0) / _nonzero(falling))
            w = v / divisor
        return self.project_(w)

    def _stretch(self, v: Tensor) -> Tensor:
        """The t at which t·v, cut by the box, reaches the edge or all its stops: [..., 1]."""
        squares, room = torch.broadcast_tensors(v.square(), self._room(v).square())
        # Past its own stop a coordinate adds a constant. Taking any set as stopped understates t.
        order = (room / _nonzero(squares)).argsort(-1)
        squares, room = squares.gather(-1, order), room.gather(-1, order)
        stopped, free = room.cumsum(-1) - room, squares.flip(-1).cumsum(-1).flip(-1)
        stretch = ((self.radius**2 - stopped) / free).where(free > 0, 0.0).amax(-1, keepdim=True)
        return stretch.sqrt_().clamp_(max=torch.finfo(v.dtype).max)

    def steepest(self, g: Tensor) -> Tensor:
        unit = self.direction_(g.clone())
        if self.box is None:
            return unit.mul_(self.radius)
        # Coordinates that hit the box hand their share to the others, up to any factor.
        return self._boxed(unit * self._stretch(unit))

    def direction_(self, g: Tensor) -> Tensor:
        g.div_(_nonzero(MaxBall.size(g)))  # so that squares neither underflow nor overflow
        return g.div_(_nonzero(self.size(g)))


class TaxicabBall(Ball):
    order, dual_order = 1.0, math.inf

    @staticmethod
    def size(v: Tensor) -> Tensor:
        return v.abs().sum(-1, keepdim=True)

    def project_(self, v: Tensor) -> Tensor:
        if self.box is not None:
            return self._boxed(_shrunk(v, self._threshold(v)))
        return self.nearest(v, v.new_ones(()))

    def nearest(self, v: Tensor, ease: Tensor) -> Tensor:
        """Each coordinate shrinks by λ·`ease`, for the least λ that reaches the ball."""
        # On a CPU, Newton's method is several times as fast. Elsewhere its test of convergence
        # would make the host wait for the device.
        return self.nearest_by_newton(v, ease) if v.is_cpu else self.nearest_by_sorting(v, ease)

    def nearest_by_sorting(self, v: Tensor, ease: Tensor) -> Tensor:
        """The coordinates that stay nonzero are those with the largest |v|/`ease`.

        Taking the first k for them gives a λ that is too small, unless k is right.
        """
        sizes, ease = torch.broadcast_tensors(v.abs(), ease)
        order = (sizes / _nonzero(ease)).argsort(-1, descending=True)
        excess = sizes.gather(-1, order).cumsum(-1) - self.radius
        rates = ease.gather(-1, order).cumsum(-1)
        multiplier = (excess / _nonzero(rates)).amax(-1, keepdim=True).clamp(min=0)
        return _shrunk(v, multiplier * ease)

    def nearest_by_newton(self, v: Tensor, ease: Tensor) -> Tensor:
        """Newton's method rises to λ from below, in a finite number of steps."""
        above, radius = v.abs(), v.new_full((), self.radius)
        enough = self.radius * 8 * torch.finfo(v.dtype).eps
        for _ in range(v.shape[-1] + 3):
            excess = above.sum(-1, keepdim=True).sub_(radius).nan_to_num_(0.0)
            if not float(excess.max()) > enough:
                break
            rates = _nonzero(above.sign().mul_(ease).sum(-1, keepdim=True))
            above.addcmul_(excess.relu_().div_(rates), ease, value=-1).relu_()
        return above.copysign_(v)

    def _threshold(self, v: Tensor) -> Tensor:
        """By how much every coordinate must shrink, [..., 1].

        As the threshold falls, a coordinate starts to count at its size, and stops at the box.
        """
        starts, room = torch.broadcast_tensors(v.abs(), self._room(v))
        knots, order = torch.cat([starts, (starts - room).clamp(min=0)], -1).sort(descending=True)
        counting = (1 - 2 * (order >= v.shape[-1]).to(v.dtype)).cumsum(-1)[..., :-1]
        gains = counting * -knots.diff()
        # Each stretch between two knots is descended as far as the radius that is left allows.
        left = (self.radius - (gains.cumsum(-1) - gains)).clamp_(min=0)
        steps = (left / counting.clamp(min=1)).minimum(-knots.diff())
        steps = steps.where((counting > 0) | (left <= 0), -knots.diff())
        return (knots[..., :1] - steps.sum(-1, keepdim=True)).clamp_(min=0)

    def steepest(self, g: Tensor) -> Tensor:
        if self.box is None:
            top = g.abs().eq_(MaxBall.size(g))
            return top.mul_(self.radius / _nonzero(top.sum(-1, keepdim=True))).mul_(g.sign())
        # Fill the steepest coordinates to the box until the budget is spent.
        room = self._boxed(g.sign() * self.radius)
        order = g.abs().argsort(-1, descending=True).expand_as(room)
        sizes = room.abs().gather(-1, order)
        spent = (self.radius - sizes.cumsum(-1) + sizes).clamp(min=0).minimum(sizes)
        return torch.empty_like(room).scatter_(-1, order, spent) * g.sign()

    def direction_(self, g: Tensor) -> Tensor:
        # Between the gradient, which spreads the budget thin, and its one steepest coordinate.
        g.div_(_nonzero(MaxBall.size(g)))
        g.mul_(g.square().square_())
        return g.div_(_nonzero(self.size(g))).mul_(4)

    def step_from_(self, z: Tensor, g: Tensor) -> Tensor:
        if self.box is not None:  # a coordinate that the box stops must not take the whole step
            stopped = torch.where(g > 0, z >= self.box[1], z <= self.box[0])
            steepest = MaxBall.size(g.masked_fill(stopped, 0))
            g.clamp_(-steepest, steepest)
        return self.direction_(g)


BALLS: dict[float, type[Ball]] = {b.order: b for b in (MaxBall, EuclideanBall, TaxicabBall)}


def _shrunk(v: Tensor, threshold: Tensor) -> Tensor:
    return v.abs().sub_(threshold).clamp_(min=0).mul_(v.sign())


def _nonzero(divisor: Tensor) -> Tensor:
    return divisor.clamp(min=torch.finfo(divisor.dtype).tiny)
