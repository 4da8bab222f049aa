"""The config's `training` section."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from hbounds.core import settings
from hbounds.core.errors import InputError
from hbounds.core.settings import flag, key, one_of, several, whole


@settings.takes(**settings.one_or_list({"enum": ["crop", "flip"]}))
def _augment(value: object) -> tuple[str, ...]:
    return () if value == [] else tuple(sorted(several(one_of("crop", "flip"))(value)))


@dataclass(frozen=True)
class TrainingSettings:
    axes: ClassVar = (
        *("steps", "epochs", "batch_size", "attack_steps"),
        *("optimizer", "momentum", "weight_decay"),
    )

    steps: int | None = key(
        whole(1), "axis: updates; otherwise 50 passes over the data, within 600 to 6,000"
    )
    batch_size: int = key(whole(1), "axis: rows", 128)
    lr: tuple[float, ...] | None = key(
        several(settings.positive),
        "the peak rate. Of a list, each cell keeps the one with the least target risk on the "
        "validation part; under `select` it is an axis",
    )
    attack_steps: int = key(whole(1), "axis: PGD steps of 2.5γ in all, from a random start", 10)
    validation: float = key(
        settings.open_share,
        "the share of the training part held out for `select` or a list of `lr`",
        0.2,
    )
    dtype: str = key(
        one_of("float32", "float64"), "in `float64` a cell does not depend on its stack", "float32"
    )
    half_precision: bool = key(
        flag,
        "bfloat16: in a stack's ℓ∞ attack on a CPU that has it, and for your network on a GPU",
        True,
    )
    optimizer: str = key(
        one_of("adam", "sgd"),
        "axis: `adam` or `sgd`. For a built-in set, `adam` also clips spikes and preconditions "
        "the first layer",
        "adam",
    )
    momentum: float = key(settings.share, "axis: of SGD", 0.9)
    weight_decay: float = key(
        settings.non_negative, "axis: added to the gradient, as in torch.optim", 0.0
    )
    epochs: int | None = key(whole(1), "axis: passes over the rows, in place of `steps`")
    augment: tuple[str, ...] = key(
        _augment, "for images: shifts of up to an eighth of a side, and mirroring", ()
    )

    def __post_init__(self) -> None:
        if self.steps and self.epochs:
            raise InputError("training: `steps` and `epochs` exclude each other; keep one")

    def steps_for(self, rows: int) -> int:
        """By default 50 passes over the data, within 600 to 6,000 steps."""
        if self.epochs:
            return self.epochs * math.ceil(rows / self.batch_size)
        return self.steps or min(6000, max(600, 100 * math.ceil(rows / self.batch_size / 2)))

    @property
    def candidates(self) -> int:
        """How many models are trained for each cell."""
        return len(self.lr) if self.lr else 1

    def spelt(self) -> dict[str, str]:
        """The keys that can differ between cells, as a user would type them."""
        values = {name: getattr(self, name) for name in self.axes} | {"lr": self.lr and self.lr[0]}
        return {name: settings.short(value) for name, value in values.items()}


def labels_of(trainings: Sequence[TrainingSettings]) -> list[str]:
    """For each, the values in which they differ."""
    spelt = [one.spelt() for one in trainings]
    varied = [name for name in spelt[0] if len({values[name] for values in spelt}) > 1]
    return [",".join(f"{name}={values[name]}" for name in varied) for values in spelt]
