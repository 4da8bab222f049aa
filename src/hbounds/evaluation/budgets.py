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
    attack_steps: int = setting(whole(1), 20, "of each attack")
    restarts: int = setting(
        whole(1), 1, "random starts for each label's attack, and for each of the 9 closest rivals"
    )
    certify: bool = setting(
        flag,
        True,
        "certificates for networks, and `loss_branches`; a linear model's error is always exact",
    )
    certify_points: int | None = setting(
        whole(1), None, "certify only a seeded subsample of this size"
    )
    branches: int = setting(
        whole(0), 100_000, "branch-and-bound nodes for one model's error at one γ"
    )
    milp_programs: int = setting(whole(0), 20, "mixed-integer programs for one model at one γ")
    milp_nodes: int = setting(whole(1), 200, "for each of them")
    best_in_class: bool = setting(
        flag, True, "fit R*; otherwise its upper end is the sweep's best model"
    )
    fit_points: int | None = setting(whole(1), None, "fit R* on a seeded subsample of this size")
    fit_steps: int | None = setting(
        whole(1),
        None,
        "of that fit; otherwise 50 passes over its points, within 600 to 6,000, whatever "
        "`training` says",
    )
    calibrate: bool = setting(flag, True, "search each loss's calibration curve, up to 100 classes")
    loss_branches: int = setting(
        whole(0), 75_000, "nodes that narrow one model's adversarial surrogate risk"
    )
    bound_labels: int = setting(
        whole(0),
        9,
        "rivals at each point that the distribution bound solves for; 0 leaves that bound out",
    )
    mixed_attacks: int = setting(
        whole(0),
        2000,
        "pairs of a point and a label with an attack point of their own, for a lower end of R*",
    )
    meeting_points: int = setting(
        whole(0), 6400, "for each 2,048 evaluation points, for a lower end of R*"
    )
    queries: int = setting(
        whole(0), 100, "of the attack without gradients, on a network without a certificate"
    )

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
