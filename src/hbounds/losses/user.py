"""A user's loss or auxiliary, and the trials that it passes before anything relies on it."""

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


@dataclass(frozen=True, eq=False)
class UserFunction:
    """It is imported on its first call, so that planning can hold it without PyTorch."""

    code: Code
    parameters: dict[str, Any]

    def _call(self, shape: Any, wanted: str, *arguments: Tensor, **keywords: Any) -> Tensor:
        import torch

        function = self.code.load()
        with self.code.blamed(f"fails on a tensor of shape {list(arguments[0].shape)}"):
            values = function(*arguments, **keywords)
        if not isinstance(values, torch.Tensor):
            kind = type(values).__name__
            raise InputError(f"{self.code} returns a {kind}; return a tensor with {wanted}")
        if values.shape != shape:
            raise InputError(
                f"{self.code} returns shape {list(values.shape)} where {list(shape)} is needed; "
                f"return {wanted}"
            )
        return values

    def as_loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        wanted = "one loss for each row, with no mean or sum"
        return self._call(labels.shape, wanted, scores, labels, **self.parameters)

    def as_auxiliary(self, t: Tensor) -> Tensor:
        return self._call(t.shape, "one value for each margin", t.clone(), **self.parameters)

    def as_minimum(self, p: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
        accepted = inspect.signature(self.code.load()).parameters
        takes_all = any(known.kind is known.VAR_KEYWORD for known in accepted.values())
        passed = {k: v for k, v in self.parameters.items() if takes_all or k in accepted}
        passed |= {"box": box.clone()} if "box" in accepted else {}
        value = self._call(p.shape[:-1], "one value for each row of p", p.clone(), **passed)
        if value.isnan().any():
            row = p[value.isnan()][0].tolist()
            raise InputError(f"{self.code} gives NaN at p = {row}; it must handle zeros and ones")
        # Without `box` it speaks of a complete set, which for a bounded one is a lower end.
        return value, value if "box" in accepted else value.where(box.isinf(), math.inf)

    def try_as_auxiliary(self, convex: bool = False) -> None:
        """Certificates need it to be non-increasing."""
        import torch

        near, far = torch.linspace(-20, 20, 4001), torch.logspace(1.31, 5, 400)
        values = self.as_auxiliary(t := torch.cat([-far.flip(0), near, far]).double())
        for fault, where in [
            ("gives NaN", values.isnan() & (t.abs() <= 20)),  # far out a formula may overflow
            ("is negative", values < 0),
            ("increases", (values.diff() > 1e-12) & values[1:].isfinite()),
        ]:
            if where.any():
                raise InputError(
                    f"{self.code} {fault} at t = {t[where.nonzero()[0, 0]]:.2f}; "
                    "an auxiliary must be non-negative and non-increasing"
                )
        if convex and (margin := self.bends_down()) is not None:
            raise InputError(f"{self.code} is declared convex, but is not near t = {margin:.2f}")

    def bends_down(self) -> float | None:
        """A margin at which an auxiliary is above its chord, on grids from fine to very wide."""
        import torch

        for width in (2, 20, 200, 2e4, 1e5):
            t = torch.linspace(-width, width, 200_001, dtype=torch.float64)
            values = self.as_auxiliary(t)
            for stride in (1, 100, 10_000):
                v = values[::stride]
                above = v[1:-1] - (v[:-2] + v[2:]) / 2 > 1e-12 * (1 + v[1:-1] + width)
                if above.any():
                    return float(t[::stride][1:-1][above][0])
        return None


def try_out(loss: Loss, code: Code, classes: int) -> None:
    """Refuse a loss that gives NaN or no gradient on ordinary scores, or is not as it declares."""
    import torch

    from hbounds.core.usercode.row_function import require_row_function

    count = 1 + min(8 * classes, 2**23 // classes)
    scores = torch.randn(count, classes, generator=torch.Generator().manual_seed(0))
    scores[0] = 0
    labels = torch.arange(count) * -(-classes // count) % classes
    for dtype in (torch.float32, torch.float64):
        with torch.enable_grad():
            rows = (3 * scores.to(dtype)).requires_grad_()
            values = loss(rows, labels)
            if values.isnan().any():
                row = int(values.isnan().nonzero()[0, 0])
                raise InputError(
                    f"{code} gives NaN for label {labels[row]} at the scores "
                    f"{[round(s, 3) for s in rows[row].tolist()]}; look for a log or root of a "
                    "negative number, or 0/0"
                )
            with code.blamed("has no gradient; use differentiable PyTorch operations"):
                values.sum().backward()
    require_row_function(str(code), loss, rows.detach(), labels)
    for claim in false_declarations(loss, classes):
        raise InputError(f"{code} is declared {claim}, but on random scores it is not; remove that")


def false_declarations(loss: Loss, classes: int) -> list[str]:
    """Those of the loss's declarations that random scores contradict."""
    import torch

    if not any(getattr(loss, claim) for claim in DECLARABLE):
        return []
    generator = torch.Generator().manual_seed(0)
    rows = max(4, min(300, 2**20 // classes**2))
    sizes = torch.logspace(-1, 1, rows, dtype=torch.float64)[:, None]
    h, other = sizes * torch.randn(2, rows, classes, generator=generator, dtype=torch.float64)
    with torch.no_grad():
        values = loss.for_each_label(h)
        slack = 1e-6 * (1 + values.abs())
        # Sorting applies a random permutation, after which the losses must not fall.
        ordered, order = h.sort(descending=True)
        sorted_values = loss.for_each_label(ordered)
        unequal = (sorted_values - values.gather(-1, order)).abs() > slack.gather(-1, order)
        chord = (values + loss.for_each_label(other)) / 2
        faults = {
            "convex": loss.for_each_label((h + other) / 2) > chord + 1e-6 * (1 + chord.abs()),
            "non_negative": values < -slack,
            "order_preserving": unequal.any()
            | (sorted_values.diff() < -slack.gather(-1, order)[:, 1:]).any(),
        }
    return [claim for claim, fault in faults.items() if getattr(loss, claim) and fault.any()]
