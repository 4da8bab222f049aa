"""Models' risks on the validation part, by which candidates are chosen."""

from collections.abc import Sequence

from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.measure import measure
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.evaluation.training_history import estimates_on_own_rows
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.candidates import ValidationScore


def validation_risks(
    models: Stack, distribution: Distribution, settings: EvaluationSettings
) -> list[float]:
    """For `select`: each model's target risk under evaluation's attack, without certificates."""
    attack_alone = settings.attack_alone(distribution.threat.gamma)
    measurements = measure(models, [], distribution, attack_alone)
    return [measurement.target.risk.lo for measurement in measurements]


def quick_validation_scores(
    models: Stack, losses: Sequence[Loss], rows: Sequence[Distribution], diverged: Sequence[bool]
) -> list[ValidationScore]:
    """For a list of `lr`: each model's score on its own rows, under a brief attack."""
    estimates = estimates_on_own_rows(models, losses, rows)
    return [
        ValidationScore(
            finished_runs=0 if has_diverged else 1,
            target_risk=estimate.target,
            surrogate_risk=estimate.surrogate,
        )
        for estimate, has_diverged in zip(estimates, diverged, strict=True)
    ]
