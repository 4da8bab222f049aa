"""A dual certificate: multipliers that prove a lower end of R*, the least risk in the set.

**The primal problem.** There are n points with c labels. The label y has the mass m_iy at the
point x_i. R* is the least value, over the members h of the set, of

    R(h) = (1/n) Σ_i Σ_y m_iy · sup over z in the ball around x_i of ℓ(t_y(h(z))).

The loss ℓ is a convex function of its terms t_yj = h_y − h_j, one for each rival label j ≠ y. For a
constrained loss they are t_yj = −h_j.

**The multipliers.** A certificate spreads each mass m_iy over some **sites** within the point's
ball; a supremum is at least any mean. Each site and label has multipliers a ≥ 0, one for each term.
With the dual function ℓ°(a) = inf over t of ℓ(t) + ⟨a, t⟩, we have ℓ(t) ≥ ℓ°(a) − ⟨a, t⟩ for all t.

**Weak duality.** Write Σ for the mean over the points, and the sum over their labels and sites,
weighted by mass. If a number σ, the `support`, has Σ ⟨a, t(h)⟩ ≤ σ for every member h, then

    R(h) ≥ Σ ℓ°(a) − Σ ⟨a, t(h)⟩ ≥ Σ ℓ°(a) − σ   for every member, and so for R*.

This holds for any a ≥ 0. A solver only serves to find multipliers that make it tight, namely the
loss's negative gradient at the best member. Three files make certificates, each with its own σ:

    linear_problem.py   The sites are the points, and σ is the support function of the linear set.
                        For a max loss under attack, each term is taken at its worst in the ball.
    mixed_attacks.py    The sites are attacks on the points, and σ is as above.
    meeting_points.py   The sites are shared among points. The multipliers of the labels that meet
                        at a site cancel, so σ is nearly 0 for any set.

`set_bound.py` uses the same inequality point by point, to bound the target risk.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from hbounds.losses.terms import FamilyLoss


@dataclass(frozen=True)
class DualCertificate:
    """It proves R* ≥ to_pairs(ℓ°(multipliers)).sum() / n − support − cost.

    σ is finite only over bounded scores. Where the set's are not, the certificate speaks of a
    bounded part of the set, and `cost` or `cap` accounts for the rest.

    Attributes:
        loss: ℓ, a solvable loss that is nowhere above the loss in question.
        multipliers: a, [sites, c, c]. The entry (s, y, j) is on the term of label y against j at
            the site s, for a unit of mass. It is 0 for j = y.
        to_pairs: Takes a value for each site and label, [sites, c], and gives for each point and
            label their sum, weighted by the mass that it sends to each site, [n, c].
        support: σ, an upper bound on Σ ⟨a, t(h)⟩ over the bounded part of the set.
        cost: Each member has a stand-in within that part whose risk is at most this much higher.
            The stand-in serves only to bound the member's losses at the sites from below. Where
            `scores` is given it also makes the same decisions, which `shared_scores.py` needs.
        cap: Nothing is claimed of a member whose risk is above this, which is far above R*.
        scores: Those at which the multipliers were taken, [n, c], if the sites are the points
            themselves and there is no adversary.
        box: With `scores`, the half-width of the range of that part's centred scores.
    """

    loss: FamilyLoss
    multipliers: Tensor
    to_pairs: Callable[[Tensor], Tensor]
    support: float
    cost: float
    cap: float = math.inf
    scores: Tensor | None = None
    box: float = math.inf
