"""Simplices of label distributions, and a linear lower bound of the surrogate regret on each.

The loss is order-preserving, so it treats the labels alike. We may therefore let the last label be
the predicted one, and sort the others: p_1 ≥ … ≥ p_(c−1). Where the prediction is wrong, its target
regret t(p) = p_1 − p_c is linear in p. Its least surrogate regret is

    r(p) = W(p) − C*(p),

where W is the least risk of scores that predict the last label. Both are minima of functions that
are linear in p, and so both are concave. Take a simplex with c vertices, and write I[f] for the
linear function that has the values of f, or lower ends of them, at the vertices.

- W ≥ I[W] by concavity. At a vertex, W(p) ≥ C*(p̄), where p̄ is p with the last label levelled up
  to the top (docs/proofs.md, "The distribution bound").
- The difference g = C* − I[C*] is concave and non-negative. The centre is p/c + (1 − 1/c)q for any
  p of the simplex and some other q of it, so g(centre) ≥ g(p)/c. Hence C* ≤ I[C*] + c·g(centre).

Together, r ≥ I[W − C*] − c·g(centre) on the whole simplex. The last term shrinks with the simplex.

A batch of simplices is an array [n, vertices, c], with as many vertices as classes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy import ndarray as Array
from torch import Tensor

from hbounds.core.distinct_rows import distinct_rows
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.numerical import best_scores, levelled
from hbounds.theory.minimal_risk import beaten_minimum, minimal_conditional_risk, rounding_of

_ROUNDING = 1e-13  # allowed for float64, relative to 1 plus the size of C*

# The search that tests a user's C* takes so many gradient steps, which was found by trial,
_SEARCH_STEPS = 150
# and holds at most so many values at once.
_SEARCH_VALUES = 2**16
# It must come this near, relative to 1 plus the size of C*. No splitting closes a wider gap.
_NEAR_ENOUGH = 1e-3


class Unprovable(Exception):
    """What is known of C* is not enough for a proof. The message says why."""


@dataclass(frozen=True)
class RegretBounds:
    """On each simplex, r is at least the interpolant of `r` less `interpolation_error`.

    Attributes:
        t: the target regret at each vertex, [n, vertices].
        r: the lower end of W less that of C*, at each vertex, [n, vertices].
        interpolation_error: c·g(centre), [n].
    """

    t: Array
    r: Array
    interpolation_error: Array


def initial_simplices(classes: int, least_t: float) -> Array:
    """Simplices that partition the sorted p whose target regret is at least `least_t`.

    With p_c = 0, the sorted p are a simplex whose vertices are uniform on the first 1, …, c − 1
    labels. Moving each vertex towards p_c = 1 until t = `least_t` gives a second simplex. Between
    the two lies a prism, which has the usual staircase triangulation.
    """
    support_sizes = np.arange(1, classes)[:, None]
    base = np.where(np.arange(classes) < support_sizes, 1 / support_sizes, 0.0)
    # At this share of a base vertex, t = share/size − (1 − share) = least_t.
    share = (1 + least_t) / (1 + 1 / support_sizes)
    top = share * base + (1 - share) * np.eye(classes)[-1]
    return np.array([np.concatenate([base[: i + 1], top[i:]]) for i in range(classes - 1)])


def halved(simplices: Array) -> Array:
    """Both halves of each simplex, cut at its longest edge: all first halves, then all second.

    Edges are measured in √p, since C* bends most near the faces.
    """
    count, vertices, _ = simplices.shape
    roots = np.sqrt(simplices)
    lengths = np.square(roots[:, :, None] - roots[:, None]).sum(axis=-1)  # [n, vertices, vertices]
    longest = lengths.reshape(count, -1).argmax(axis=-1)
    one_end, other_end = np.divmod(longest, vertices)

    rows = np.arange(count)
    midpoints = (simplices[rows, one_end] + simplices[rows, other_end]) / 2
    first_halves = simplices.copy()
    first_halves[rows, one_end] = midpoints
    second_halves = simplices.copy()
    second_halves[rows, other_end] = midpoints
    return np.concatenate([first_halves, second_halves])


def regret_bounds(loss: Loss, box: float, simplices: Array) -> RegretBounds:
    """The module's lower bound of r on each simplex, for scores in [−box, box]."""
    count, _, classes = simplices.shape
    vertices = torch.from_numpy(simplices.reshape(-1, classes))
    last_label = torch.full((len(vertices), 1), classes - 1)
    centres = torch.from_numpy(simplices.mean(axis=1))
    lo, hi = _minimal_risk(
        loss, box, torch.cat([vertices, levelled(vertices, last_label), centres])
    )

    at_vertices = lo[: len(vertices)].reshape(count, classes)
    at_levelled = lo[len(vertices) : -count].reshape(count, classes)
    at_centres = hi[-count:]
    above_interpolant = at_centres - at_vertices.mean(axis=-1)
    bounds = RegretBounds(
        t=simplices[..., 0] - simplices[..., -1],
        r=at_levelled - at_vertices,
        interpolation_error=classes * above_interpolant + _ROUNDING * (1 + np.abs(at_centres)),
    )
    if not (np.isfinite(bounds.r).all() and np.isfinite(bounds.interpolation_error).all()):
        raise Unprovable("the loss's C* is not finite at every p")
    return bounds


def _minimal_risk(loss: Loss, box: float, p: Tensor) -> tuple[Array, Array]:
    """Both ends of C*, [n]. A user's formula is trusted only as a lower end, and tested as that."""
    lower, upper = minimal_conditional_risk(loss, p, box)
    lo = lower.numpy()
    if loss.minimum_source != "supplied":
        return lo, upper.numpy()

    reached = _least_risk_found(loss, box, p)
    agrees = lo <= reached + rounding_of(loss)
    if not agrees.all():
        row = agrees.argmin()
        raise beaten_minimum("the minimal risk", p[row], lo[row], reached[row])
    gaps = reached - lo
    if gaps.max() > _NEAR_ENOUGH * (1 + np.abs(reached).max()):
        worst = p[gaps.argmax()].numpy().round(4).tolist()
        raise Unprovable(f"no scores were found that come near your minimal_risk at p = {worst}")
    return lo, reached


def _least_risk_found(loss: Loss, box: float, p: Tensor) -> Array:
    """An upper end of C* for each row, by gradient descent."""
    distinct, index_of_row, _ = distinct_rows(p.sort(descending=True).values)
    risks = []
    for batch in distinct.split(_SEARCH_VALUES // p.shape[1] ** 2):
        _, risk = best_scores(loss, batch, torch.full_like(batch[:, 0], box), steps=_SEARCH_STEPS)
        risks.append(risk)
    return torch.cat(risks)[index_of_row].numpy()
