"""The config's `evaluation` section."""

from dataclasses import dataclass
from typing import Any

from hbounds.settings import flag, off_default, setting, whole

_FIT = ("best_in_class", "fit_points", "fit_steps")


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
