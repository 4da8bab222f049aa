"""The built-in losses by name. A new one needs only an entry in `LOSSES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

from hbounds.core.validation import Count, Magnitude, Range
from hbounds.losses.auxiliaries import Exponential, Hinge, RhoMargin, Softplus, SquaredHinge
from hbounds.losses.families import ConstrainedLoss, MaxLoss, SoftmaxLoss, SumLoss
from hbounds.losses.logit_adjusted import LogitAdjustedLoss
from hbounds.losses.terms import FamilyLoss, TermLoss
from hbounds.losses.top_k import AverageTopKHinge, TopKHinge


@dataclass(frozen=True)
class Parameter:
    """A number that a loss takes, as `T` in `c_loss:T=0.5`."""

    default: float
    value_type: Any = Magnitude  # see `core/validation.py`


@dataclass(frozen=True)
class Entry:
    """How to build a loss or an auxiliary: `build` is called with each of the `parameters`.

    One that `takes_priors` is also given the training part's class shares, as `priors`.
    """

    build: Callable[..., Any]
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    takes_priors: bool = False


_SCALE = Parameter(1.0)
_MARGIN = Parameter(1.0, Annotated[float, Range("is out of range; use 0 to 1e12", ge=0, le=1e12)])
_POWER = Parameter(
    0.7, Annotated[float, Range("is out of range; use 1e-12 ≤ q ≤ 1", ge=1e-12, le=1)]
)
_TAU = Parameter(1.0, Annotated[float, Range("is out of range; use 0 to 2", ge=0, le=2)])
_PICKS = Parameter(1, Count)

FAMILIES: dict[str, type[FamilyLoss]] = {
    "max": MaxLoss,
    "sum": SumLoss,
    "constrained": ConstrainedLoss,
}
AUXILIARIES = {
    "hinge": Entry(Hinge),
    "sq_hinge": Entry(SquaredHinge),
    "exp": Entry(Exponential),
    "rho": Entry(RhoMargin, {"rho": _SCALE}),
    "logistic": Entry(Softplus),
}
# What `*` stands for. It never grows, so that a config keeps its grid.
PAPER_FAMILIES = ("max", "sum", "constrained")
PAPER_AUXILIARIES = ("hinge", "sq_hinge", "exp", "rho")


def _compose(family: type[FamilyLoss], auxiliary: Entry, **parameters: float) -> FamilyLoss:
    return family(auxiliary.build(**parameters))


def _comp_sum(tau: float) -> TermLoss:
    """(s_y^(τ−1) − 1)/(1 − τ), for the softmax s."""
    if tau == 0:
        return SumLoss(Exponential())
    if tau == 1:
        return MaxLoss(Softplus(), 1.0)  # the limit, −log s_y
    return SoftmaxLoss(tau - 1)


LOSSES = {
    **{
        f"{family}/{name}": Entry(partial(_compose, cls, auxiliary), auxiliary.parameters)
        for family, cls in FAMILIES.items()
        for name, auxiliary in AUXILIARIES.items()
    },
    "c_loss": Entry(lambda T, u: MaxLoss(Softplus(T, u), T), {"T": _SCALE, "u": _MARGIN}),
    "logistic": Entry(lambda: MaxLoss(Softplus(), 1.0)),
    "margin_hinge": Entry(lambda u: MaxLoss(Hinge(u)), {"u": _MARGIN}),
    "coherence": Entry(lambda T: SumLoss(Softplus(T, 1.0)), {"T": _SCALE}),
    "gce": Entry(SoftmaxLoss, {"q": _POWER}),
    "mae": Entry(lambda: SoftmaxLoss(1.0)),
    "comp_sum": Entry(_comp_sum, {"tau": _TAU}),
    "logit_adjusted": Entry(LogitAdjustedLoss, takes_priors=True),
    "top_k_hinge": Entry(TopKHinge, {"k": _PICKS}),
    "average_top_k_hinge": Entry(AverageTopKHinge, {"k": _PICKS}),
}
