"""The config's `training` section."""

import math
from dataclasses import dataclass

from hbounds.errors import InputError
from hbounds.settings import (
    checked,
    flag,
    non_negative,
    one_of,
    one_or_list,
    positive,
    setting,
    several,
    share,
    takes,
    whole,
)

_PART = checked(lambda x: 0 < x < 1, "is out of range; use a share above 0 and below 1")


@takes(**one_or_list({"enum": ["crop", "flip"]}))
def _augment(value: object) -> tuple[str, ...]:
    return () if value == [] else tuple(sorted(several(one_of("crop", "flip"))(value)))


@dataclass(frozen=True)
class TrainingSettings:
    steps: int | None = setting(
        whole(1), None, "updates; otherwise 50 passes over the data, within 600 to 6,000"
    )
    batch_size: int = setting(whole(1), 128, "rows")
    lr: tuple[float, ...] | None = setting(
        several(positive),
        None,
        "the peak rate; of a list, each cell keeps the one with the least target risk on the "
        "validation part",
    )
    attack_steps: int = setting(whole(1), 10, "PGD steps of 2.5γ in all, from a random start")
    validation: float = setting(
        _PART, 0.2, "the share of the training part held out when `lr` is a list"
    )
    dtype: str = setting(
        one_of("float32", "float64"), "float32", "in `float64` a cell does not depend on its stack"
    )
    half_precision: bool = setting(
        flag,
        True,
        "bfloat16: in a stack's ℓ∞ attack on a CPU that has it, and for your network on a GPU",
    )
    optimizer: str = setting(
        one_of("adam", "sgd"),
        "adam",
        "for a built-in set, `adam` also clips spikes and preconditions the first layer",
    )
    momentum: float = setting(share, 0.9, "of SGD")
    weight_decay: float = setting(non_negative, 0.0, "added to the gradient, as in torch.optim")
    epochs: int | None = setting(
        whole(1), None, "in place of `steps`; rows are then drawn without replacement"
    )
    augment: tuple[str, ...] = setting(
        _augment, (), "for images: shifts of up to an eighth of a side, and mirroring"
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
