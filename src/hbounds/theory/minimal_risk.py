"""The minimal conditional risk C*: the least that a hypothesis set can risk at one point.

    C*(p) = inf over scores h in [−box, box]^c of  Σ_y p_y ℓ(h, y).

Each loss says what it knows of C* in `Loss.minimum`: a closed form, a dual bound, or a user's
formula. Where that gives no upper end, the risk of the best scores that a search finds is one.
"""

import math
from typing import Any

import torch
from torch import Tensor

from hbounds.core.distinct_rows import distinct_rows_of
from hbounds.core.errors import InputError
from hbounds.core.interval import ROUNDING, Interval
from hbounds.core.score_range import ScoreRange
from hbounds.losses.base import Loss, largest_support
from hbounds.losses.minimal_risk.numerical import best_scores
from hbounds.losses.spec import LossLike, LossSpec
from hbounds.losses.user import try_out

_MOST_VALUES = 2**20  # in one of a solver's tensors, which keeps it to 8 MB
_SUM_TOLERANCE = 1e-4  # by which a user's probabilities, perhaps in float32, may miss a sum of 1
_SUM_ROUNDING = 1e-12  # by which float64 probabilities may miss it
_SUPPLIED_ROUNDING = 1e-6  # of a user's formula for C*, which may pass through float32
_TRIAL_DISTRIBUTIONS = 8  # on which such a formula is compared with a search


def minimal_conditional_risk(loss: LossLike, p: Any, box: Any = math.inf) -> tuple[Tensor, Tensor]:
    """Both ends of C* over scores in [−box, box], in float64: p [n, c] -> two [n].

    `box` is one number or one for each row. For a loss known only as a function the upper end is
    the best found, and the lower end is −∞, or 0 if it is declared non-negative.
    """
    loss = loss if isinstance(loss, Loss) else LossSpec.parse(loss).load()
    p = _as_probabilities(p)
    shape = p.shape[:-1]
    box = torch.as_tensor(box, dtype=p.dtype, device=p.device).expand(shape)
    if not (box >= 0).all():
        raise InputError("box: a half-width cannot be negative; use inf for a complete set")
    if p.numel() == 0:
        return p.new_empty(shape), p.new_empty(shape)
    minimum = _solve_distinct_rows(loss, p.reshape(-1, p.shape[-1]), box.reshape(-1))
    return minimum.lo.reshape(shape), minimum.hi.reshape(shape)


def weighted_minimum(loss: Loss, mass: Tensor, box: Any) -> Interval:
    """C* for label weights [n, c] that need not sum to 1. It is linear in their total."""
    total, p = normalized(mass)
    lo, hi = minimal_conditional_risk(loss, p, box)
    # Without any mass the risk is 0, even where an end is infinite.
    has_mass = total > 0
    return Interval(torch.where(has_mass, total * lo, 0.0), torch.where(has_mass, total * hi, 0.0))


def surrogate_minimum(loss: Loss, mass: Tensor, ranges: ScoreRange) -> Interval:
    """C* over a hypothesis set at each point, [n], of the loss or of its supremum over the ball.

    The supremum is at least the loss at the ball's point nearest the origin, so C* over that
    point's box, s_γ, is a lower end. An upper end is the risk of some member.
    """
    in_widest_box = weighted_minimum(loss, mass, ranges.over_ball.hi)
    if ranges.constant is None:  # the set declares no range, so no member is known
        return Interval(in_widest_box.lo, torch.full_like(in_widest_box.lo, math.inf))
    if not ranges.adversarial or math.isinf(ranges.constant):
        return in_widest_box
    # No adversary can move a constant member. Under max/rho a member whose scores vary over the
    # ball does as well, since the labels that it does not predict lose 1 in any case.
    is_max_rho = loss.margin_based and loss.ramp
    attained_box = ranges.over_ball.lo if is_max_rho else ranges.constant
    return Interval(in_widest_box.lo, weighted_minimum(loss, mass, attained_box).hi)


def normalized(mass: Tensor) -> tuple[Tensor, Tensor]:
    """Label weights [n, c] as their total [n] and a distribution [n, c], uniform if it is 0."""
    total = mass.sum(-1, keepdim=True)
    total = torch.where((total - 1).abs() > _SUM_ROUNDING, total, 1.0)
    p = torch.where(total == 0, 1 / mass.shape[-1], mass / total)
    return total[..., 0], p


def rows_at_once(loss: Loss, p: Tensor) -> int:
    """How many rows of p [n, c] to give a solver in one call, so that its memory is bounded."""
    classes = p.shape[1]
    # A solver holds c values for each label, but a search skips the labels that have no mass.
    labels = largest_support(p) if loss.minimum_source == "numerical" else classes
    return max(1, _MOST_VALUES // (classes * labels))


def rounding_of(loss: Loss) -> float:
    """By how much a risk may fall short of this loss's C* without revealing a bug."""
    return _SUPPLIED_ROUNDING if loss.minimum_source == "supplied" else ROUNDING


def load_after_trials(spec: LossSpec, classes: int) -> Loss:
    """The loss, once a user's code in it has passed every trial at this number of classes."""
    spec.require(classes)
    loss = spec.load()
    if spec.code:
        try_out(loss, spec.code, classes)
    if spec.minimal_risk:
        _try_supplied_minimum(spec, classes)
    return loss


def beaten_minimum(name: str, p: Any, supplied: float, reached: float) -> InputError:
    """The error for a user's C*, called `name`, that lies above the risk of some scores at `p`."""
    rounded = [round(float(probability), 4) for probability in p]
    return InputError(
        f"{name} gives {supplied:.6g} at p = {rounded}, but some scores reach {reached:.6g}; "
        "correct minimal_risk, or leave it out"
    )


def _as_probabilities(given: Any) -> Tensor:
    p = torch.as_tensor(given, dtype=torch.float64).detach()
    has_labels = p.ndim >= 1 and p.shape[-1] >= 2
    if not has_labels or not (p >= 0).all() or ((p.sum(-1) - 1).abs() > _SUM_TOLERANCE).any():
        raise InputError("p: each row must be 2 or more probabilities, non-negative, with sum 1")
    return p


def _solve_distinct_rows(loss: Loss, p: Tensor, box: Tensor) -> Interval:
    """C* for p [n, c] and box [n], with each distinct problem solved once.

    Where the order of the labels does not matter, all one-hot rows are the same problem.
    """

    def problems(rows: slice) -> Tensor:
        """Each row's probabilities followed by its box, [rows, c + 1]."""
        probabilities = p[rows] / p[rows].sum(-1, keepdim=True)
        if loss.order_preserving:
            probabilities = probabilities.sort(descending=True).values
        return torch.column_stack([probabilities, box[rows]])

    distinct, index_of_row, _ = distinct_rows_of(problems, len(p), p.shape[1])
    batches = distinct.split(rows_at_once(loss, distinct[:, :-1]))
    minima = [_solve(loss, batch[:, :-1].contiguous(), batch[:, -1]) for batch in batches]
    lo = torch.cat([minimum.lo for minimum in minima])
    hi = torch.cat([minimum.hi for minimum in minima])
    return Interval(lo, hi)[index_of_row]


def _solve(loss: Loss, p: Tensor, box: Tensor) -> Interval:
    lo, hi = loss.minimum(p, box)
    if hi.isinf().any():
        _, reached = best_scores(loss, p, box)
        hi = torch.minimum(hi, reached)
    return Interval(lo, hi).checked("C*", rounding_of(loss))


def _try_supplied_minimum(spec: LossSpec, classes: int) -> None:
    """Verdicts trust a user's C*, so refuse one that a search beats on a few random p."""
    loss = spec.build()
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(_TRIAL_DISTRIBUTIONS, classes, generator=generator)
    p = logits.double().softmax(-1)
    supplied, _ = minimal_conditional_risk(loss, p)
    _, reached = best_scores(loss, p, torch.full_like(supplied, math.inf))
    beaten = supplied > reached + _SUPPLIED_ROUNDING
    if beaten.any():
        row = int(beaten.nonzero()[0, 0])
        name = str(spec.minimal_risk)
        raise beaten_minimum(name, p[row], float(supplied[row]), float(reached[row]))
