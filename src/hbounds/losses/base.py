"""What every loss offers. Scores are [..., c], labels [...], and `own` is one-hot, [..., c]."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hbounds.core.declarations import Declaring, derived
from hbounds.core.interval import Interval

if TYPE_CHECKING:
    from torch import Tensor

# Added to a label's own term, so that it drops out of a minimum and has no slope.
OUT_OF_PLAY = 1e30
# What a user can declare of a plain function.
DECLARABLE = ("convex", "non_negative", "order_preserving")
_FEW_LABELS, _MOST_TERMS = 16, 2**20


def predict(scores: Tensor) -> Tensor:
    """The label of the top score, [..., c] -> [...]. Ties go to the highest index."""
    import torch

    scores = scores if isinstance(scores, torch.Tensor) else torch.as_tensor(scores)
    return scores.shape[-1] - 1 - scores.flip(-1).max(-1).indices  # far quicker than argmax


def centred(values: Tensor) -> Tensor:
    return values - values.mean(-1, keepdim=True)


def is_label(scores: Tensor, labels: Tensor) -> Tensor:
    """A mask that is true at each row's label."""
    return scores.lt(0).zero_().scatter_(-1, labels.long()[..., None], True)


def differences(scores: Tensor, labels: Tensor) -> Tensor:
    """h_y − h_y' for every y', [..., c]."""
    return scores.gather(-1, labels.long()[..., None]) - scores


def margin(scores: Tensor, labels: Tensor) -> Tensor:
    """h_y − max over y' ≠ y of h_y'."""
    return differences(scores, labels).masked_fill(is_label(scores, labels), math.inf).amin(-1)


def rival_differences(scores: Tensor, own: Tensor) -> Tensor:
    """`differences` with the label's own out of play, in a new tensor and without autograd."""
    return ((scores * own).sum(-1, keepdim=True) - scores).add_(own, alpha=OUT_OF_PLAY)


def against_label_(multipliers: Tensor, own: Tensor) -> Tensor:
    """Turn the pull on each difference h_y − h_y' into the slope in the scores, in place."""
    return multipliers.addcmul_(own, multipliers.sum(-1, keepdim=True), value=-1)


def margin_ascent(scores: Tensor, own: Tensor) -> Tensor:
    """A positive multiple of the slope of −margin."""
    terms = rival_differences(scores, own)
    return against_label_(terms.eq_(terms.amin(-1, keepdim=True)), own)


def expectation(p: Tensor, values: Tensor) -> Tensor:
    """Σ_y p_y values_y, in which a label of probability 0 counts for nothing, even at ∞."""
    return (p * values.where(p > 0, 0.0)).sum(-1)


def widest(p: Tensor) -> int:
    """The most labels that have mass in one row, and at least 1."""
    return max(1, int(p.count_nonzero(-1).max())) if p.numel() else 1


class Loss(Declaring):
    """A surrogate loss. Only `__call__` is required: the rest has a slow and sound default."""

    declarations = (
        *("convex", "order_preserving", "non_negative", "termwise", "solvable", "margin_based"),
        *("ramp", "hand_derived", "scale", "minimum", "slope", "ascent", "relaxed", "minorant"),
        "on_one_hot",
    )

    zero_sum = False  # it is defined on scores that sum to zero
    convex = False  # in the scores
    order_preserving = False  # it treats the labels alike, and h_k ≥ h_j gives ℓ(h, k) ≤ ℓ(h, j)
    non_negative = False
    termwise = False  # it is a `TermLoss`, which certificates cover
    solvable = False  # it is a `FamilyLoss` that Newton's method can minimize
    margin_based = False  # it is a non-increasing function of the margin alone
    ramp = False  # its auxiliary is the ρ-margin
    hand_derived = False  # its slope, its attack and its C* need no autograd
    scale: float | None = None  # of the scores that it asks for, which sets the default rate

    @property
    def minimum_source(self) -> str:
        """`certified`, `supplied` by the user, or `numerical` where `minimum` knows nothing."""
        return "numerical" if type(self).minimum is Loss.minimum else "certified"

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        """What is known of C* over scores in ±`box` [n], for p [n, c]. A search does the rest.

        For an order-preserving loss, each row of p is sorted with the likeliest label first.
        """
        unknown = box.new_full(box.shape, math.inf)
        return Interval(box.new_zeros(box.shape) if self.non_negative else -unknown, unknown)

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def for_each_label(self, scores: Tensor, labels: Tensor | None = None) -> Tensor:
        """The loss that each label would get, or each of some `labels`: [..., c] -> [..., k]."""
        import torch

        c = scores.shape[-1]
        every = torch.arange(c, device=scores.device).expand(scores.shape)
        parts = (every if labels is None else labels).split(max(1, _MOST_TERMS // c), -1)
        return torch.cat([self(scores[..., None, :].expand(*k.shape, c), k) for k in parts], -1)

    def conditional_risk(self, scores: Tensor, p: Tensor) -> Tensor:
        """C(h, x) = Σ_y p_y ℓ(h, y), [..., c] twice -> [...]."""
        if p.shape[-1] <= _FEW_LABELS or p.shape != scores.shape or p.requires_grad:
            return expectation(p, self.for_each_label(scores))
        p, labels = p.topk(widest(p))
        return expectation(p, self.for_each_label(scores, labels))

    def values(self, scores: Tensor, own: Tensor) -> Tensor:
        """The loss for one-hot labels, [..., 1]."""
        return self.on_one_hot(scores, own)[..., None]

    def on_one_hot(self, scores: Tensor, own: Tensor) -> Tensor:
        return self(scores, own.argmax(-1).expand(scores.shape[:-1]))

    def slope(self, scores: Tensor, own: Tensor) -> Tensor:
        """The gradient in the scores, outside any autograd graph."""
        import torch

        with torch.enable_grad():
            scores = scores.detach().requires_grad_()
            return torch.autograd.grad(self(scores, own.argmax(-1)).sum(), scores)[0]

    def ascent(self, scores: Tensor, own: Tensor) -> Tensor:
        """The direction that an attack follows, which is not flat where the loss is."""
        slope = self.slope(scores, own)
        return slope.where(slope.abs().amax(-1, keepdim=True) > 0, margin_ascent(scores, own))

    def minorant(self) -> Any:
        """For a convex loss, a `solvable` one that is nowhere above it, and hardly below."""
        return None

    def relaxed(self) -> Loss:
        """The loss that training starts on, unless the config names a warm start."""
        return self


@dataclass(frozen=True)
class PlainLoss(Loss):
    """A loss known only as a function, such as a user's.

    `minimal_risk(p, box)` gives the two ends of C*, where that is known. `declares` names those of
    `DECLARABLE` that are true of the function. It sees the scores of the last `actions` too, but is
    not asked about their labels, which have no mass; the last true label stands in for them.
    """

    function: Callable[[Tensor, Tensor], Tensor]
    centred: bool = False
    minimal_risk: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] | None = None
    declares: tuple[str, ...] = ()
    actions: int = 0

    zero_sum = derived(lambda self: self.centred)
    convex = derived(lambda self: "convex" in self.declares)
    order_preserving = derived(
        lambda self: "order_preserving" in self.declares and not self.actions
    )
    non_negative = derived(lambda self: "non_negative" in self.declares)

    @property
    def minimum_source(self) -> str:
        return "supplied" if self.minimal_risk else "numerical"

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        last = p.shape[-1] - self.actions - 1
        p = p[:, : last + 1].select_scatter(p[:, last:].sum(-1), 1, last)
        return Interval(*(self.minimal_risk or super().minimum)(p, box))

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.centred:
            scores = centred(scores)
        # Contiguous copies suit however the function was written, even if it works in place.
        rows = scores.reshape(-1, scores.shape[-1]).contiguous().clone()
        asked = labels.reshape(-1).long()
        asked = asked.clamp(max=rows.shape[1] - self.actions - 1) if self.actions else asked.clone()
        return self.function(rows, asked).reshape(labels.shape)
