"""The hypothesis sets, as a config names them. Nothing here imports PyTorch."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

from hbounds.core.declarations import Declaring, derived
from hbounds.core.settings import checked, flag, key, off_default, text, whole

if TYPE_CHECKING:
    from hbounds.hypotheses.stack import Stack

# Training is in float32, which holds no bound past these.
_norm_bound = checked(
    lambda x: 1e-12 <= x <= 1e30 or x == math.inf,
    "is out of range; use 1e-12 to 1e30, or inf for no bound",
)
_bias_bound = checked(
    lambda x: 1e-12 <= x <= 1e30 or x in (0, math.inf),
    "is out of range; use 1e-12 to 1e30, 0 for no bias, or inf for no bound",
)
_ROWS = "the bound on each row of weights, in the norm conjugate to `norm`"


@dataclass(frozen=True)
class HypothesisSet(Declaring):
    """A set that declares nothing is attacked but not certified, and no theorem applies to it."""

    declarations = (
        "score_range",
        "origin_range",
        "gapless",
        "certifier",
        "trainer",
        "unbounded",
        "cover",
    )
    kind: ClassVar[str]
    axes: ClassVar[tuple[str, ...]] = ()  # keys that take a list
    # Whether a member has scores at the evaluation points only, and so is trained on them.
    tabular: ClassVar[bool] = False
    # Whether R* is E C* at γ = 0, as it is when each point's scores are free.
    gapless: ClassVar[bool] = False
    certifier: ClassVar[str] = "none"  # a key of `CERTIFIERS`
    trainer: ClassVar[str] = "minibatch"  # a key of `TRAINERS`
    # s(0), which constant members attain. Without it, `score_range` is not relied on.
    origin_range: ClassVar[float | None] = None
    trained: ClassVar[bool] = True  # otherwise a fresh member is already the model to measure

    complete = derived(lambda self: self.origin_range == math.inf)
    certified = derived(lambda self: self.certifier != "none")
    closed_form = derived(lambda self: self.certifier == "linear")  # its worst margins are
    batched = derived(lambda self: self.trainer != "network")  # a stack trains as one program

    def score_range(self, size: Any) -> Any:
        """s(x) from a tensor of ‖x‖: the members' scores at x are exactly the box [−s, s]^c."""
        return size.new_full(size.shape, math.inf)

    def obstacle(self, gamma: float) -> str:
        """Why a cell at this γ cannot run, or nothing."""
        return ""

    def products(self, features: int, classes: int) -> int:
        """About how many multiplications one point's scores take."""
        return max(200_000, 500 * features)  # a guess, until the trial has measured it

    def width(self, classes: int) -> int:
        """About how many values one point's scores hold in memory on the way."""
        return classes

    def for_loss(self, zero_sum: bool) -> HypothesisSet:
        """The form of the set that a loss is trained in."""
        return self

    def unbounded(self) -> HypothesisSet | None:
        """A set without norm bounds that makes the same decisions, with or without zero sums."""
        return None

    def cover(self, features: int, classes: int) -> tuple[int, int] | None:
        """Where all its parameters are bounded: their number, and that of the layers."""
        return None

    def identity(self) -> list[Any]:
        return [self.kind, off_default(self)]

    def stack_class(self) -> type[Stack]:
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(HypothesisSet):
    """w_y·x + b_y, with ‖w_y‖q ≤ W and |b_y| ≤ B."""

    kind = "linear"
    axes = ("W", "B")
    certifier = "linear"
    origin_range = derived(lambda self: self.B)

    W: float = key(_norm_bound, _ROWS, math.inf)
    B: float = key(_bias_bound, "the bound on each bias", math.inf)

    def score_range(self, size: Any) -> Any:
        return _times(self.W, size) + self.B

    def products(self, features: int, classes: int) -> int:
        return features * classes

    def cover(self, features: int, classes: int) -> tuple[int, int] | None:
        return ((features + 1) * classes, 1) if math.isfinite(self.W + self.B) else None

    def unbounded(self) -> Linear:
        return Linear(B=self.B and math.inf)

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.layers import LinearStack

        return LinearStack


@dataclass(frozen=True)
class Relu(HypothesisSet):
    """Σ_j u_yj (w_j·x + b_j)₊, with ‖u_y‖₁ ≤ Λ, ‖w_j‖q ≤ W and |b_j| ≤ B."""

    kind = "relu"
    axes = ("hidden", "W", "B", "Lambda")
    certifier = "relu"
    origin_range = derived(lambda self: self.Lambda * self.B if self.B else 0.0)

    hidden: int = key(whole(1), "units", 32)
    W: float = key(_norm_bound, _ROWS, math.inf)
    B: float = key(_bias_bound, "the bound on each bias", math.inf)
    Lambda: float = key(_norm_bound, "the bound on each label's output weights, in ℓ1", math.inf)
    shared: bool = key(
        flag, "otherwise each label has `hidden` units of its own, as in the paper", True
    )

    def score_range(self, size: Any) -> Any:
        return _times(self.Lambda, _times(self.W, size) + self.B)

    def width(self, classes: int) -> int:
        return self.hidden * (1 if self.shared else classes)

    def products(self, features: int, classes: int) -> int:
        return self.width(classes) * (features + classes)

    def cover(self, features: int, classes: int) -> tuple[int, int] | None:
        count = self.width(classes) * (features + 1) + self.hidden * classes
        return (count, 2) if math.isfinite(self.W + self.B + self.Lambda) else None

    def unbounded(self) -> Relu:
        return Relu(self.hidden, B=self.B and math.inf, shared=self.shared)

    def for_loss(self, zero_sum: bool) -> Relu:
        # Scores can be made to sum to zero only through units that the labels share.
        return replace(self, shared=True) if zero_sum else self

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.layers import ReluStack

        return ReluStack


@dataclass(frozen=True)
class AllFunctions(HypothesisSet):
    """A free score vector for each evaluation point."""

    kind = "all"
    tabular = gapless = True
    origin_range = math.inf
    trainer = "full_batch"

    def obstacle(self, gamma: float) -> str:
        return "kind `all` has no scores between its points to attack" if gamma else ""

    def products(self, features: int, classes: int) -> int:
        return 100 * classes**2

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.free_scores import TableStack

        return TableStack


@dataclass(frozen=True)
class Module(HypothesisSet):
    """The network that a user's `factory(features, classes)` returns.

    It is judged as a member of the set of all functions.
    """

    kind = "module"
    gapless = True
    origin_range = math.inf
    certifier = trainer = "network"
    trained = derived(lambda self: self.train)

    factory: Any = None  # a `UserCode`, or outside a sweep a `LiveCode`
    weights: tuple[str, str] | None = None  # a file, and the SHA-256 of its bytes
    train: bool = key(flag, "otherwise the given `weights` are only measured", True)
    weights_key: str | None = key(
        text, "which set of weights in the file, such as `state_dict_ema` or `ema.module`"
    )

    def width(self, classes: int) -> int:
        return 10_000  # a guess

    def identity(self) -> list[Any]:
        given = [self.weights[1], self.train] if self.weights else []
        given += [] if self.weights_key is None else [self.weights_key]
        return [self.kind, self.factory and self.factory.essence(), *given]

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.module import ModuleStack

        return ModuleStack


KINDS = {cls.kind: cls for cls in (Linear, Relu, AllFunctions, Module)}


def _times(bound: float, values: Any) -> Any:
    """A product in which ∞ · 0 is 0."""
    return (bound * values).masked_fill(values == 0, 0.0)
