"""A user's loss or auxiliary, and the trials that it passes before anything relies on it.

A trial evaluates the function on a grid or on random scores. It can refute a claim, not prove it.
"""

from __future__ import annotations

import inspect
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hbounds.core.errors import InputError
from hbounds.core.usercode.source import Code
from hbounds.losses.base import DECLARABLE, Loss

if TYPE_CHECKING:
    from torch import Tensor

# An auxiliary must be a number for |t| up to this. Further out, its formula may overflow to NaN.
_ORDINARY_MARGIN = 20
# Convexity is tried on a grid over each of these ranges, between points this many steps apart.
_CONVEXITY_HALF_WIDTHS = (2, 20, 200, 2e4, 1e5)
_CONVEXITY_STRIDES = (1, 100, 10_000)
# What rounding may add to an auxiliary in float64; and to a loss, which may use float32 inside.
_AUXILIARY_ROUNDING = 1e-12
_LOSS_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A user's function with its keyword `parameters`, and with its results checked.

    It is imported on its first call, so that planning can hold it without PyTorch.
    """

    code: Code
    parameters: dict[str, Any]
    priors: tuple[float, ...] = ()

    def as_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Call it as a loss: scores [n, c] and labels [n] give [n]."""
        values = self._call([scores, labels], self._keywords(scores))
        return self._checked(values, labels.shape, "one loss for each row, with no mean or sum")

    def as_auxiliary(self, t: Tensor) -> Tensor:
        """Call it as an auxiliary Φ, on margins of any shape."""
        values = self._call([t.clone()], self.parameters)
        return self._checked(values, t.shape, "one value for each margin")

    def as_minimum(self, p: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
        """Call it as a loss's C*: p [n, c] and the box [n] give its two ends, [n] each.

        It is given only those of the loss's parameters that it takes, and `box` if it names that.
        """
        accepted = inspect.signature(self.code.load()).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in accepted.values())
        offered = self._keywords(p)
        keywords = {name: offered[name] for name in offered if takes_any or name in accepted}
        if "box" in accepted:
            keywords["box"] = box.clone()

        values = self._call([p.clone()], keywords)
        values = self._checked(values, p.shape[:-1], "one value for each row of p")
        if values.isnan().any():
            row = p[values.isnan()][0].tolist()
            raise InputError(f"{self.code} gives NaN at p = {row}; it must handle zeros and ones")

        if "box" in accepted:
            return values, values
        # It is then the C* of unbounded scores, which in a finite box is only a lower end.
        return values, values.where(box.isinf(), math.inf)

    def try_as_auxiliary(self, convex: bool = False) -> None:
        """Refuse a Φ that is NaN, negative or increasing, or is falsely declared `convex`."""
        import torch

        near = torch.linspace(-_ORDINARY_MARGIN, _ORDINARY_MARGIN, 4001)
        far = torch.logspace(1.31, 5, 400)  # from just past `near` to 100,000
        t = torch.cat([-far.flip(0), near, far]).double()
        values = self.as_auxiliary(t)
        faults = {
            "gives NaN": values.isnan() & (t.abs() <= _ORDINARY_MARGIN),
            "is negative": values < 0,
            "increases": (values.diff() > _AUXILIARY_ROUNDING) & values[1:].isfinite(),
        }
        for fault, is_faulty in faults.items():
            if is_faulty.any():
                first = is_faulty.nonzero()[0, 0]
                raise InputError(
                    f"{self.code} {fault} at t = {t[first]:.2f}; "
                    "an auxiliary must be non-negative and non-increasing"
                )

        margin = self.non_convex_margin() if convex else None
        if margin is not None:
            raise InputError(
                f"{self.code} is declared convex, but is not near t = {margin:.2f}; "
                "remove `convex` from `declares`"
            )

    def non_convex_margin(self) -> float | None:
        """A margin at which the auxiliary lies above a chord, or None if no grid shows one."""
        import torch

        for half_width in _CONVEXITY_HALF_WIDTHS:
            t = torch.linspace(-half_width, half_width, 200_001, dtype=torch.float64)
            values = self.as_auxiliary(t)
            for stride in _CONVEXITY_STRIDES:
                sampled = values[::stride]
                middle = sampled[1:-1]
                chord = (sampled[:-2] + sampled[2:]) / 2
                is_above = middle - chord > _AUXILIARY_ROUNDING * (1 + middle + half_width)
                if is_above.any():
                    middle_margins = t[::stride][1:-1]
                    return float(middle_margins[is_above][0])
        return None

    def _keywords(self, like: Tensor) -> dict[str, Any]:
        """The parameters, and any priors as a tensor of that one's type and device."""
        if not self.priors:
            return self.parameters
        return self.parameters | {"priors": like.new_tensor(self.priors)}

    def _call(self, arguments: list[Tensor], keywords: dict[str, Any]) -> Any:
        function = self.code.load()
        with self.code.blamed(f"fails on a tensor of shape {list(arguments[0].shape)}"):
            return function(*arguments, **keywords)

    def _checked(self, values: Any, shape: tuple[int, ...], wanted: str) -> Tensor:
        """The `values`, if they are a tensor of this `shape`. `wanted` says that in words."""
        import torch

        if not isinstance(values, torch.Tensor):
            kind = type(values).__name__
            raise InputError(f"{self.code} returns a {kind}; return a tensor with {wanted}")
        if values.shape != shape:
            raise InputError(
                f"{self.code} returns shape {list(values.shape)} where {list(shape)} is needed; "
                f"return {wanted}"
            )
        return values


def try_out(loss: Loss, code: Code, classes: int) -> None:
    """Refuse a loss that gives NaN or no gradient on ordinary scores, or is not as it declares."""
    import torch

    from hbounds.core.usercode.row_function import require_row_function

    # A row of ties, and eight random rows for each label, within 2²³ scores in all.
    rows = 1 + min(8 * classes, 2**23 // classes)
    scores = torch.randn(rows, classes, generator=torch.Generator().manual_seed(0))
    scores[0] = 0
    label_step = math.ceil(classes / rows)  # with fewer rows than labels, spread them out
    labels = torch.arange(rows) * label_step % classes

    for dtype in (torch.float32, torch.float64):
        _require_value_and_gradient(loss, code, 3 * scores.to(dtype), labels)
    require_row_function(str(code), loss, 3 * scores.double(), labels)

    claims = false_declarations(loss, classes)
    if claims:
        raise InputError(
            f"{code} is declared {claims[0]}, but on random scores it is not; remove that"
        )


def _require_value_and_gradient(loss: Loss, code: Code, scores: Tensor, labels: Tensor) -> None:
    import torch

    with torch.enable_grad():
        values = loss(scores.requires_grad_(), labels)
        if values.isnan().any():
            row = int(values.isnan().nonzero()[0, 0])
            rounded = [round(score, 3) for score in scores[row].tolist()]
            raise InputError(
                f"{code} gives NaN for label {labels[row]} at the scores {rounded}; "
                "look for a log or root of a negative number, or 0/0"
            )
        with code.blamed("has no gradient; use differentiable PyTorch operations"):
            values.sum().backward()


def false_declarations(loss: Loss, classes: int) -> list[str]:
    """Those of the loss's `DECLARABLE` claims that random scores contradict."""
    import torch

    if not any(getattr(loss, claim) for claim in DECLARABLE):
        return []
    # Each row takes c² values, so many classes get fewer rows. Their sizes run from 0.1 to 10.
    rows = max(4, min(300, 2**20 // classes**2))
    sizes = torch.logspace(-1, 1, rows, dtype=torch.float64)[:, None]
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(2, rows, classes, generator=generator, dtype=torch.float64)
    scores, other_scores = sizes * noise

    claims = []
    with torch.no_grad():
        if loss.convex and _rises_above_chord(loss, scores, other_scores):
            claims.append("convex")
        if loss.non_negative and _is_negative(loss, scores):
            claims.append("non_negative")
        if loss.order_preserving and _breaks_order(loss, scores):
            claims.append("order_preserving")
    return claims


def _rounding_of(values: Tensor) -> Tensor:
    return _LOSS_ROUNDING * (1 + values.abs())


def _rises_above_chord(loss: Loss, scores: Tensor, other_scores: Tensor) -> bool:
    chord = (loss.for_each_label(scores) + loss.for_each_label(other_scores)) / 2
    middle = loss.for_each_label((scores + other_scores) / 2)
    return bool((middle > chord + _rounding_of(chord)).any())


def _is_negative(loss: Loss, scores: Tensor) -> bool:
    values = loss.for_each_label(scores)
    return bool((values < -_rounding_of(values)).any())


def _breaks_order(loss: Loss, scores: Tensor) -> bool:
    """Sorting the scores must permute the losses alike, and leave them non-decreasing."""
    sorted_scores, order = scores.sort(descending=True)
    expected = loss.for_each_label(scores).gather(-1, order)
    found = loss.for_each_label(sorted_scores)
    rounding = _rounding_of(expected)
    treats_labels_unequally = ((found - expected).abs() > rounding).any()
    prefers_lower_score = (found.diff() < -rounding[:, 1:]).any()
    return bool(treats_labels_unequally or prefers_lower_score)
