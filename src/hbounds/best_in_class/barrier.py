"""A linear set's smoothed risk with a barrier, its Newton steps, and the planes below it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.best_in_class.hessian import Lifted
from hbounds.best_in_class.set_bound import DualCertificate
from hbounds.best_in_class.smooth_norms import SmoothNorm
from hbounds.core.tensors import product, solve_positive
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.norms import BALLS
from hbounds.losses.minimal_risk.curvature import Expansion, Pairs, expand
from hbounds.losses.minimal_risk.solvers import saturation
from hbounds.losses.terms import FamilyLoss

_CAP = 30  # times the risk of h = 0


class Plane(NamedTuple):
    """From these multipliers at θ: a `lower` end of R*, after the set's `support` is paid for."""

    lower: float
    theta: Tensor
    pull: Tensor
    support: float


@dataclass
class Memory:
    """What one Newton step leaves to the next. The `caution` grows when steps are cut short."""

    caution: float = 0.0
    duals: dict[str, Tensor] = field(default_factory=dict)


class Problem:
    """θ is [c, d + 1], with the biases last. Risks are in the `unit` of a point's mean mass.

    Unless they are `kept`, it leaves out the features that are always 0: no plane slopes there.
    """

    def __init__(self, loss: FamilyLoss, on: Distribution, kept: bool = False) -> None:
        hypothesis: Any = on.hypothesis
        self.unit = round(float(on.mass.sum(-1).mean()), 12)
        self.loss, self.p, self.threat, self.W = loss, on.mass / self.unit, on.threat, hypothesis.W
        self.used = on.x.any(0) | (kept or not on.x.any())
        self.x = torch.cat(
            [on.x[:, self.used], torch.ones_like(on.x[:, :1]) * (hypothesis.B > 0)], 1
        )
        self.pairs = Pairs(self.p / len(self.p))
        self.primal = BALLS[on.threat.norm]
        self.dual = BALLS[self.primal.dual_order]
        radii = torch.ones_like(on.x[0]) if on.threat.radii is None else on.threat.radii
        self.radii = on.threat.gamma * radii[self.used]
        self.swing = self.W * float(self.primal.size(on.x.abs() + on.threat.gamma * radii).max())
        enough, self.cost, self.cap = self._bias_range()
        self.B = min(hypothesis.B, enough) or 1.0  # at B = 0 the biases' column is 0
        self._lifted = Lifted(self.x, self.p.shape[1], torch.float32)

    def _bias_range(self) -> tuple[float, float, float]:
        """A bound on the biases, the most that it costs a member, and up to which risk."""
        classes, auxiliary = self.p.shape[1], self.loss.auxiliary
        if not self.loss.zero_sum:
            gap, cost = saturation(self.loss, classes)
            return (classes - 1) * (gap + 2 * self.swing) / 2, cost, math.inf
        # One bias above this takes the risk past the cap, and the zero sum holds up the rest.
        rivals, height = 1 - float(self.p.mean(0).max()), self.p.new_ones(())
        cap = _CAP * classes * float(auxiliary(0 * height))
        while rivals * auxiliary(-height) < cap and height < 1e100:
            height *= 2
        return (classes - 1) * (float(height) + self.swing), 0.0, cap

    def _offsets(self, theta: Tensor) -> Tensor:
        return (theta[:, None, :-1] - theta[None, :, :-1]) * self.radii

    def _terms(self, theta: Tensor, norm: SmoothNorm | None) -> Tensor:
        terms = self.pairs.terms(self.loss, (theta @ self.x.T).T)
        if not self.threat.gamma:
            return terms
        offsets = self._offsets(theta)
        sizes = norm.value(offsets) if norm else self.dual.size(offsets)[..., 0]
        return terms - (sizes @ self.pairs.own.T).T

    def _norms(self, width: float) -> tuple[SmoothNorm, SmoothNorm]:
        """For the bound on the weights, and for the adversary's share of each margin."""
        order = self.dual.order
        return SmoothNorm(order, min(0.5 * self.W, 10 * self.W * width)), SmoothNorm(order, width)

    def risk(self, theta: Tensor) -> float:
        return float(self.pairs.risks(self.loss, self._terms(theta, None)).sum())

    def _room(self, theta: Tensor, norm: SmoothNorm) -> tuple[Tensor, Tensor]:
        return self.W - norm.value(theta[:, :-1]), self.B**2 - theta[:, -1] ** 2

    def inside(self, theta: Tensor, width: float) -> Tensor:
        """Shrunk until it is about as far from the edge as the barrier would keep it."""
        for _ in range(200):
            room, bias_room = self._room(theta, self._norms(width)[0])
            if room.min() >= min(0.2, width) * self.W and bias_room.min() > 0:
                return theta
            theta = 0.97 * theta
        return 0 * theta

    def barrier(self, theta: Tensor, width: float) -> float:
        of_weights, of_pairs = self._norms(width)
        room = torch.cat(self._room(theta, of_weights))
        if (room <= 0).any():
            return math.inf
        risk = self.pairs.risks(self.loss.smoothed(width), self._terms(theta, of_pairs)).sum()
        return float(risk - width / len(room) * room.log().sum())

    def halvings(self, theta: Tensor, step: Tensor, decrement: float, width: float) -> int | None:
        """How often the step must be halved to gain enough, if it ever does."""
        start = self.barrier(theta, width)
        for count in range(50):
            value = self.barrier(theta + step / 2**count, width)
            if value <= start - decrement / 2**count / 10 + 1e-14:
                return count
        return None

    def newton(self, theta: Tensor, width: float, memory: Memory) -> tuple[Tensor, float, Plane]:
        """The step, its decrement, and this iterate's plane."""
        of_weights, of_pairs = self._norms(width)
        local = expand(self.loss, self.pairs, self._terms(theta, of_pairs), width, memory.caution)
        gradient, floor = local.gradient().T @ self.x, local.floor.sum()
        if self.loss.zero_sum:  # each label's block is by itself
            bends = self.pairs.summed(local.diagonal).T
            hessian = own = torch.stack([product(self.x.T * bend, self.x) for bend in bends])
        else:
            hessian = self._lifted(local.hessian())
            own = hessian.diagonal(0, 0, 2).permute(2, 0, 1)
        norms = {}
        if self.threat.gamma:
            offsets = self._offsets(theta)
            norms["offsets"] = normal, _ = of_pairs.derivatives(
                offsets, memory.duals.get("offsets")
            )
            pull = self.pairs.own.T @ local.pull
            floor = floor + (pull * ((normal * offsets).sum(-1) - of_pairs.value(offsets))).sum()
            self._add_adversary(local, pull, *norms["offsets"], gradient, hessian)

        weight = width / (2 * len(theta))
        room, bias_room = self._room(theta, of_weights)
        norms["weights"] = normal, bend = of_weights.derivatives(
            theta[:, :-1], memory.duals.get("weights")
        )
        normal, bias = normal / room[:, None], theta[:, -1]
        total = gradient + weight * torch.cat([normal, (2 * bias / bias_room)[:, None]], 1)
        bend = bend / room[:, None, None] + normal[..., None] * normal[:, None]
        own[:, :-1, :-1] += weight * bend
        own[:, -1, -1] += weight * 2 * (self.B**2 + bias**2) / bias_room**2

        # On zero-sum models a vector common to all labels changes nothing: it is the multiplier.
        common = total.mean(0) if self.loss.zero_sum else 0
        tilt = gradient - common
        least = self.W * self.primal.size(tilt[:, :-1]).sum() + self.B * tilt[:, -1].abs().sum()
        bound = float(floor - (gradient * theta).sum() - least) - self.cost
        solve = _with_zero_sum if self.loss.zero_sum else _whole
        matrix = hessian if self.loss.zero_sum else hessian.view(theta.numel(), -1)
        step, ridged = _newton_step(solve, matrix, common - total)
        if ridged and self._lifted.x.dtype != torch.float64:  # rounding hides the flat directions
            self._lifted = Lifted(self.x, len(theta), torch.float64)
        moves = {"weights": step[:, :-1], "offsets": self._offsets(step)}
        for name, (normal, bend) in norms.items():
            memory.duals[name] = normal + bend.diagonal(0, -2, -1) * moves[name]
        plane = Plane(bound, theta, local.pull, float(least))
        return step, -float((step * (total - common)).sum()), plane

    def dual_certificate(self, plane: Plane) -> DualCertificate:
        (_, theta, pull, support), weight = plane, self.pairs.weight
        multipliers = self.pairs.spread((pull / weight).where(weight > 1e-200, 0.0))
        sizes = self.unit * support, self.unit * self.cost, self.unit * self.cap
        found = DualCertificate(self.loss, multipliers, (self.unit * self.p).mul, *sizes)
        box = 2 * (self.swing + self.B)
        return found if self.threat.gamma else replace(found, scores=self.x @ theta.T, box=box)

    def _add_adversary(
        self,
        local: Expansion,
        pull: Tensor,
        normal: Tensor,
        bend: Tensor,
        gradient: Tensor,
        hessian: Tensor,
    ) -> None:
        """Add the derivatives through the offsets γ‖w_y − w_j‖, given those of the norm."""
        assert local.outer is not None and local.shares is not None
        pairs, classes = self.pairs, len(normal)
        eye = torch.eye(classes, dtype=normal.dtype, device=normal.device)
        signs = eye[:, None] - eye  # [y, j, k]: how the term of y against j moves with label k
        normal = pad(normal * self.radii, (0, 1))
        jacobian = (signs[..., None] * normal[:, :, None]).reshape(classes**2, -1)
        gradient += (pull.flatten() @ jacobian).view_as(gradient)

        # Each pair's Hessian in its terms, [pairs, j, j'], summed with x and with 1 by label.
        among = (local.outer * local.shares)[:, :, None] * local.shares[:, None]
        among.diagonal(0, 1, 2).add_(local.diagonal)
        x = pad(self.x, (0, 1), value=1.0)
        rows = ((pairs.label == y).nonzero()[:, 0] for y in range(classes))
        sums = torch.stack([x[pairs.point[own]].T @ among[own].flatten(1) for own in rows])
        sums = sums.unflatten(2, (classes, classes))
        mixed = torch.einsum("yaji,yik->kayj", sums[:, :-1], signs).reshape(-1, classes**2)
        half = product(jacobian.T, torch.block_diag(*sums[:, -1]) / 2) - mixed
        half = product(half, jacobian).view_as(hessian)
        hessian.add_(half).add_(half.permute(2, 3, 0, 1))
        bend = bend.mul((pull + pull.T)[..., None, None]).mul_(self.radii * self.radii[:, None])
        hessian[:, :-1, :, :-1] -= bend.transpose(1, 2)
        hessian.diagonal(0, 0, 2)[:-1, :-1] += bend.sum(1).permute(1, 2, 0)


def _newton_step(solve: Callable, hessian: Tensor, descent: Tensor) -> tuple[Tensor, bool]:
    """And whether the Hessian needed more than the least ridge."""
    for tries, ridge in enumerate((1e-13, 1e-10, 1e-7, 1e-4, 1.0)):
        hessian.diagonal(0, -2, -1).mul_(1 + ridge).add_(ridge * 1e-6)
        if (step := solve(hessian, descent)) is not None:
            return step.view_as(descent), tries > 0
    return torch.zeros_like(descent), True


def _whole(hessian: Tensor, descent: Tensor) -> Tensor | None:
    return solve_positive(hessian, descent.reshape(-1, 1))


def _with_zero_sum(blocks: Tensor, descent: Tensor) -> Tensor | None:
    """From each label's own block of the Hessian."""
    # Where one label is all but flat, its inverse would round the others' away.
    diagonal = blocks.diagonal(0, 1, 2)
    diagonal += 1e-11 * diagonal.mean(0)
    factors, failed = torch.linalg.cholesky_ex(blocks)
    if failed.any():
        return None
    inverses, descent = torch.cholesky_inverse(factors), descent[..., None]
    if (common := solve_positive(inverses.sum(0), (inverses @ descent).sum(0))) is None:
        return None
    step = inverses @ (descent - common)
    return step - step.mean(0)
