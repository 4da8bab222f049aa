"""A user's loss or auxiliary, tried on a few inputs before anything relies on it."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from hbounds.errors import InputError
from hbounds.losses.auxiliaries import PlainAuxiliary
from hbounds.losses.base import PlainLoss
from hbounds.usercode import UserCode

if TYPE_CHECKING:
    from torch import Tensor


def whole_loss(
    code: UserCode, parameters: dict[str, Any], centred: bool, minimal_risk: UserCode | None
) -> PlainLoss:
    """The loss `function(scores, labels, **parameters)`. `try_out` checks it for a class count."""
    function = partial(code.load(), **parameters)

    def checked(scores: Tensor, labels: Tensor) -> Tensor:
        with code.blamed(f"fails on scores of shape {list(scores.shape)}"):
            values = function(scores, labels)
        _require_shape(code, values, labels.shape, "one loss for each row, with no mean or sum")
        return values

    known = _supplied_minimum(minimal_risk, parameters) if minimal_risk else None
    return PlainLoss(checked, centred, known)


def auxiliary(code: UserCode, parameters: dict[str, Any]) -> PlainAuxiliary:
    """The auxiliary `function(t, **parameters)`. Certificates need it to be non-increasing."""
    import torch

    function = partial(code.load(), **parameters)
    t = torch.linspace(-20, 20, 4001, dtype=torch.float64)
    with code.blamed("fails on a tensor of margins"):
        values = function(t)
    _require_shape(code, values, t.shape, "one value for each margin")
    for fault, where in [
        ("gives NaN", values.isnan()),
        ("is negative", values < 0),
        ("increases", values.diff() > 1e-12),
    ]:
        if where.any():
            raise InputError(
                f"{code} {fault} at t = {t[where.nonzero()[0, 0]]:.2f}; "
                "an auxiliary must be non-negative and non-increasing"
            )
    return PlainAuxiliary(function)


def try_out(loss: Callable[[Tensor, Tensor], Tensor], code: UserCode, classes: int) -> None:
    """Refuse a loss that gives NaN, or no gradient, on ordinary scores."""
    import torch

    scores = torch.randn(8 * classes + 1, classes, generator=torch.Generator().manual_seed(0))
    scores[0] = 0
    labels = torch.arange(len(scores)) % classes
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


def _supplied_minimum(
    code: UserCode, parameters: dict[str, Any]
) -> Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]:
    function = code.load()
    accepted = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values())
    passed = {key: value for key, value in parameters.items() if takes_all or key in accepted}

    def ends(p: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
        with code.blamed(f"fails on probabilities of shape {list(p.shape)}"):
            value = function(p, **passed, **({"box": box} if "box" in accepted else {}))
        _require_shape(code, value, p.shape[:-1], "one value for each row of p")
        if value.isnan().any():
            row = p[value.isnan()][0].tolist()
            raise InputError(f"{code} gives NaN at p = {row}; it must handle zeros and ones")
        # Without `box` it speaks of a complete set, which for a bounded one is a lower end.
        return value, value if "box" in accepted else value.where(box.isinf(), math.inf)

    return ends


def _require_shape(code: UserCode, values: Any, shape: tuple[int, ...], wanted: str) -> None:
    import torch

    if not isinstance(values, torch.Tensor):
        raise InputError(f"{code} returns a {type(values).__name__}; return a tensor with {wanted}")
    if values.shape != shape:
        raise InputError(
            f"{code} returns shape {list(values.shape)} where {list(shape)} is needed; "
            f"return {wanted}"
        )
