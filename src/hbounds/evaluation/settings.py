"""The config's `evaluation` section."""

from dataclasses import dataclass
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.settings import (
    flag,
    key,
    magnitude,
    off_default,
    one_or_list,
    schema_of,
    several,
    takes,
    whole,
)
from hbounds.training.settings import TrainingSettings

_CERTIFY = ("certify", "certify_points", "branches", "milp_programs", "milp_nodes")
_ATTACK = ("attack_steps", "restarts", "queries", *_CERTIFY)
_FIT = ("best_in_class", "fit_points", "fit_steps", "starts", "frontier")
_FIT_UNDER_ATTACK = ("loss_branches", "mixed_attacks", "meeting_points")
_MOST_LEVELS = 20


@takes(**one_or_list(schema_of(magnitude)))
def _levels(value: object) -> tuple[float, ...]:
    levels = () if value in ([], ()) else tuple(sorted(several(magnitude)(value)))
    if len(levels) > _MOST_LEVELS:
        raise InputError(f"has {len(levels)} levels; give at most {_MOST_LEVELS}")
    return levels


@dataclass(frozen=True)
class EvaluationSettings:
    attack_steps: int = key(whole(1), "of each attack", 20)
    restarts: int = key(whole(1), "for each label, and for each of the 9 closest rivals", 1)
    certify: bool = key(flag, "a network's error, and spend `loss_branches`", True)
    certify_points: int | None = key(whole(1), "certify only a seeded subsample of this size")
    branches: int = key(whole(0), "nodes of the certificate of one model's error at one γ", 100_000)
    milp_programs: int = key(whole(0), "mixed-integer programs for one model at one γ", 20)
    milp_nodes: int = key(whole(1), "for each of them", 200)
    best_in_class: bool = key(flag, "fit R* and the reference; else use the best model", True)
    fit_points: int | None = key(whole(1), "fit R* on a seeded subsample of this size")
    fit_steps: int | None = key(
        whole(1), "of the reference and of that fit; else as in training, and half of it"
    )
    starts: int = key(whole(0), "random ones, of the search for the target's R*; 0 omits it", 16)
    frontier: tuple[float, ...] = key(
        _levels, "its levels of surrogate estimation error; `[]` omits it", (0.003, 0.03, 0.3)
    )
    calibrate: bool = key(flag, "search each loss's calibration curve, up to 100 classes", True)
    loss_branches: int = key(whole(0), "nodes that narrow a surrogate risk at γ > 0", 75_000)
    bound_labels: int = key(
        whole(0), "rivals that the distribution bound solves for; 0 omits it", 9
    )
    mixed_attacks: int = key(
        whole(0), "attacks beyond one for each point, for R*'s lower end", 4000
    )
    meeting_points: int = key(whole(0), "for each 2,048 points, for R*'s lower end", 6400)
    queries: int = key(whole(0), "without gradients, on your network", 100)

    def identity(self, gamma: float, own: bool) -> dict[str, Any]:
        """What an evaluation at this γ depends on. The surrogate is measured at a model's `own`."""
        keys = [*_ATTACK] if gamma else []
        if own:
            keys += ["bound_labels", "loss_branches"] if gamma else ["bound_labels"]
        return {name: value for name, value in off_default(self).items() if name in keys}

    def attack_alone(self) -> "EvaluationSettings":
        return EvaluationSettings(self.attack_steps, self.restarts, False, queries=self.queries)

    def fit_training(self, rows: int, warm: bool) -> TrainingSettings:
        """A `warm` fit starts from the reference. Its risk is an end of R*, so it attacks more."""
        usual = TrainingSettings()
        steps = self.fit_steps or usual.steps_for(rows) // (1 + warm)
        if warm:
            return TrainingSettings(steps=steps, batch_size=2 * usual.batch_size, attack_steps=5)
        return TrainingSettings(steps=steps, attack_steps=3)

    def fit_identity(self, gamma: float) -> dict[str, Any]:
        keys = _FIT + _FIT_UNDER_ATTACK if gamma else _FIT
        return {name: value for name, value in off_default(self).items() if name in keys}
