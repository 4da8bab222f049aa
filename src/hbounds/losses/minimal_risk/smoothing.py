"""Twice differentiable stand-ins for the hinge and for a minimum, for Newton's method.

Both have a curvature that falls off as the cube of the distance from a corner. The more usual
softplus and log-sum-exp are flat to within rounding a few widths away. Newton's method then does
not see a corner until it has run past it, and needs about twice as many steps.
"""

from dataclasses import dataclass

from torch import Tensor

# e⁻⁸⁰ is lost in the rounding of any sum of shares, and far smaller numbers are slow to multiply.
_LEAST_LOG_SHARE = -80.0
# The search for τ in `rounded_minimum` converges quadratically, from a start that is near.
_ROOT_STEPS = 4


@dataclass(frozen=True)
class SmoothMinimum:
    """A smooth minimum of some terms [pairs, c], with its derivatives.

    Attributes:
        value: [pairs, 1].
        shares: Its gradient q, [pairs, c], which is non-negative and sums to 1.
        rates: h, [pairs, c]. Its Hessian is −(diag h − hhᵀ/Σh).
    """

    value: Tensor
    shares: Tensor
    rates: Tensor


def soft_minimum(terms: Tensor, is_rival: Tensor, temperature: float) -> SmoothMinimum:
    """−T·log Σ_j e^(−t_j/T) over the rivals, which is part of the definition of some losses.

    Both arrays are [pairs, c]. The label's own term must be far above the rest.
    """
    least = terms.amin(-1, keepdim=True)
    log_weights = ((least - terms) / temperature).clamp(min=_LEAST_LOG_SHARE)
    weights = log_weights.exp() * is_rival
    total = weights.sum(-1, keepdim=True)
    shares = weights / total
    return SmoothMinimum(least - temperature * total.log(), shares, rates=shares / temperature)


def rounded_minimum(terms: Tensor, is_rival: Tensor, width: float) -> SmoothMinimum:
    """The least ⟨q, t⟩ − 2·width·(Σ_j √q_j − 1) over shares q, for arrays as in `soft_minimum`.

    The best shares are q_j = (width / (t_j − τ))², for the τ below every term at which they sum
    to 1. Newton's method finds it from 1/‖√q‖ = 1, which is nearly linear in τ (as in Moré and
    Sorensen, 1983). The shares are then normalized, so they sum to 1 however close τ came.
    """
    least = terms.amin(-1, keepdim=True)
    distances = (terms - least) / width + 1  # (t_j − τ) / width, from τ = least − width
    for _ in range(_ROOT_STEPS):
        roots = is_rival / distances
        total = roots.square().sum(-1, keepdim=True)
        total_of_cubes = roots.pow(3).sum(-1, keepdim=True)
        distances = distances + (total.sqrt() - 1) * total / total_of_cubes
    roots = is_rival / distances
    roots = roots / roots.square().sum(-1, keepdim=True).sqrt()
    shares = roots.square()
    mean_excess = (shares * (terms - least)).sum(-1, keepdim=True)
    value = least + mean_excess - 2 * width * (roots.sum(-1, keepdim=True) - 1)
    return SmoothMinimum(value, shares, rates=2 * roots.pow(3) / width)
