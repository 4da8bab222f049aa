"""The config's `evaluation` section."""

from dataclasses import dataclass
from typing import Any

from hbounds.settings import flag, off_default, setting, whole

_ATTACK = (
    *("attack_steps", "restarts", "certify", "certify_points"),
    *("branches", "milp_programs", "milp_nodes", "queries"),
)
_FIT = ("best_in_class", "fit_points", "fit_steps")
_FIT_UNDER_ATTACK = ("loss_branches", "mixed_attacks", "meeting_points")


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
    loss_branches: int = setting(whole(0), 75_000)
    bound_labels: int = setting(whole(0), 9)
    mixed_attacks: int = setting(whole(0), 2000)
    meeting_points: int = setting(whole(0), 6400)
    queries: int = setting(whole(0), 100)

    def identity(self, gamma: float, own: bool) -> dict[str, Any]:
        """What an evaluation at this γ depends on. The surrogate is measured at a model's `own`."""
        keys = (
            *_ATTACK * bool(gamma),
            *["loss_branches"] * bool(gamma and own),
            *["bound_labels"] * own,
        )
        return {key: value for key, value in off_default(self).items() if key in keys}

    def fit_identity(self, gamma: float) -> dict[str, Any]:
        keys = (*_FIT, *_FIT_UNDER_ATTACK * bool(gamma))
        return {key: value for key, value in off_default(self).items() if key in keys}
