"""Prove that a bound holds for every distribution, up to ε and float64's rounding.

The claim is r ≥ Ψ(t − ε) at every point. It is proved by branch and bound over p:

1. Replace Ψ by a convex, piecewise linear function. What that loses is its `slack`, a part of ε.
   By Jensen's inequality, a convex bound at every point holds for every distribution too.
2. Cover the p with simplices. On each, t is linear and r lies above a linear function, as
   simplices.py shows. So r − Ψ(t − ε) lies above a concave function, whose least value is at a
   vertex. The vertices thus give the least ε that is proved on the simplex.
3. Halve the simplices whose ε is too large, until none is left or the budget is spent.

A proof rests on just these:

- The loss is order-preserving and has a certified C*, as the built-in losses do.
- Or it is a user's whole loss, with a supplied C* and a declaration that it is order-preserving.
  That C* is used only as a lower end, and a search tries to beat it at every vertex. The upper ends
  are risks that the search reached.
- A user's auxiliary is convex and non-increasing. That is tested on a grid, and then trusted.
- Γ has no dip narrower than 0.1% of r, and none past r = 10¹².
- float64 arithmetic is accurate to within a small allowance. There is no directed rounding.

For a loss that is not convex, C* alone may not show a true bound. The result then gives the p at
which the proof stopped.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.curve import Curve
from hbounds.calibration.simplices import Unprovable, halved, initial_simplices, regret_bounds
from hbounds.losses.base import Loss
from hbounds.theory.general import Function

# The default budget. It bounds the time and the memory of an attempt that cannot succeed.
SIMPLICES = 400_000
# The simplices that are needed grow exponentially with the classes.
MOST_CLASSES = 10
# Ψ is tabulated at so many steps of t within ε, so that tabulating loses about 1% of it.
_STEPS_PER_EPSILON = 100
_HUGE = 1e40  # stands for a Ψ of ∞ or NaN


@dataclass(frozen=True)
class Proof:
    """The outcome of an attempt.

    Attributes:
        epsilon: t ≤ Γ(r) + ε was proved with this ε, or with none if it is None.
        simplices: how many were examined.
        reason: why the ε that was asked for is not proved. It is empty if it is.
        stuck_at: a p at which no splitting can help, and which may hold a counterexample.
    """

    epsilon: float | None
    simplices: int = 0
    reason: str = ""
    stuck_at: tuple[float, ...] = ()


@dataclass(frozen=True)
class ConvexPsi:
    """A convex, piecewise linear Ψ through the origin, with its corners at `t` and `r`.

    Wherever r ≥ Ψ(t), the user's claim holds with ε = `slack`.
    """

    t: Array
    r: Array
    slack: float

    @classmethod
    def under(cls, t: Array, r: Array, grid: Array, needed: Array) -> "ConvexPsi":
        """The convex envelope of the points (t, r), with its slack against a tabulated claim.

        The claim allows the target regret grid[i] at a surrogate regret of needed[i] or more.
        """
        corners_t, corners_r = _lower_hull(t, r)
        on_grid = np.interp(grid, corners_t, corners_r)
        # The largest t that the claim allows at r = Ψ(grid[i]).
        last_allowed = np.searchsorted(needed, on_grid, side="right") - 1
        allowed = np.where(last_allowed >= 0, grid[last_allowed], 0.0)
        # Within a step, t is at most its right end, and r at least Ψ at its left end.
        slack = float((grid[1:] - allowed[:-1]).max())
        return cls(corners_t, corners_r, max(0.0, slack))

    def least_epsilon(self, t: Array, r: Array) -> Array:
        """The least ε with r ≥ Ψ(t − ε) on each simplex, from t and r [n, vertices]."""
        # Ψ is 0 up to this corner, and can be inverted from there on.
        last_zero = np.count_nonzero(self.r == 0) - 1
        allowed = np.interp(r, self.r[last_zero:], self.t[last_zero:], left=-np.inf)
        from_vertices = (t - allowed).max(axis=-1)
        # A regret is never negative, even where its linear lower bound is.
        from_zero_regret = t.max(axis=-1) - self.t[last_zero]
        return np.minimum(from_vertices, from_zero_regret)


def prove(
    loss: Loss, box: float, psi: Function, curve: Curve, epsilon: float, budget: int = SIMPLICES
) -> Proof:
    """Try to prove r ≥ `psi`(t − ε) for scores in [−box, box], with at most `budget` simplices.

    `curve` is the loss's calibration curve, for the number of classes that is meant.
    """
    classes = len(curve.points[0].p)
    reason = _obstacle(loss, classes)
    if reason:
        return Proof(None, reason=reason)
    convex = _convex_psi(psi, curve, epsilon)
    if convex is None:
        return Proof(None, reason="Γ is not concave, and may fail on a mixture of two points")
    return _branch_and_bound(loss, box, classes, convex, epsilon, budget)


def _obstacle(loss: Loss, classes: int) -> str:
    """Why no proof can be tried, or the empty string."""
    if loss.minimum_source == "numerical":
        return (
            "a proof needs a certified C*, as a built-in loss or a convex auxiliary has, or your "
            "minimal_risk; this loss's is found by search"
        )
    if not loss.order_preserving:
        return "a proof needs a loss that is declared order_preserving"
    if classes > MOST_CLASSES:
        return f"a proof is tried at up to {MOST_CLASSES} classes"
    return ""


def _convex_psi(psi: Function, curve: Curve, epsilon: float) -> ConvexPsi | None:
    """A convex Ψ that implies the claim and leaves half of ε for the simplices, or None.

    The claim's own convex envelope is tried first. If the claim is far from convex, the envelope of
    the loss's curve may still lie above it.
    """
    grid = np.linspace(0, 1, 1 + math.ceil(_STEPS_PER_EPSILON / epsilon))
    finite = np.nan_to_num(psi(grid), nan=_HUGE).clip(0, _HUGE)
    needed = np.maximum.accumulate(finite)

    curve_t = np.array([point.target_regret for point in curve.points])
    for t, r in [(grid, needed), (curve_t, np.array(curve.envelope))]:
        convex = ConvexPsi.under(t, r, grid, needed)
        if convex.slack <= epsilon / 2:
            return convex
    return None


def _branch_and_bound(
    loss: Loss, box: float, classes: int, psi: ConvexPsi, epsilon: float, budget: int
) -> Proof:
    """Steps 2 and 3. Each round examines one generation of simplices as a batch."""
    goal = epsilon - psi.slack
    # Where t ≤ goal there is nothing to prove. The second limit keeps the prism from being flat.
    least_t = min(goal, 0.5 / classes)
    simplices = initial_simplices(classes, least_t)
    inherited = np.ones(len(simplices))  # what was proved of each one's parent; at first t ≤ 1
    reached = least_t  # the largest ε of the regions that will not be split again
    examined = 0

    while True:
        examined += len(simplices)
        try:
            bounds = regret_bounds(loss, box, simplices)
        except Unprovable as error:
            return Proof(None, examined, str(error))
        lower_r = bounds.r - bounds.interpolation_error[:, None]
        epsilons = np.minimum(psi.least_epsilon(bounds.t, lower_r), inherited)

        # Splitting removes the interpolation error, but cannot mend a failure at a vertex.
        at_vertices = psi.least_epsilon(bounds.t.reshape(-1, 1), bounds.r.reshape(-1, 1))
        if at_vertices.max() > goal:
            p = simplices.reshape(-1, classes)[at_vertices.argmax()]
            reached = max(reached, float(epsilons.max()))
            return Proof(reached + psi.slack, examined, _why_stuck(loss, p), tuple(p.tolist()))

        failing = int(np.count_nonzero(epsilons > goal))
        affordable = max(0, (budget - examined) // 2)
        worst_first = np.argsort(-epsilons, kind="stable")
        to_split, to_leave = np.split(worst_first, [min(failing, affordable)])
        reached = float(epsilons[to_leave].max(initial=reached))
        if len(to_split) == 0:
            break
        simplices = halved(simplices[to_split])
        inherited = np.tile(epsilons[to_split], 2)

    if reached > goal:
        return Proof(reached + psi.slack, examined, f"the budget of {budget:,} simplices ended")
    return Proof(epsilon, examined)


def _why_stuck(loss: Loss, p: Array) -> str:
    reason = f"at p = {p.round(4).tolist()}, C* alone does not show it"
    if not loss.convex:
        reason += "; for a loss that is not convex, it need not"
    return reason


def _lower_hull(t: Array, r: Array) -> tuple[Array, Array]:
    """The corners of the lower convex hull of the origin and the points, which rise in t.

    It is Andrew's monotone chain: a corner is dropped unless the slope rises at it.
    """
    hull = [(0.0, 0.0)]
    for new_t, new_r in zip(t[t > 0].tolist(), r[t > 0].tolist(), strict=True):
        while len(hull) > 1:
            earlier_t, earlier_r = hull[-2]
            last_t, last_r = hull[-1]
            to_last = (last_r - earlier_r) * (new_t - earlier_t)
            to_new = (new_r - earlier_r) * (last_t - earlier_t)
            if to_last < to_new:  # the two slopes from the earlier corner, cross-multiplied
                break
            hull.pop()
        hull.append((new_t, new_r))
    corners = np.array(hull)
    return corners[:, 0], corners[:, 1]
