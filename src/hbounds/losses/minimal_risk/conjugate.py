"""The dual function of a convex loss, which turns multipliers into a lower bound.

For multipliers a ≥ 0, one for each term, put ℓ°(a) = inf over all t of ℓ(t) + ⟨a, t⟩. That is
−ℓ*(−a), for the convex conjugate ℓ*. By its definition,

    ℓ(t) ≥ ℓ°(a) − ⟨a, t⟩   for every t and every a,

with equality where a = −∇ℓ(t). The right side is linear in t, so its minimum over a set of scores
is easy to find. It is a valid lower bound whichever way the multipliers were chosen.
"""

import math
from typing import cast

import torch
from torch import Tensor

from hbounds.losses.auxiliaries import ConvexAuxiliary
from hbounds.losses.terms import FamilyLoss


def dual_function(loss: FamilyLoss, multipliers: Tensor) -> Tensor:
    """ℓ°(a) of a solvable loss, [..., c] -> [...]. The label's own multiplier must be 0.

    For ℓ = Σ_j Φ(t_j) it is Σ_j Φ°(a_j). For Φ of the terms' soft minimum at the temperature T,
    which may be 0, it is Φ°(A) + T·A·entropy(a/A), where A = Σ_j a_j.
    """
    auxiliary = cast(ConvexAuxiliary, loss.auxiliary)
    if loss.softness is None:
        return _of_auxiliary(auxiliary, multipliers).sum(-1)
    total = multipliers.sum(-1)
    scaled_entropy = torch.special.entr(multipliers).sum(-1) - torch.special.entr(total)
    return _of_auxiliary(auxiliary, total) + loss.softness * scaled_entropy


def _of_auxiliary(auxiliary: ConvexAuxiliary, multipliers: Tensor) -> Tensor:
    """Φ°(a) = inf over t of Φ(t) + a·t, entry by entry. The best t has −Φ'(t) = a."""
    minimizer = auxiliary.margin_at_multiplier(multipliers)
    values = auxiliary(minimizer) + multipliers * minimizer
    # A multiplier above Φ's steepest slope sends t to −∞, and the value with it.
    values = values.masked_fill(minimizer == -math.inf, -math.inf)
    # Φ falls towards 0, so nothing is left where the multiplier lets t go to +∞.
    return values.masked_fill((multipliers == 0) | (minimizer == math.inf), 0.0)
