"""The hypothesis sets, as a config names them. Nothing here imports PyTorch."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from hbounds.settings import checked, flag, off_default, setting, whole
from hbounds.usercode import UserCode

if TYPE_CHECKING:
    from hbounds.hypotheses.stack import Stack

_norm_bound = checked(lambda x: x > 0, "is out of range; use a number above 0, or inf for no bound")
_bias_bound = checked(lambda x: x >= 0, "is negative; use 0 for no bias, or inf for no bound")


@dataclass(frozen=True)
class HypothesisSet:
    """The base is the set of all functions: complete, with no certificate."""

    kind: ClassVar[str]
    axes: ClassVar[tuple[str, ...]] = ()  # keys that take a list
    # Whether R* is E C* at γ = 0, as it is when each point's scores are free.
    gapless: ClassVar[bool] = True
    # Whether a member has scores at the evaluation points only, and so is trained on them.
    tabular: ClassVar[bool] = False

    def score_range(self, size: Any) -> Any:
        """s(x) from a tensor of ‖x‖."""
        return size.new_full(size.shape, math.inf)

    @property
    def origin_range(self) -> float:
        """s(0)."""
        return math.inf

    def obstacle(self, gamma: float) -> str:
        """Why a cell at this γ cannot run, or nothing."""
        return ""

    def products(self, features: int, classes: int) -> int:
        """About how many multiplications one point's scores take."""
        raise NotImplementedError

    def width(self, classes: int) -> int:
        """About how many values one point's scores hold in memory on the way."""
        return classes

    def for_loss(self, zero_sum: bool) -> HypothesisSet:
        """The form of the set that a loss is trained in."""
        return self

    def identity(self) -> list[Any]:
        return [self.kind, off_default(self)]

    def stack_class(self) -> type[Stack]:
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(HypothesisSet):
    """w_y·x + b_y, with ‖w_y‖q ≤ W and |b_y| ≤ B."""

    kind = "linear"
    axes = ("W", "B")
    gapless = False

    W: float = setting(_norm_bound, math.inf)
    B: float = setting(_bias_bound, math.inf)

    def score_range(self, size: Any) -> Any:
        return _times(self.W, size) + self.B

    @property
    def origin_range(self) -> float:
        return self.B

    def products(self, features: int, classes: int) -> int:
        return features * classes

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.layers import LinearStack

        return LinearStack


@dataclass(frozen=True)
class Relu(HypothesisSet):
    """Σ_j u_yj (w_j·x + b_j)₊, with ‖u_y‖₁ ≤ Λ, ‖w_j‖q ≤ W and |b_j| ≤ B."""

    kind = "relu"
    axes = ("hidden", "W", "B", "Lambda")
    gapless = False

    hidden: int = setting(whole(1), 32)
    W: float = setting(_norm_bound, math.inf)
    B: float = setting(_bias_bound, math.inf)
    Lambda: float = setting(_norm_bound, math.inf)
    shared: bool = setting(flag, True)  # otherwise each label has `hidden` units of its own

    def score_range(self, size: Any) -> Any:
        return _times(self.Lambda, _times(self.W, size) + self.B)

    @property
    def origin_range(self) -> float:
        return self.Lambda * self.B if self.B else 0.0

    def width(self, classes: int) -> int:
        return self.hidden * (1 if self.shared else classes)

    def products(self, features: int, classes: int) -> int:
        return self.width(classes) * (features + classes)

    def for_loss(self, zero_sum: bool) -> Relu:
        # Scores can be made to sum to zero only through units that the labels share.
        return Relu(self.hidden, self.W, self.B, self.Lambda) if zero_sum else self

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.layers import ReluStack

        return ReluStack


@dataclass(frozen=True)
class AllFunctions(HypothesisSet):
    """A free score vector for each evaluation point."""

    kind = "all"
    tabular = True

    def obstacle(self, gamma: float) -> str:
        return "kind `all` has no scores between its points to attack" if gamma else ""

    def products(self, features: int, classes: int) -> int:
        return 100 * classes**2

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.table import TableStack

        return TableStack


@dataclass(frozen=True)
class Module(HypothesisSet):
    """The network that a user's `factory(features, classes)` returns."""

    kind = "module"

    factory: UserCode | None = None

    def products(self, features: int, classes: int) -> int:
        return max(200_000, 500 * features)  # a guess: planning does not build the network

    def width(self, classes: int) -> int:
        return 10_000

    def identity(self) -> list[Any]:
        return [self.kind, self.factory and self.factory.essence()]

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.module import ModuleStack

        return ModuleStack


KINDS = {cls.kind: cls for cls in (Linear, Relu, AllFunctions, Module)}


def _times(bound: float, values: Any) -> Any:
    """A product in which ∞ · 0 is 0."""
    return (bound * values).masked_fill(values == 0, 0.0)
