"""The config's `training` section."""

import math
from dataclasses import dataclass

from hbounds.settings import checked, flag, one_of, positive, setting, several, whole

_PART = checked(lambda x: 0 < x < 1, "is out of range; use a share above 0 and below 1")


@dataclass(frozen=True)
class TrainingSettings:
    steps: int | None = setting(whole(1))
    batch_size: int = setting(whole(1), 128)
    lr: tuple[float, ...] | None = setting(several(positive))
    attack_steps: int = setting(whole(1), 10)
    validation: float = setting(_PART, 0.2)
    dtype: str = setting(one_of("float32", "float64"), "float32")
    half_precision: bool = setting(flag, True)

    def steps_for(self, rows: int) -> int:
        """By default 50 passes over the data, within 600 to 6,000 steps."""
        return self.steps or min(6000, max(600, 100 * math.ceil(rows / self.batch_size / 2)))

    @property
    def candidates(self) -> int:
        """How many models are trained for each cell."""
        return len(self.lr) if self.lr else 1
