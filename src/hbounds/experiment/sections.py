"""The config's `training`, `evaluation` and `resources` sections."""

import math
from dataclasses import dataclass
from typing import Any

from hbounds.settings import checked, flag, off_default, one_of, positive, setting, several, whole

_PART = checked(lambda x: 0 < x < 1, "is out of range; use a share above 0 and below 1")
_FIT = ("best_in_class", "fit_points", "fit_steps")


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


@dataclass(frozen=True)
class EvaluationSettings:
    attack_steps: int = setting(whole(1), 20)
    restarts: int = setting(whole(1), 1)
    certify: bool = setting(flag, True)
    certify_points: int | None = setting(whole(1))
    branches: int = setting(whole(0), 100_000)
    milp_programs: int = setting(whole(0), 20)
    milp_nodes: int = setting(whole(1), 200)
    best_in_class: bool = setting(flag, True)
    fit_points: int | None = setting(whole(1))
    fit_steps: int | None = setting(whole(1))
    calibrate: bool = setting(flag, True)

    def identity(self, gamma: float) -> dict[str, Any]:
        """The settings that an evaluation at this γ depends on."""
        return off_default(self, "calibrate", *_FIT) if gamma else {}

    def fit_identity(self) -> dict[str, Any]:
        return {key: value for key, value in off_default(self).items() if key in _FIT}


@dataclass(frozen=True)
class Resources:
    """How work is cut up and run. None of it enters a stored id."""

    gpu: bool = setting(flag, False)  # `device: cuda` implies it
    threads: int = setting(whole(1), 1)
    job_minutes: float = setting(positive, 10.0)
    stack_mb: int = setting(whole(1), 512)
    checkpoint_seconds: float = setting(positive, 60.0)
