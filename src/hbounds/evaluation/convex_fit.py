"""The best linear model for a convex loss, with a lower end for R* by duality.

A barrier method minimizes the smoothed risk. At any iterate, the smoothed loss's slopes define a
plane that lies below the true risk everywhere, and that plane's minimum over the set is known in
closed form. So the lower end is valid however well the method converged.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.lifting import Lifted
from hbounds.evaluation.set_bound import Tilts
from hbounds.evaluation.smooth_norms import SmoothNorm
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.losses.minima.curvature import Expansion, Pairs, expand
from hbounds.losses.minima.solvers import saturation
from hbounds.losses.terms import FamilyLoss
from hbounds.tensors import product, solve_positive

WIDTH = 3e-4  # the interval that is aimed for
MOST_PARAMETERS = 2000
_MOST_TERMS = 3 * 10**7
_QUICK = 10**9
_MOST_STEPS, _POLISHING_STEPS = 400, 3
_CAP = 30  # times the risk of h = 0


@dataclass(frozen=True)
class Certified:
    model: Stack
    lower: float
    upper: float
    tilts: Tilts


def can_certify(loss: Loss, on: Distribution) -> bool:
    """Without a bound on W the plane has no minimum; past a size, Newton's method is too slow."""
    (rows, features), classes = on.x.shape, on.outputs
    hypothesis: Any = on.hypothesis
    return (
        hypothesis.closed_form
        and hypothesis.stack_class() is LinearStack
        and math.isfinite(hypothesis.W)
        and loss.minorant() is not None
        and (not on.threat.gamma or (loss.margin_based and on.threat.clip is None))
        and classes * (features + 1) <= MOST_PARAMETERS
        and rows * classes * max(features, classes ** (2 if on.threat.gamma else 1)) <= _MOST_TERMS
        and int(on.mass.any(0).sum()) > loss.zero_sum
    )


def has_quick_gap(loss: Loss, like: Distribution, rows: int) -> bool:
    """Whether, on so many rows, a certificate costs about as little as training does."""
    return can_certify(loss, like) and rows * (like.outputs * like.x.shape[1]) ** 2 <= _QUICK


@torch.no_grad()
def minimizes(model: Stack, loss: Loss, on: Distribution) -> bool | None:
    """Whether its risk is within 2% and 0.01 of the least in the set; None if that stays open."""
    theta = torch.cat([model.parameters["weight"][0], model.parameters["bias"].T], 1)
    problem, known = _Problem(loss.minorant(), on), on.once(_certificates, loss)
    goal = 0.98 * problem.risk(theta) - 0.01
    if not any(lower >= goal or upper < goal for lower, upper in known):
        known.append(_solved(problem, theta, decide=goal)[:2])
    lowers, uppers = zip(*known, strict=True)
    return True if max(lowers) >= goal else False if min(uppers) < goal else None


def _certificates(on: Distribution, loss: Loss) -> list[tuple[float, float]]:
    """The ends of R* that other models' checks have found."""
    return []


@torch.no_grad()
def certified_fit(loss: Loss, on: Distribution, attained: float = 0.0) -> Certified:
    """It stops at the `WIDTH`, or once that is a small part of the way up to a risk `attained`."""
    problem = _Problem(loss.minorant(), on)
    start = on.x.new_zeros(on.outputs, on.x.shape[1] + 1)
    lower, upper, best, plane = _solved(problem, start, attained / problem.unit)
    parameters = {"weight": best[None, :, :-1], "bias": best[None, :, -1]}
    model = LinearStack(on.hypothesis, on.threat.norm, parameters, (loss.zero_sum,))
    ends = lower * problem.unit, upper * problem.unit
    return Certified(model.exactly_inside(), *ends, problem.tilts(*plane))


def _solved(
    problem: "_Problem", start: Tensor, attained: float = 0.0, decide: float = math.nan
) -> tuple[float, float, Tensor, tuple[Tensor, Tensor, float]]:
    """Both ends of R*, the best θ, and the lower end's plane.

    It also stops once the interval is on one side of the risk that it is to `decide`.
    """
    upper, best = min(((problem.risk(at), at) for at in (0 * start, start)), key=itemgetter(0))
    lower, width = 0.0, min(0.3, upper - decide)
    theta, bound, polished, stage = problem.inside(best, width), -math.inf, 0, 0
    plane = theta, 0 * problem.pairs.own, 0.0
    for _ in range(_MOST_STEPS):
        if lower >= decide or upper < decide:
            break
        before, (step, decrement, bound, pull, support) = bound, problem.newton(theta, width)
        if bound > lower:
            lower, plane = bound, (theta, pull, support)
        theta, moved = problem.searched(theta, step, decrement, width)
        if (risk := problem.risk(theta)) < upper:
            upper, best = risk, theta
        wanted = max(WIDTH, 0.15 * (attained - upper), upper - decide)
        if upper - lower <= wanted:
            break
        # The plane is tight only very near the minimizer, which is worth finding only at the end.
        # Any gradient that is left costs the plane W times as much, so a large W needs more steps.
        polished, stage = polished + (decrement < 1e-11 and problem.memory < 0.01), stage + 1
        stalled = polished > _POLISHING_STEPS and upper - bound > 0.8 * (upper - before)
        tight = stalled or (polished and upper - bound < 4 * width)
        if (decrement < width / 10 if width > 2 * wanted else tight) or not moved:
            if width < 1e-6:
                break
            easy = stage <= 2 and problem.easy
            width, polished, stage = width / (4 if easy else 2), 0, 0
            problem.memory = 0.0 if easy else 0.5
    return lower, upper, best, plane


class _Problem:
    """θ is [c, d + 1], with the biases last. Risks are in the `unit` of a point's mean mass."""

    def __init__(self, loss: FamilyLoss, on: Distribution) -> None:
        hypothesis: Any = on.hypothesis
        self.unit = round(float(on.mass.sum(-1).mean()), 12)
        self.loss, self.p, self.threat, self.W = loss, on.mass / self.unit, on.threat, hypothesis.W
        self.x = torch.cat([on.x, torch.ones_like(on.x[:, :1]) * (hypothesis.B > 0)], 1)
        self.pairs = Pairs(self.p / len(self.p))
        # Away from its corners a smoothed loss is nearly flat, and a step would go far too far.
        # So the last Hessian keeps a share, the `memory`, which grows when steps are cut short.
        self.memory, self.easy, self._hessian = 0.0, True, self.x.new_zeros(())
        self._duals: dict[str, Tensor] = {}
        self.primal = BALLS[on.threat.norm]
        self.dual = BALLS[self.primal.dual_order]
        self.radii = on.threat.gamma * (1 if on.threat.radii is None else on.threat.radii)
        self.swing = self.W * float(self.primal.size(on.x.abs() + self.radii).max())
        enough, self.cost, self.cap = self._bias_range()
        self.B = min(hypothesis.B, enough) or 1.0  # at B = 0 the biases' column is 0

    @cached_property
    def _lifted(self) -> Lifted:
        return Lifted(self.x, self.p.shape[1])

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

    def searched(
        self, theta: Tensor, step: Tensor, decrement: float, width: float
    ) -> tuple[Tensor, bool]:
        """Along the step, and whether that moved it."""
        start = self.barrier(theta, width)
        for halving in range(50):
            trial = theta + step / 2**halving
            if self.barrier(trial, width) <= start - decrement / 2**halving / 10 + 1e-14:
                grown = min(0.8, max(self.memory, 0.2) * 1.5**halving)
                fading = 0.5 if decrement > width / 100 else 0.15
                self.memory = grown if halving else self.memory * fading
                self.easy = not halving
                return trial, True
        return theta, False

    def newton(self, theta: Tensor, width: float) -> tuple[Tensor, float, float, Tensor, float]:
        """The step, its decrement, this iterate's lower end of R*, and its pulls and support."""
        of_weights, of_pairs = self._norms(width)
        local = expand(self.loss, self.pairs, self._terms(theta, of_pairs), width)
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
            norms["offsets"] = normal, _ = of_pairs.derivatives(offsets, self._duals.get("offsets"))
            pull = self.pairs.own.T @ local.pull
            floor = floor + (pull * ((normal * offsets).sum(-1) - of_pairs.value(offsets))).sum()
            self._add_adversary(local, pull, *norms["offsets"], gradient, hessian)

        weight = width / (2 * len(theta))
        room, bias_room = self._room(theta, of_weights)
        norms["weights"] = normal, bend = of_weights.derivatives(
            theta[:, :-1], self._duals.get("weights")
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
        self._hessian = hessian.lerp_(self._hessian, self.memory) if self.memory else hessian
        step = -_newton_step(hessian, total - common)
        moves = {"weights": step[:, :-1], "offsets": self._offsets(step)}
        for name, (normal, bend) in norms.items():
            self._duals[name] = normal + bend.diagonal(0, -2, -1) * moves[name]
        return step, -float((step * (total - common)).sum()), bound, local.pull, float(least)

    def tilts(self, theta: Tensor, pull: Tensor, support: float) -> Tilts:
        weight = self.pairs.weight
        pulls = self.pairs.spread((pull / weight).where(weight > 1e-200, 0.0))
        sizes = self.unit * support, self.unit * self.cost, self.unit * self.cap
        found = Tilts(self.loss, pulls, (self.unit * self.p).mul, *sizes)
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
        radii = self.radii * torch.ones_like(bend[0, 0, 0])
        bend = bend.mul((pull + pull.T)[..., None, None]).mul_(radii * radii[:, None])
        hessian[:, :-1, :, :-1] -= bend.transpose(1, 2)
        hessian.diagonal(0, 0, 2)[:-1, :-1] += bend.sum(1).permute(1, 2, 0)


def _newton_step(hessian: Tensor, gradient: Tensor) -> Tensor:
    """From a whole Hessian, or else from each label's block and with a sum of zero."""
    matrix = hessian if hessian.ndim == 3 else hessian.reshape(gradient.numel(), -1)
    for ridge in (1e-13, 1e-10, 1e-7, 1e-4, 1.0):
        matrix.diagonal(0, -2, -1).mul_(1 + ridge).add_(ridge * 1e-6)
        if hessian.ndim == 3:
            factors, failed = torch.linalg.cholesky_ex(matrix)
            inverses = None if failed.any() else torch.cholesky_inverse(factors)
            step = None if inverses is None else _with_zero_sum(inverses, gradient[..., None])
        else:
            step = solve_positive(matrix, gradient.reshape(-1, 1))
        if step is not None:
            return step.view_as(gradient)
    return torch.zeros_like(gradient)


def _with_zero_sum(inverses: Tensor, gradient: Tensor) -> Tensor | None:
    if (common := solve_positive(inverses.sum(0), (inverses @ gradient).sum(0))) is None:
        return None
    step = inverses @ (gradient - common)
    return step - step.mean(0)
