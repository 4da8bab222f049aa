"""The config's `evaluation` section: the budgets of attacks, certificates and fits.

To add a key:

1. Add a field below, such as `tries: Count = key(6, "points at which the lemmas are tried")`.
   It then enters the id of every evaluation, fit and calibration curve, so changing it redoes them.
2. Add its default to `tests/config/test_evaluation_keys.py`. That default must give the results
   that are already stored; if it does not, raise the stage's `REVISIONS` in `config/grid.py`.
3. Run `python -m hbounds.config.schema`, which rewrites the schema and `config/README.md`.

`enters` and `only_under_attack` merely save work, and can be left out. If they leave out a stage
that reads the key, that test says which.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator

from hbounds.core.errors import InputError
from hbounds.core.settings import Stage, identity_of, key
from hbounds.core.validation import Count, CountOrZero, Magnitude, NoneOrSeveral, Switch
from hbounds.training.settings import TrainingSettings

_MOST_LEVELS = 20  # of the frontier; each is a search of its own


def _sorted_levels(levels: tuple[float, ...]) -> tuple[float, ...]:
    if len(levels) > _MOST_LEVELS:
        raise InputError(f"has {len(levels)} levels; give at most {_MOST_LEVELS}")
    return tuple(sorted(levels))


@dataclass(frozen=True)
class EvaluationSettings:
    # Attacks, which give the lower end of an adversarial risk.
    attack_steps: Count = key(
        20,
        "steps of each attack",
        enters=Stage.EVALUATION | Stage.VALIDATION,
        only_under_attack=True,
    )
    restarts: Count = key(
        1,
        "attacks for each label, and for each of the 9 closest rivals",
        enters=Stage.EVALUATION | Stage.VALIDATION,
        only_under_attack=True,
    )
    queries: CountOrZero = key(
        100,
        "queries of the attack without gradients, on your network",
        enters=Stage.EVALUATION | Stage.VALIDATION,
        only_under_attack=True,
    )

    # Certificates, which give its upper end.
    certify: Switch = key(
        True,
        "certify a network's error, and spend `loss_branches`",
        enters=Stage.EVALUATION,
        only_under_attack=True,
    )
    certify_points: Count | None = key(
        None,
        "certify only a seeded subsample of this size",
        enters=Stage.EVALUATION,
        only_under_attack=True,
    )
    branches: CountOrZero = key(
        100_000,
        "nodes of the certificate of one model's error at one γ; "
        "for your network, a node is 2²² multiplications",
        enters=Stage.EVALUATION,
        only_under_attack=True,
    )
    milp_programs: CountOrZero = key(
        20,
        "mixed-integer programs for one model at one γ",
        enters=Stage.EVALUATION,
        only_under_attack=True,
    )
    milp_nodes: Count = key(
        200,
        "nodes of each mixed-integer program",
        enters=Stage.EVALUATION,
        only_under_attack=True,
    )
    loss_branches: CountOrZero = key(
        75_000,
        "nodes that narrow a surrogate risk at γ > 0",
        enters=Stage.SURROGATE | Stage.FIT,
        only_under_attack=True,
    )

    # The best-in-class risk R*.
    best_in_class: Switch = key(
        True, "fit R* and the reference; else use the best model", enters=Stage.FIT
    )
    fit_points: Count | None = key(
        None, "fit R* on a seeded subsample of this size", enters=Stage.FIT
    )
    fit_steps: Count | None = key(
        None,
        "steps of the reference and of the fit of R*; else as in training, and half of that",
        enters=Stage.FIT,
    )
    starts: CountOrZero = key(
        16, "random starts of the search for the target's R*; 0 omits it", enters=Stage.FIT
    )
    frontier: Annotated[NoneOrSeveral[Magnitude], AfterValidator(_sorted_levels)] = key(
        (0.003, 0.03, 0.3),
        "the frontier's levels of surrogate estimation error; `[]` omits it",
        enters=Stage.FIT,
    )
    mixed_attacks: CountOrZero = key(
        4000,
        "attacks beyond one for each point, for R*'s lower end",
        enters=Stage.FIT,
        only_under_attack=True,
    )
    meeting_points: CountOrZero = key(
        6400,
        "meeting points for each 2,048 points, for R*'s lower end",
        enters=Stage.FIT,
        only_under_attack=True,
    )

    # Bounds that are computed, where the others are cited.
    bound_labels: CountOrZero = key(
        9, "rivals that the distribution bound solves for; 0 omits it", enters=Stage.SURROGATE
    )
    calibrate: Switch = key(
        True, "search each loss's calibration curve, up to 100 classes", enters=Stage.NONE
    )

    def identity(self, stage: Stage, gamma: float) -> dict[str, Any]:
        """The keys that enter the id of a record of that stage at this γ, with their values."""
        return identity_of(self, stage, attacked=gamma > 0)

    def seen_by(self, stage: Stage, gamma: float) -> "EvaluationSettings":
        """What a job is given: every key that its record's id does not hold is at its default."""
        return type(self)(**self.identity(stage, gamma))

    def attack_alone(self, gamma: float) -> "EvaluationSettings":
        """The settings of a measurement on the validation part, which needs no certificates."""
        return replace(self.seen_by(Stage.VALIDATION, gamma), certify=False)

    def fit_training(self, rows: int, warm: bool) -> TrainingSettings:
        """How the reference is trained on so many rows or, if `warm`, the fit that starts from it.

        The warm fit's risk is the upper end of R*, so it takes larger batches and attacks harder.
        """
        usual = TrainingSettings()
        usual_steps = usual.steps_for(rows)
        if not warm:
            return TrainingSettings(steps=self.fit_steps or usual_steps, attack_steps=3)
        steps = self.fit_steps or usual_steps // 2
        return TrainingSettings(steps=steps, batch_size=2 * usual.batch_size, attack_steps=5)
