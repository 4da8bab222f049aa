"""A loss, bounded by an increasing function of a sum of convex functions of its terms.

chords.py needs every loss in this one form, with t_j the term of the rival j:

    loss ≤ outer(Σ φ(u_j) over the counted j),    u_j = (t_j − shift)/temperature,

where φ is convex and never rises, and `outer` never falls. There is a class for each kind of loss.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.losses.auxiliaries import Auxiliary, ConvexAuxiliary, Exponential
from hbounds.losses.terms import FamilyLoss, TermLoss


@dataclass(frozen=True)
class ConvexSum:
    """The form above for n rows. By default u = t, and the loss is the sum itself."""

    counted: Tensor  # 1 for the terms in the sum, and 0 for the others: [n, c]

    @property
    def temperature(self) -> float:
        return 1.0

    def arguments(self, terms: Tensor, rows: Tensor) -> Tensor:
        """u, for the terms [m, c] of some rows [m]."""
        return terms

    def phi(self, u: Tensor) -> Tensor:
        raise NotImplementedError

    def farthest_below_chord(self, low: Tensor, high: Tensor, descent: Tensor) -> Tensor:
        """About where φ lies farthest below its chord over [low, high], of slope −`descent`."""
        return (low + high) / 2

    def outer(self, total: Tensor, rows: Tensor) -> Tensor:
        """The bound on the loss of some rows [m], from their sums [m]."""
        return total


@dataclass(frozen=True)
class _SumOfConvexTerms(ConvexSum):
    """A sum or constrained loss with a convex auxiliary, which is φ."""

    auxiliary: Auxiliary

    def phi(self, u: Tensor) -> Tensor:
        return self.auxiliary(u)

    def farthest_below_chord(self, low: Tensor, high: Tensor, descent: Tensor) -> Tensor:
        if isinstance(self.auxiliary, ConvexAuxiliary) and self.auxiliary.solvable:
            return self.auxiliary.margin_at_multiplier(descent)
        return super().farthest_below_chord(low, high, descent)


@dataclass(frozen=True)
class _SumOfRamps(ConvexSum):
    """A sum of ρ-margin terms min(1, φ(t)), with φ(t) = (1 − t/ρ)₊.

    Such a term is at most φ(t), and also at most its value at the low end of its range. The terms
    that are not counted take that second bound.
    """

    rho: float
    uncounted_total: Tensor  # [n]

    @classmethod
    def of(
        cls, loss: FamilyLoss, rivals: Tensor, least_terms: Tensor, attacked_terms: Tensor
    ) -> "_SumOfRamps":
        """Each term gets the bound that is lower at the attack's point."""
        rho = loss.auxiliary.scale
        assert rho is not None
        greatest_values = loss.auxiliary(least_terms)
        uncounted = rivals * ((1 - attacked_terms / rho).relu() >= greatest_values)
        return cls(rivals - uncounted, rho, (uncounted * greatest_values).sum(-1))

    def phi(self, u: Tensor) -> Tensor:
        return (1 - u / self.rho).relu()

    def farthest_below_chord(self, low: Tensor, high: Tensor, descent: Tensor) -> Tensor:
        return torch.full_like(low, self.rho)

    def outer(self, total: Tensor, rows: Tensor) -> Tensor:
        return total + self.uncounted_total[rows]


@dataclass(frozen=True)
class _SoftMinimum(ConvexSum):
    """A function of −T·log Σ exp(−t_j/T), such as the logistic loss. So φ(u) = exp(−u)."""

    loss: TermLoss
    shift: Tensor  # a value near the least term, which keeps exp from overflowing: [n]

    @property
    def temperature(self) -> float:
        assert self.loss.softness
        return self.loss.softness

    def arguments(self, terms: Tensor, rows: Tensor) -> Tensor:
        return (terms - self.shift[rows, None]) / self.temperature

    def phi(self, u: Tensor) -> Tensor:
        return Exponential()(u)

    def farthest_below_chord(self, low: Tensor, high: Tensor, descent: Tensor) -> Tensor:
        return Exponential().margin_at_multiplier(descent)

    def outer(self, total: Tensor, rows: Tensor) -> Tensor:
        # A sum that underflowed is raised, which can only raise the bound.
        total = total.clamp(min=torch.finfo(total.dtype).tiny)
        return _loss_at_minimum(self.loss, self.shift[rows] - self.temperature * total.log())


@dataclass(frozen=True)
class HardMinimum(ConvexSum):
    """A function of the least term, such as a max loss. So φ(u) = −u.

    The form holds only where the least term is the one that is counted. The search must
    therefore count each rival alone, in a root of its own.
    """

    loss: TermLoss

    def phi(self, u: Tensor) -> Tensor:
        return -u

    def outer(self, total: Tensor, rows: Tensor) -> Tensor:
        return _loss_at_minimum(self.loss, -total)


def _loss_at_minimum(loss: TermLoss, minimum: Tensor) -> Tensor:
    """The loss whose terms have this hard or soft minimum, [m]: as if it had one rival there."""
    is_label = torch.tensor([True, False], device=minimum.device)
    return loss.of_terms(minimum[:, None].expand(-1, 2), is_label)


def convex_sum_of(
    loss: TermLoss, one_hot_labels: Tensor, least_terms: Tensor, attacked_terms: Tensor
) -> ConvexSum | None:
    """The loss in that form, or None if it has none.

    It takes a lower bound on each term, and the terms where an attack found the largest loss, both
    [n, c].
    """
    rivals = 1 - one_hot_labels
    if loss.softness == 0:
        return HardMinimum(rivals, loss)
    if loss.softness is not None:
        shift = attacked_terms.where(rivals > 0, torch.inf).amin(-1)
        return _SoftMinimum(rivals, loss, shift)
    if isinstance(loss, FamilyLoss) and loss.auxiliary.convex:
        return _SumOfConvexTerms(rivals, loss.auxiliary)
    if isinstance(loss, FamilyLoss) and loss.ramp:
        return _SumOfRamps.of(loss, rivals, least_terms, attacked_terms)
    return None
