"""The built-in losses by name. A new one needs only an entry in `LOSSES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hbounds.core.settings import checked, magnitude, whole
from hbounds.losses.auxiliaries import Exponential, Hinge, RhoMargin, Softplus, SquaredHinge
from hbounds.losses.families import ConstrainedLoss, MaxLoss, SoftmaxLoss, SumLoss
from hbounds.losses.terms import FamilyLoss, TermLoss
from hbounds.losses.top_k import AverageTopKHinge, TopKHinge


@dataclass(frozen=True)
class Parameter:
    default: float
    parse: Callable[[object], float] = magnitude


@dataclass(frozen=True)
class Entry:
    build: Callable[..., Any]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)


_ONE = Parameter(1.0)
_MARGIN = Parameter(1.0, checked(lambda u: 0 <= u <= 1e12, "is out of range; use 0 to 1e12"))
_POWER = Parameter(0.7, checked(lambda q: 1e-12 <= q <= 1, "is out of range; use 1e-12 ≤ q ≤ 1"))

_TAU = Parameter(1.0, checked(lambda tau: 0 <= tau <= 2, "is out of range; use 0 to 2"))
_PICKS = Parameter(1, whole(1))

FAMILIES: dict[str, type[FamilyLoss]] = {
    "max": MaxLoss,
    "sum": SumLoss,
    "constrained": ConstrainedLoss,
}
AUXILIARIES = {
    "hinge": Entry(Hinge),
    "sq_hinge": Entry(SquaredHinge),
    "exp": Entry(Exponential),
    "rho": Entry(RhoMargin, {"rho": _ONE}),
    "logistic": Entry(Softplus),
}
# What `*` stands for. It never grows, so that a config keeps its grid.
PAPER_FAMILIES = ("max", "sum", "constrained")
PAPER_AUXILIARIES = ("hinge", "sq_hinge", "exp", "rho")


def _compose(family: type[FamilyLoss], auxiliary: Entry, **parameters: float) -> FamilyLoss:
    return family(auxiliary.build(**parameters))


def _comp_sum(tau: float) -> TermLoss:
    """(s_y^(τ−1) − 1)/(1 − τ), for the softmax s."""
    if tau in (0, 1):
        return MaxLoss(Softplus(), 1.0) if tau else SumLoss(Exponential())
    return SoftmaxLoss(tau - 1)


LOSSES = {
    **{
        f"{family}/{name}": Entry(partial(_compose, cls, auxiliary), auxiliary.parameters)
        for family, cls in FAMILIES.items()
        for name, auxiliary in AUXILIARIES.items()
    },
    "c_loss": Entry(lambda T, u: MaxLoss(Softplus(T, u), T), {"T": _ONE, "u": _MARGIN}),
    "logistic": Entry(lambda: MaxLoss(Softplus(), 1.0)),
    "margin_hinge": Entry(lambda u: MaxLoss(Hinge(u)), {"u": _MARGIN}),
    "coherence": Entry(lambda T: SumLoss(Softplus(T, 1.0)), {"T": _ONE}),
    "gce": Entry(SoftmaxLoss, {"q": _POWER}),
    "mae": Entry(lambda: SoftmaxLoss(1.0)),
    "comp_sum": Entry(_comp_sum, {"tau": _TAU}),
    "top_k_hinge": Entry(TopKHinge, {"k": _PICKS}),
    "average_top_k_hinge": Entry(AverageTopKHinge, {"k": _PICKS}),
}
