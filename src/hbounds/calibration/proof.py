"""A proof, up to ε and float64 rounding, that a bound holds for every distribution.

Let the last label be predicted, with the others sorted. Both the least risk of that prediction and
C* are concave in p. On a simplex of distributions the first lies above its values' interpolant at
the vertices. The second lies above its own by at most c times what it does at the centre. So the
regret is above a linear function there, and a convex Ψ needs testing at the vertices alone.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from hbounds.calibration.curve import Curve
from hbounds.core.errors import InputError
from hbounds.core.tensors import distinct_rows
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.numerical import best_scores, levelled
from hbounds.theory.general import Function
from hbounds.theory.minimal_risk import minimal_conditional_risk, rounding_of

SIMPLICES = 400_000
MOST_CLASSES = 10
_ROUNDING, _UNREACHED = 1e-13, 1e-3


class _Unreached(Exception):
    """A supplied C* may be too low, and no splitting would make up for that."""


@dataclass(frozen=True)
class Proof:
    """t ≤ Γ(r) + `epsilon` was proved, if there is one. `reason` says why not with a smaller one.

    `stuck_at` is a p at which no splitting can help.
    """

    epsilon: float | None
    simplices: int = 0
    reason: str = ""
    stuck_at: tuple[float, ...] = ()


@dataclass(frozen=True)
class _Convex:
    """A convex, piecewise linear Ψ, such that r ≥ Ψ(t) gives the claim within `slack`."""

    t: Array
    r: Array
    slack: float

    @classmethod
    def under(cls, t: Array, r: Array, grid: Array, needed: Array) -> "_Convex":
        """The envelope of the points (t, r), for a claim that allows `grid` from `needed` on."""
        hull = [(0.0, 0.0)]
        for x, y in zip(t[t > 0].tolist(), r[t > 0].tolist(), strict=True):
            while len(hull) > 1:
                (x0, y0), (x1, y1) = hull[-2:]
                if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                    break
                hull.pop()
            hull.append((x, y))
        t, r = np.array(hull).T
        place = np.searchsorted(needed, np.interp(grid, t, r), "right") - 1
        allowed = np.where(place >= 0, grid[place], 0.0)
        return cls(t, r, max(0.0, float((grid[1:] - allowed[:-1]).max())))

    def epsilon(self, t: Array, r: Array) -> Array:
        """The least ε with r ≥ Ψ(t − ε) on each simplex, from its vertices' values [n, c]."""
        free = int((self.r == 0).sum()) - 1
        allowed = np.interp(r, self.r[free:], self.t[free:], left=-np.inf)
        return np.minimum((t - allowed).max(-1), t.max(-1) - self.t[free])


def obstacle(loss: Loss, classes: int) -> str:
    """Why no proof can be tried, or nothing."""
    if loss.minimum_source == "numerical":
        return (
            "a proof needs a certified C*, as a built-in loss or a convex auxiliary has, or your "
            "minimal_risk; this loss's is found by search"
        )
    if not loss.order_preserving:
        return "a proof needs a loss that is declared order_preserving"
    return f"a proof is tried at up to {MOST_CLASSES} classes" if classes > MOST_CLASSES else ""


def prove(
    loss: Loss, box: float, psi: Function, curve: Curve, epsilon: float, budget: int = SIMPLICES
) -> Proof:
    """That r ≥ `psi`(t − ε). The search's `curve` serves where `psi` is not convex."""
    classes = len(curve.points[0].p)
    if reason := obstacle(loss, classes):
        return Proof(None, reason=reason)
    grid = np.linspace(0, 1, 1 + math.ceil(100 / epsilon))
    needed = np.maximum.accumulate(np.nan_to_num(psi(grid), nan=1e40).clip(0, 1e40))
    found = np.array([x.target_regret for x in curve.points]), np.array(curve.envelope)
    candidates = (_Convex.under(t, r, grid, needed) for t, r in ((grid, needed), found))
    if not (convex := next((x for x in candidates if x.slack <= epsilon / 2), None)):
        return Proof(None, reason="Γ is not concave, and may fail on a mixture of two points")
    goal = epsilon - convex.slack
    start = min(goal, 0.5 / classes)  # below it, t ≤ ε
    simplices, count, reached = _first(classes, start), 0, start
    inherited = np.ones(len(simplices))
    while True:
        count += len(simplices)
        try:
            t, r, excess = _measured(loss, box, simplices)
        except _Unreached as error:
            return Proof(None, count, str(error))
        if not (np.isfinite(r).all() and np.isfinite(excess).all()):
            return Proof(None, count, "the loss's C* is not finite at every p")
        own = np.minimum(convex.epsilon(t, r - excess[:, None]), inherited)
        at_vertices = convex.epsilon(t.reshape(-1, 1), r.reshape(-1, 1))
        if at_vertices.max() > goal:
            worst = simplices.reshape(-1, classes)[at_vertices.argmax()]
            reason = f"at p = {worst.round(4).tolist()}, C* alone does not show it"
            reason += "" if loss.convex else "; for a loss that is not convex, it need not"
            reached = max(reached, float(own.max()))
            return Proof(reached + convex.slack, count, reason, tuple(worst.tolist()))
        order = np.argsort(-own, kind="stable")
        split = min(int((own > goal).sum()), (budget - count) // 2)
        reached = float(own[order[max(0, split) :]].max(initial=reached))
        if split <= 0:
            reason = f"the budget of {budget:,} simplices ended" if reached > goal else ""
            return Proof(reached + convex.slack if reason else epsilon, count, reason)
        simplices, inherited = _halved(simplices[order[:split]]), np.tile(own[order[:split]], 2)


def _first(classes: int, least: float) -> Array:
    """The p with a target regret of `least` or more: a prism, as simplices [n, vertices, c]."""
    sizes = np.arange(1, classes)[:, None]
    uniform = (np.arange(classes) < sizes) / sizes
    share = (1 + least) / (1 + 1 / sizes)
    cut = share * uniform + (1 - share) * np.eye(classes)[-1]
    return np.array([[*uniform[: i + 1], *cut[i:]] for i in range(classes - 1)])


def _measured(loss: Loss, box: float, simplices: Array) -> tuple[Array, Array, Array]:
    """At the vertices, t and r's linear part; and for each simplex what C* may add to that."""
    count, classes, _ = simplices.shape
    vertices = torch.from_numpy(simplices.reshape(-1, classes))
    last = torch.full((len(vertices), 1), classes - 1)
    rows = torch.cat([vertices, levelled(vertices, last), torch.from_numpy(simplices.mean(1))])
    lo, hi = (end.numpy() for end in minimal_conditional_risk(loss, rows, box))
    if loss.minimum_source == "supplied":
        hi = _reached(loss, box, rows, lo)
    least, predicting = lo[:-count].reshape(2, count, classes)
    excess = classes * (hi[-count:] - least.mean(-1)) + _ROUNDING * (1 + np.abs(hi[-count:]))
    return simplices[..., 0] - simplices[..., -1], predicting - least, excess


def _reached(loss: Loss, box: float, rows: Tensor, supplied: Array) -> Array:
    """The least risks that a search finds. They are upper ends of C*, and test a supplied one."""
    distinct, back, _ = distinct_rows(rows.sort(descending=True).values)
    parts = distinct.split(2**16 // rows.shape[1] ** 2)
    found = torch.cat([best_scores(loss, p, 0 * p[:, 0] + box, 150)[1] for p in parts])[
        back
    ].numpy()
    for row in np.flatnonzero(~(supplied <= found + rounding_of(loss)))[:1]:
        raise InputError(
            f"the minimal risk is given as {supplied[row]:.6g} at p = "
            f"{rows[row].numpy().round(4).tolist()}, but some scores reach {found[row]:.6g}; "
            "correct minimal_risk, or leave it out"
        )
    if (found - supplied).max() > _UNREACHED * (1 + np.abs(found).max()):
        worst = rows[(found - supplied).argmax()].numpy().round(4).tolist()
        raise _Unreached(f"no scores were found that come near your minimal_risk at p = {worst}")
    return found


def _halved(simplices: Array) -> Array:
    """At the longest edge, measured in √p, since C* bends most near the faces."""
    roots, rows = np.sqrt(simplices), np.arange(len(simplices))
    lengths = np.square(roots[:, :, None] - roots[:, None]).sum(-1)
    ends = np.unravel_index(lengths.reshape(len(rows), -1).argmax(-1), lengths.shape[1:])
    halves = np.stack([simplices, simplices])
    for half, end in zip(halves, ends, strict=True):
        half[rows, end] = (simplices[rows, ends[0]] + simplices[rows, ends[1]]) / 2
    return halves.reshape(-1, *simplices.shape[1:])
