"""The interface of a loss ℓ(h, y), and the functions of scores that losses are built from.

With c classes and any leading axes, the shapes throughout are:

    scores          [..., c]   h, the score of each label
    labels          [...]      y, as indices
    one_hot_labels  [..., c]   e_y, of the scores' dtype
    p               [..., c]   the probability of each label

A rival is any label j ≠ y.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hbounds.core.declarations import Declaring, derived
from hbounds.core.interval import Interval

if TYPE_CHECKING:
    from torch import Tensor

# Added to the label's own term, so that it drops out of a minimum and has no gradient. It is
# finite, even in float32, because 0·∞ would be NaN.
MASKED_TERM = 1e30
# What a user can declare of a plain function.
DECLARABLE = ("convex", "non_negative", "order_preserving")
# With more classes than this, a conditional risk leaves out the labels that have no mass.
_FEW_CLASSES = 16
# The most scores that `for_each_label` holds for one row at a time.
_MOST_VALUES_IN_ROW = 2**20


def predict(scores: Tensor) -> Tensor:
    """The label of the top score, [..., c] -> [...]. Ties go to the highest index."""
    import torch

    if not isinstance(scores, torch.Tensor):
        scores = torch.as_tensor(scores)
    places_from_last = scores.flip(-1).max(-1).indices  # `max` takes the first of a tie
    return scores.shape[-1] - 1 - places_from_last


def centred(values: Tensor) -> Tensor:
    """The values less their mean, so that they sum to zero over the last axis."""
    return values - values.mean(-1, keepdim=True)


def is_label(scores: Tensor, labels: Tensor) -> Tensor:
    """The mask [..., c] that is true at each row's label."""
    import torch

    mask = torch.zeros_like(scores, dtype=torch.bool)
    return mask.scatter_(-1, labels.long()[..., None], True)


def differences(scores: Tensor, labels: Tensor) -> Tensor:
    """h_y − h_j for every j, [..., c]."""
    label_score = scores.gather(-1, labels.long()[..., None])
    return label_score - scores


def margin(scores: Tensor, labels: Tensor) -> Tensor:
    """h_y − max_{j≠y} h_j, [...]."""
    to_rivals = differences(scores, labels).masked_fill(is_label(scores, labels), math.inf)
    return to_rivals.amin(-1)


def mask_own_term(terms: Tensor, one_hot_labels: Tensor) -> Tensor:
    """The terms [..., c], with `MASKED_TERM` added at the label."""
    return terms.add(one_hot_labels, alpha=MASKED_TERM)


def rival_differences(scores: Tensor, one_hot_labels: Tensor) -> Tensor:
    """h_y − h_j for each rival j, and `MASKED_TERM` at y, [..., c]."""
    label_score = (scores * one_hot_labels).sum(-1, keepdim=True)
    return mask_own_term(label_score - scores, one_hot_labels)


def gradient_from_multipliers(multipliers: Tensor, one_hot_labels: Tensor) -> Tensor:
    """The gradient in h of −Σ_j a_j·(h_y − h_j) for the multipliers a: a − (Σ_j a_j)·e_y."""
    total = multipliers.sum(-1, keepdim=True)
    return multipliers.addcmul(one_hot_labels, total, value=-1)


def margin_ascent(scores: Tensor, one_hot_labels: Tensor) -> Tensor:
    """The direction that lowers the margin, [..., c]: Σ (e_j − e_y) over the top rivals j."""
    terms = rival_differences(scores, one_hot_labels)
    is_top_rival = terms == terms.amin(-1, keepdim=True)
    return gradient_from_multipliers(is_top_rival.to(terms.dtype), one_hot_labels)


def expectation(p: Tensor, values: Tensor) -> Tensor:
    """Σ_y p_y·values_y, [...]. A label of probability 0 adds nothing, even if its value is ∞."""
    return (p * values.where(p > 0, 0.0)).sum(-1)


def largest_support(p: Tensor) -> int:
    """The size of the largest support among the rows of p, and at least 1."""
    if not p.numel():
        return 1
    return max(1, int(p.count_nonzero(-1).max()))


class Loss(Declaring):
    """A surrogate loss ℓ(h, y). Only `__call__` is required: the rest has a slow, sound default.

    A subclass inherits none of the `declarations` unless it asks to; see `Declaring`.

    Attributes:
        zero_sum: it is defined on scores that sum to zero.
        convex: it is convex in the scores.
        order_preserving: it treats the labels alike, and h_k ≥ h_j gives ℓ(h, k) ≤ ℓ(h, j).
        non_negative: it is never below 0.
        termwise: it is a `TermLoss`, so certificates cover it.
        solvable: it is a `FamilyLoss` that Newton's method can minimize.
        margin_based: it is a non-increasing function of the margin alone.
        ramp: its auxiliary is the ρ-margin.
        polynomial: it grows no faster than a polynomial in the scores.
        hand_derived: its gradient, its attack and its C* need no autograd.
        scale: the size of the scores that it asks for, which scales the default learning rate.
    """

    declarations = (
        "convex",
        "order_preserving",
        "non_negative",
        "termwise",
        "solvable",
        "margin_based",
        "ramp",
        "polynomial",
        "hand_derived",
        "scale",
        "minimum",
        "slope",
        "ascent",
        "relaxed",
        "minorant",
        "on_one_hot",
    )

    zero_sum = False
    convex = False
    order_preserving = False
    non_negative = False
    termwise = False
    solvable = False
    margin_based = False
    ramp = False
    polynomial = False
    hand_derived = False
    scale: float | None = None

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        """ℓ(h, y) for each row, [...]. It must be differentiable by autograd."""
        raise NotImplementedError

    def on_one_hot(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """ℓ(h, y) for one-hot labels, [...]."""
        labels = one_hot_labels.argmax(-1).expand(scores.shape[:-1])
        return self(scores, labels)

    def values(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """`on_one_hot` as a column, [..., 1], which has as many axes as `slope`."""
        return self.on_one_hot(scores, one_hot_labels)[..., None]

    def for_each_label(self, scores: Tensor, labels: Tensor | None = None) -> Tensor:
        """ℓ(h, y) for every y, [..., c]; or for each of some `labels` [..., k], [..., k]."""
        import torch

        classes = scores.shape[-1]
        if labels is None:
            labels = torch.arange(classes, device=scores.device).expand(scores.shape)
        labels_at_once = max(1, _MOST_VALUES_IN_ROW // classes)
        losses = []
        for some_labels in labels.split(labels_at_once, -1):
            repeated_scores = scores[..., None, :].expand(*some_labels.shape, classes)
            losses.append(self(repeated_scores, some_labels))
        return torch.cat(losses, -1)

    def conditional_risk(self, scores: Tensor, p: Tensor) -> Tensor:
        """C(h, x) = Σ_y p_y·ℓ(h, y), [...]."""
        if p.shape[-1] <= _FEW_CLASSES or p.shape != scores.shape or p.requires_grad:
            return expectation(p, self.for_each_label(scores))
        # With hard labels this takes c values for a row, in place of c².
        p_of_support, support = p.topk(largest_support(p))
        return expectation(p_of_support, self.for_each_label(scores, support))

    def slope(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """The gradient of ℓ(h, y) in h, [..., c], outside any autograd graph.

        The default uses autograd. The built-in losses write it out, which saves three fifths of
        the time of a stack's training step.
        """
        import torch

        with torch.enable_grad():
            leaf = scores.detach().requires_grad_()
            total = self(leaf, one_hot_labels.argmax(-1)).sum()
            (gradient,) = torch.autograd.grad(total, leaf)
        return gradient

    def ascent(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """The direction in h that an attack follows, [..., c].

        It is the gradient. Where the loss is flat, it is the direction that lowers the margin.
        """
        gradient = self.slope(scores, one_hot_labels)
        has_gradient = gradient.abs().amax(-1, keepdim=True) > 0
        return gradient.where(has_gradient, margin_ascent(scores, one_hot_labels))

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        """What is known of C*(p) = inf Σ_y p_y·ℓ(h, y) over h in [−box, box]^c, [n].

        The default knows nothing, and leaves it to a numerical search.

        Args:
            p: [n, c]. For an order-preserving loss, each row is sorted with the likeliest first.
            box: [n], possibly infinite.
        """
        lower = 0.0 if self.non_negative else -math.inf
        return Interval(box.new_full(box.shape, lower), box.new_full(box.shape, math.inf))

    @property
    def minimum_source(self) -> str:
        """Where C* comes from: `certified`, `supplied` by the user, or a `numerical` search."""
        has_own_minimum = type(self).minimum is not Loss.minimum
        return "certified" if has_own_minimum else "numerical"

    def minorant(self) -> Any:
        """For a convex loss, a `solvable` one that is nowhere above it and hardly below; or None.

        A lower bound on the minorant's risk is then one on this loss's risk.
        """
        return None

    def relaxed(self) -> Loss:
        """The loss that training starts on, unless the config names a warm start."""
        return self


@dataclass(frozen=True)
class PlainLoss(Loss):
    """A loss known only as a function, such as a user's.

    Attributes:
        function: from scores [n, c] and labels [n] to losses [n].
        centred: whether the function is given scores that sum to zero.
        minimal_risk: from p and the box to the two ends of C*, where those are known.
        declares: those of `DECLARABLE` that are true of the function.
        actions: how many of the last scores belong to actions, such as abstaining, and not to
            labels. The function sees those scores, but is never asked about an action as a label.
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

    def __call__(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.centred:
            scores = centred(scores)
        # Contiguous copies suit however the function was written, even if it works in place.
        flat_scores = scores.reshape(-1, scores.shape[-1]).contiguous().clone()
        flat_labels = labels.reshape(-1).long().clone()
        if self.actions:  # an action has no mass, so the last label can stand in for it
            flat_labels = flat_labels.clamp(max=self._last_label(scores))
        return self.function(flat_scores, flat_labels).reshape(labels.shape)

    def minimum(self, p: Tensor, box: Tensor) -> Interval:
        if self.minimal_risk is None:
            return super().minimum(p, box)
        last = self._last_label(p)
        p_of_labels = p[:, : last + 1].clone()
        p_of_labels[:, last] = p[:, last:].sum(-1)
        lo, hi = self.minimal_risk(p_of_labels, box)
        return Interval(lo, hi)

    @property
    def minimum_source(self) -> str:
        return "supplied" if self.minimal_risk else "numerical"

    def _last_label(self, scores: Tensor) -> int:
        return scores.shape[-1] - self.actions - 1
