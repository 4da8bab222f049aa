"""The hypothesis sets, as a config names them. Nothing here imports PyTorch.

A set's fields are its config keys, and each enters the ids of the set's models and fits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from hbounds.core.declarations import Declaring, derived
from hbounds.core.settings import identity_of, key
from hbounds.core.validation import Count, NoneOrSeveral, Range, Switch, Text

if TYPE_CHECKING:
    from hbounds.hypotheses.stack import Stack

# Training is in float32, which holds no finite bound much past these.
NormBound = Annotated[
    float,
    Range(
        "is out of range; use 1e-12 to 1e30, or inf for no bound",
        ge=1e-12,
        le=1e30,
        also=(math.inf,),
    ),
]
BiasBound = Annotated[
    float,
    Range(
        "is out of range; use 1e-12 to 1e30, 0 for no bias, or inf for no bound",
        ge=1e-12,
        le=1e30,
        also=(0, math.inf),
    ),
]
_MEANING_OF_W = "the bound on each row of weights, in the norm conjugate to `norm`"
_MEANING_OF_B = "the bound on each bias"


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
    kind: ClassVar[str]  # its name in a config
    # Whether a member has scores at the evaluation points only, and so is trained on them.
    tabular: ClassVar[bool] = False
    # Whether the minimizability gap R* − E C* is 0 at γ = 0, as when each point's scores are free.
    gapless: ClassVar[bool] = False
    certifier: ClassVar[str] = "none"  # a key of `CERTIFIERS`
    trainer: ClassVar[str] = "minibatch"  # a key of `TRAINERS`
    # s(0), which constant members attain. Without it, `score_range` is not relied on.
    origin_range: ClassVar[float | None] = None
    trained: ClassVar[bool] = True  # otherwise a fresh member is already the model to measure

    @property
    def complete(self) -> bool:
        """Whether its members reach every score vector at every point."""
        return self.origin_range == math.inf

    @property
    def certified(self) -> bool:
        return self.certifier != "none"

    @property
    def closed_form(self) -> bool:
        """Whether a member's worst margins over a ball have a closed form."""
        return self.certifier == "linear"

    @property
    def batched(self) -> bool:
        """Whether a stack of its members trains as one program."""
        return self.trainer != "network"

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
        """If all its parameters are bounded, their number and that of the layers.

        The finite-sample bounds take a covering number from them.
        """
        return None

    def identity(self) -> list[Any]:
        """Its part in the ids of stored records."""
        return [self.kind, identity_of(self)]

    def stack_class(self) -> type[Stack]:
        """The class that holds its members' parameters and computes their scores."""
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(HypothesisSet):
    """h(x, y) = w_y·x + b_y, with ‖w_y‖q ≤ W and |b_y| ≤ B."""

    kind = "linear"
    certifier = "linear"
    origin_range = derived(lambda self: self.B)

    W: NormBound = key(math.inf, _MEANING_OF_W, axis=True)
    B: BiasBound = key(math.inf, _MEANING_OF_B, axis=True)

    def score_range(self, size: Any) -> Any:
        """s(x) = W‖x‖ + B."""
        return _times(self.W, size) + self.B

    def products(self, features: int, classes: int) -> int:
        return features * classes

    def cover(self, features: int, classes: int) -> tuple[int, int] | None:
        if math.inf in (self.W, self.B):
            return None
        return (features + 1) * classes, 1

    def unbounded(self) -> Linear:
        return replace(self, W=math.inf, B=math.inf if self.B else 0.0)

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.layers import LinearStack

        return LinearStack


@dataclass(frozen=True)
class Relu(HypothesisSet):
    """h(x, y) = Σ_j u_yj (w_j·x + b_j)₊, with ‖u_y‖₁ ≤ Λ, ‖w_j‖q ≤ W and |b_j| ≤ B."""

    kind = "relu"
    certifier = "relu"
    origin_range = derived(lambda self: self.Lambda * self.B if self.B else 0.0)

    hidden: Count = key(32, "hidden units", axis=True)
    W: NormBound = key(math.inf, _MEANING_OF_W, axis=True)
    B: BiasBound = key(math.inf, _MEANING_OF_B, axis=True)
    Lambda: NormBound = key(math.inf, "the bound on each label's output weights, in ℓ1", axis=True)
    shared: Switch = key(
        True,
        "the labels share the hidden units; otherwise each has its own, as in the paper. "
        "Constrained losses always share them",
    )

    def score_range(self, size: Any) -> Any:
        """s(x) = Λ(W‖x‖ + B)."""
        largest_unit = _times(self.W, size) + self.B
        return _times(self.Lambda, largest_unit)

    def width(self, classes: int) -> int:
        return self.hidden if self.shared else self.hidden * classes

    def products(self, features: int, classes: int) -> int:
        return self.width(classes) * (features + classes)

    def cover(self, features: int, classes: int) -> tuple[int, int] | None:
        if math.inf in (self.W, self.B, self.Lambda):
            return None
        first_layer = self.width(classes) * (features + 1)
        second_layer = self.hidden * classes
        return first_layer + second_layer, 2

    def unbounded(self) -> Relu:
        return replace(self, W=math.inf, B=math.inf if self.B else 0.0, Lambda=math.inf)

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
    tabular = True
    gapless = True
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
    certifier = "network"
    trainer = "network"
    trained = derived(lambda self: self.train)

    # A `UserCode`, or outside a sweep a `LiveCode`.
    factory: Any = key(None, "`file.py:function`, which makes a `module`'s network", nested=True)
    # A file, and the SHA-256 of its bytes.
    weights: tuple[str, str] | None = key(
        None,
        "a safetensors file, a state dict or a checkpoint to start from; no code in it is run",
        nested=True,
    )
    train: Switch = key(True, "train the network; otherwise the given `weights` are only measured")
    weights_key: Text | None = key(
        None, "which set of weights in the file, such as `state_dict_ema` or `ema.module`"
    )
    weights_skip: NoneOrSeveral[Text] = key(
        (),
        "layers, such as `fc`, that keep the factory's fresh weights in place of the file's; if "
        "the two name a layer differently, list both names",
    )
    pretrained: bool = False  # no key: its trial has shown that the factory loads trained weights

    def width(self, classes: int) -> int:
        return 10_000  # a guess

    def identity(self) -> list[Any]:
        """The factory enters by its code and the weights by their bytes, wherever the files lie."""
        parts = [self.kind, self.factory.canonical_source() if self.factory else None]
        if self.weights:
            _, checksum = self.weights
            parts += [checksum, self.train]
        if self.weights_key is not None:
            parts.append(self.weights_key)
        rest = replace(self, factory=None, weights=None, train=True, weights_key=None)
        further_keys = identity_of(rest)
        if further_keys:
            parts.append(further_keys)
        return parts

    def stack_class(self) -> type[Stack]:
        from hbounds.hypotheses.module import ModuleStack

        return ModuleStack


KINDS = {cls.kind: cls for cls in (Linear, Relu, AllFunctions, Module)}


def _times(bound: float, values: Any) -> Any:
    """A product in which ∞ · 0 is 0."""
    return (bound * values).masked_fill(values == 0, 0.0)
