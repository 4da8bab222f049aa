"""The config's `training` section."""

import math
from dataclasses import dataclass

from hbounds.errors import InputError
from hbounds.settings import (
    checked,
    flag,
    non_negative,
    one_of,
    positive,
    setting,
    several,
    share,
    whole,
)

_PART = checked(lambda x: 0 < x < 1, "is out of range; use a share above 0 and below 1")


def _augment(value: object) -> tuple[str, ...]:
    return () if value == [] else tuple(sorted(several(one_of("crop", "flip"))(value)))


@dataclass(frozen=True)
class TrainingSettings:
    steps: int | None = setting(whole(1))
    batch_size: int = setting(whole(1), 128)
    lr: tuple[float, ...] | None = setting(several(positive))
    attack_steps: int = setting(whole(1), 10)
    validation: float = setting(_PART, 0.2)
    dtype: str = setting(one_of("float32", "float64"), "float32")
    half_precision: bool = setting(flag, True)
    optimizer: str = setting(one_of("adam", "sgd"), "adam")
    momentum: float = setting(share, 0.9)
    weight_decay: float = setting(non_negative, 0.0)
    epochs: int | None = setting(whole(1))
    augment: tuple[str, ...] = setting(_augment, ())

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
