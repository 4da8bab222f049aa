"""The ℓ∞, ℓ2 and ℓ1 balls around 0, each optionally cut by a box.

A ball is both an adversary's set of perturbations and the bound on a row of weights. As in Foolbox
(Rauber, Brendel and Bethge, 2017), an attack has one loop, and a norm supplies only its random
start, its step and its projection. Certificates also need its support function.

Vectors lie along a tensor's last axis, [..., d]. No method changes its arguments.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Ball:
    """The set of z with ‖z‖ ≤ `radius` and, given a `box`, box[0] ≤ z ≤ box[1].

    A box holds 0, and may differ from point to point: each side is [n, d], or broadcasts to that.

    Attributes:
        order: the p of the ℓp norm.
        dual_order: the q with 1/p + 1/q = 1.
    """

    radius: float
    box: tuple[Tensor, Tensor] | None = None

    order: ClassVar[float]
    dual_order: ClassVar[float]

    @staticmethod
    def size(v: Tensor) -> Tensor:
        """The norm ‖v‖, [..., 1]."""
        raise NotImplementedError

    def project(self, v: Tensor) -> Tensor:
        """The point of the set that is nearest to v, in the Euclidean distance."""
        raise NotImplementedError

    def nearest(self, v: Tensor, step_sizes: Tensor) -> Tensor:
        """The w in the ball that minimizes Σ_i (w_i − v_i)²/step_sizes_i. It ignores any box.

        That is the projection that suits an optimizer with a step size for each coordinate.
        """
        raise NotImplementedError

    def steepest(self, gradient: Tensor) -> Tensor:
        """A point z of the set that maximizes gradient·z. It is 0 where the gradient is."""
        raise NotImplementedError

    def step_direction(self, gradient: Tensor) -> Tensor:
        """An attack's step along the gradient, for a step size of 1. It ignores any box."""
        raise NotImplementedError

    def step_direction_at(self, z: Tensor, gradient: Tensor) -> Tensor:
        """An attack's step from the point z, where a box may stop some coordinates."""
        return self.step_direction(gradient)

    def random_start(self, uniform: Tensor) -> Tensor:
        """A random start in the ball, from numbers uniform on [0, 1). It ignores any box.

        A uniform point of the cube [−1, 1]^d is moved along its ray, so that the cube's surface
        lands on the ball's.
        """
        in_cube = 2 * uniform - 1
        length = self.radius * MaxBall.size(in_cube)
        return in_cube * (length / _nonzero(self.size(in_cube)))

    def support(self, gradients: Tensor) -> Tensor:
        """The support function, max_z g·z, which without a box is the radius times g's dual norm.

        It takes k directions g at each of n points: [n or 1, k, d] -> [n, k].
        """
        if self.box is None:
            return self.radius * BALLS[self.dual_order].size(gradients)[..., 0]
        for_each_direction = self.map(lambda side: side[:, None])
        return (gradients * for_each_direction.steepest(gradients)).sum(-1)

    def take(self, index: Any) -> Self:
        """The sets at some of the points."""
        return self.map(lambda side: side[index])

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The ball with `change` applied to each side of its box."""
        if self.box is None:
            return self
        lower, upper = self.box
        return replace(self, box=(change(lower), change(upper)))

    def _clamp_to_box(self, v: Tensor) -> Tensor:
        if self.box is None:
            return v
        lower, upper = self.box
        return v.clamp(lower, upper)

    def _room(self, v: Tensor) -> Tensor:
        """How far from 0 the box lets each coordinate go, on the side that v is on."""
        assert self.box is not None
        lower, upper = self.box
        return torch.where(v > 0, upper, -lower)


class MaxBall(Ball):
    """The ℓ∞ ball. It is a box itself, so its `box` must already be cut to the radius."""

    order = math.inf
    dual_order = 1.0

    @staticmethod
    def size(v: Tensor) -> Tensor:
        return v.abs().amax(-1, keepdim=True)

    def project(self, v: Tensor) -> Tensor:
        if self.box is None:
            return v.clamp(-self.radius, self.radius)
        lower, upper = self.box
        return v.clamp(min=lower).clamp(max=upper)  # one clamp by two tensors does not vectorize

    def nearest(self, v: Tensor, step_sizes: Tensor) -> Tensor:
        """The coordinates are independent, so their weights do not matter."""
        return self.project(v)

    def steepest(self, gradient: Tensor) -> Tensor:
        return self._clamp_to_box(self.radius * gradient.sign())

    def step_direction(self, gradient: Tensor) -> Tensor:
        """The gradient's sign (Goodfellow, Shlens and Szegedy, 2015)."""
        return gradient.sign()

    def random_start(self, uniform: Tensor) -> Tensor:
        return (uniform - 0.5) * (2 * self.radius)

    def support(self, gradients: Tensor) -> Tensor:
        """In a box, min(g, 0)·lower + max(g, 0)·upper."""
        if self.box is None:
            return super().support(gradients)
        lower, upper = self.box
        negative = gradients.clamp(max=0)
        positive = gradients.clamp(min=0)
        if len(gradients) == 1:  # the points share their directions
            return lower @ negative[0].T + upper @ positive[0].T
        from_lower = torch.einsum("nkd,nd->nk", negative, lower)
        from_upper = torch.einsum("nkd,nd->nk", positive, upper)
        return from_lower + from_upper


class EuclideanBall(Ball):
    """The ℓ2 ball."""

    order = 2.0
    dual_order = 2.0
    # Of `nearest`. Each step nears the ball from outside, and a rescaling closes what is left.
    newton_steps: ClassVar[int] = 4

    @staticmethod
    def size(v: Tensor) -> Tensor:
        return v.square().sum(-1, keepdim=True).sqrt()

    def project(self, v: Tensor) -> Tensor:
        """t·v, cut by any box, for the largest t ≤ 1 that keeps it in the ball."""
        return self._clamp_to_box(v * self._largest_factor(v).clamp(max=1))

    def nearest(self, v: Tensor, step_sizes: Tensor) -> Tensor:
        """w = v/(1 + λ·step_sizes), for the least multiplier λ ≥ 0 that puts w in the ball.

        Newton's method on 1/‖w‖ = 1/radius rises to λ from 0 (Moré and Sorensen, Computing a Trust
        Region Step, 1983).
        """
        w = v
        divisor = torch.ones_like(v)  # 1 + λ·step_sizes
        for _ in range(self.newton_steps):
            norm = self.size(w)
            excess = (norm / self.radius - 1).clamp(min=0)
            shares = (w / _nonzero(norm)).square()
            decay = (shares * step_sizes / divisor).sum(-1, keepdim=True)  # −d log‖w‖/dλ
            divisor = divisor.addcmul(step_sizes, excess / _nonzero(decay))
            w = v / divisor
        return self.project(w)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The gradient, scaled to the sphere. What a box cuts off goes to the other coordinates."""
        unit = self.step_direction(gradient)
        if self.box is None:
            return self.radius * unit
        return self._clamp_to_box(unit * self._largest_factor(unit))

    def step_direction(self, gradient: Tensor) -> Tensor:
        """g/‖g‖₂."""
        scaled = _scaled_to_unit_maximum(gradient)  # or its squares may underflow or overflow
        return scaled / _nonzero(self.size(scaled))

    def _largest_factor(self, v: Tensor) -> Tensor:
        """The t at which t·v, cut by any box, reaches the sphere or stops growing, [..., 1].

        As t grows, the box stops the coordinates in the order of room/|v|. With the first k
        stopped, ‖·‖² = Σ_{i≤k} room_i² + t²·Σ_{i>k} v_i², which is solved for t. A wrong k
        overstates the norm and so understates t, which makes the right t the largest.
        """
        if self.box is None:
            return self.radius / _nonzero(self.size(v))
        squares, room_squares = torch.broadcast_tensors(v.square(), self._room(v).square())
        order = (room_squares / _nonzero(squares)).argsort(-1)
        squares = squares.gather(-1, order)
        room_squares = room_squares.gather(-1, order)

        stopped = room_squares.cumsum(-1) - room_squares
        moving = squares.flip(-1).cumsum(-1).flip(-1)
        squared_factors = ((self.radius**2 - stopped) / moving).where(moving > 0, 0.0)
        factor = squared_factors.amax(-1, keepdim=True).sqrt()
        return factor.clamp(max=torch.finfo(v.dtype).max)  # ∞·0 would be NaN


class TaxicabBall(Ball):
    """The ℓ1 ball. Its projections shrink every coordinate towards 0, by soft thresholding."""

    order = 1.0
    dual_order = math.inf
    # The ℓ1 length of an attack's step. It has no derivation; the projection takes much of it back.
    step_length: ClassVar[float] = 4.0

    @staticmethod
    def size(v: Tensor) -> Tensor:
        return v.abs().sum(-1, keepdim=True)

    def project(self, v: Tensor) -> Tensor:
        if self.box is None:
            return self.nearest(v, v.new_ones(()))
        return self._clamp_to_box(_soft_threshold(v, self._threshold_in_box(v)))

    def nearest(self, v: Tensor, step_sizes: Tensor) -> Tensor:
        """Each |v_i| shrinks by λ·step_sizes_i, for the least λ ≥ 0 that reaches the ball.

        On a CPU, Newton's method saves a seventh of the time of a training step over sorting. On
        another device, its test of convergence would make the host wait.
        """
        if v.is_cpu:
            return self.nearest_by_newton(v, step_sizes)
        return self.nearest_by_sorting(v, step_sizes)

    def nearest_by_sorting(self, v: Tensor, step_sizes: Tensor) -> Tensor:
        """`nearest` as in Duchi, Shalev-Shwartz, Singer and Chandra (2008), with weights.

        The coordinates that stay nonzero are the k with the largest |v|/step_sizes. Each k gives
        a λ, which is too small unless k is right.
        """
        magnitudes, step_sizes = torch.broadcast_tensors(v.abs(), step_sizes)
        order = (magnitudes / _nonzero(step_sizes)).argsort(-1, descending=True)
        excess = magnitudes.gather(-1, order).cumsum(-1) - self.radius
        shrink_rate = step_sizes.gather(-1, order).cumsum(-1)
        multiplier = (excess / _nonzero(shrink_rate)).amax(-1, keepdim=True).clamp(min=0)
        return _soft_threshold(v, multiplier * step_sizes)

    def nearest_by_newton(self, v: Tensor, step_sizes: Tensor) -> Tensor:
        """`nearest` by Newton's method on ‖w(λ)‖₁ = radius, as in Michelot (1986).

        The norm is convex and piecewise linear in λ. So each step either is the last or sets a
        coordinate to 0, and d steps suffice but for rounding.
        """
        tolerance = 8 * torch.finfo(v.dtype).eps * self.radius
        magnitudes = v.abs()
        for _ in range(v.shape[-1] + 3):
            excess = magnitudes.sum(-1, keepdim=True) - self.radius
            excess = excess.nan_to_num(0.0)  # a cell that has diverged must not hold up the others
            if float(excess.max()) <= tolerance:
                break
            shrink_rate = (magnitudes.sign() * step_sizes).sum(-1, keepdim=True)
            increase = excess.relu() / _nonzero(shrink_rate)
            magnitudes = magnitudes.addcmul(increase, step_sizes, value=-1).relu()
        return magnitudes.copysign(v)

    def _threshold_in_box(self, v: Tensor) -> Tensor:
        """The least λ ≥ 0 with Σ_i clamp(|v_i| − λ, 0, room_i) ≤ radius, [..., 1].

        This is the projection of Croce and Hein, Mind the Box (ICML 2021). The sum is piecewise
        linear in λ. As λ falls from the largest |v_i|, coordinate i starts to grow at the knot
        |v_i|, and is stopped at the knot |v_i| − room_i.
        """
        starts, room = torch.broadcast_tensors(v.abs(), self._room(v))
        stops = (starts - room).clamp(min=0)
        knots, order = torch.cat([starts, stops], -1).sort(descending=True)

        # For each segment between two knots: its length, and how many coordinates grow in it.
        lengths = -knots.diff()
        is_start = order < v.shape[-1]
        growing = torch.where(is_start, 1, -1).cumsum(-1)[..., :-1].to(v.dtype)
        gains = growing * lengths
        radius_left = (self.radius - (gains.cumsum(-1) - gains)).clamp(min=0)

        # λ descends each segment as far as the radius that is left allows.
        descents = (radius_left / growing.clamp(min=1)).minimum(lengths)
        costs_nothing = (growing <= 0) & (radius_left > 0)
        descents = torch.where(costs_nothing, lengths, descents)
        return (knots[..., :1] - descents.sum(-1, keepdim=True)).clamp(min=0)

    def steepest(self, gradient: Tensor) -> Tensor:
        """The whole radius goes to the largest |g_i|, and what a box cuts off to the next."""
        signs = gradient.sign()
        if self.box is None:
            is_largest = (gradient.abs() == MaxBall.size(gradient)).to(gradient.dtype)
            share = self.radius / _nonzero(is_largest.sum(-1, keepdim=True))
            return is_largest * share * signs

        room = self._clamp_to_box(self.radius * signs).abs()
        order = gradient.abs().argsort(-1, descending=True).expand_as(room)
        sorted_room = room.gather(-1, order)
        radius_left = (self.radius - sorted_room.cumsum(-1) + sorted_room).clamp(min=0)
        spent = radius_left.minimum(sorted_room)
        return torch.empty_like(room).scatter(-1, order, spent) * signs

    def step_direction(self, gradient: Tensor) -> Tensor:
        """g⁵, entry by entry, scaled to `step_length`.

        That lies between the gradient, which spreads the radius thin, and `steepest`, which moves
        one coordinate at a time.
        """
        scaled = _scaled_to_unit_maximum(gradient)
        sharpened = scaled * scaled.square().square()
        return sharpened / _nonzero(self.size(sharpened)) * self.step_length

    def step_direction_at(self, z: Tensor, gradient: Tensor) -> Tensor:
        """A coordinate that the box stops counts for no more than the steepest free one."""
        if self.box is None:
            return self.step_direction(gradient)
        lower, upper = self.box
        is_stopped = torch.where(gradient > 0, z >= upper, z <= lower)
        largest_free = MaxBall.size(gradient.masked_fill(is_stopped, 0))
        return self.step_direction(gradient.clamp(-largest_free, largest_free))


BALLS: dict[float, type[Ball]] = {
    ball.order: ball for ball in (MaxBall, EuclideanBall, TaxicabBall)
}


def _soft_threshold(v: Tensor, threshold: Tensor) -> Tensor:
    """sign(v)·max(0, |v| − threshold)."""
    return (v.abs() - threshold).clamp(min=0) * v.sign()


def _scaled_to_unit_maximum(v: Tensor) -> Tensor:
    return v / _nonzero(MaxBall.size(v))


def _nonzero(divisor: Tensor) -> Tensor:
    """A non-negative divisor with 0 raised to the least normal number, so that 0/0 gives 0."""
    return divisor.clamp(min=torch.finfo(divisor.dtype).tiny)
