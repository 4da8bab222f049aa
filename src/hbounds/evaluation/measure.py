"""From a stack to each model's `Measurement`: the half of an assessment that needs the models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hbounds.certificates.robustness import masks_gradients
from hbounds.core.distinct_rows import distinct_rows
from hbounds.core.interval import Interval
from hbounds.evaluation.adversarial_risks import (
    RowsToDo,
    adversarial_risks,
    all_rows,
    copies_of_point,
)
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.distribution_bound import options, worst_regret
from hbounds.evaluation.lemmas import minimum_is_attained
from hbounds.evaluation.results import Decisions, Measurement, Risk, Summary
from hbounds.evaluation.risks import Risks
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.targets.base import ZERO_ONE, balancing_weights
from hbounds.theory.minimal_risk import rounding_of


@torch.no_grad()
def measure(
    models: Stack,
    losses: Sequence[Loss],
    distribution: Distribution,
    settings: EvaluationSettings,
    rows_to_do: RowsToDo = all_rows,
) -> list[Measurement]:
    """Of float64 models, with a loss for each; without `losses`, of the target alone.

    Only a stack of one can resume, by `rows_to_do`.
    """
    measurements = []
    for cells in distribution.stacks(len(models), copies_of_point(distribution)):
        risks = adversarial_risks(models[cells], losses[cells], distribution, settings, rows_to_do)
        for cell in range(len(risks.scores)):
            loss = losses[cells][cell] if losses else None
            measurements.append(_measurement(risks[cell], loss, distribution, settings))
    return measurements


def _measurement(
    risks: Risks, loss: Loss | None, distribution: Distribution, settings: EvaluationSettings
) -> Measurement:
    """Of one model."""
    robust = risks.robust.numpy()
    decisions = Decisions(risks.decision.cpu().numpy(), Interval(robust.lo > 0, robust.hi > 0))
    measurement = Measurement(
        summary=_summary(risks, distribution),
        decisions=decisions,
        target=Risk.of(risks.target(distribution).numpy(), distribution.target_minimum),
        surrogate=None,
        gains=distribution.once(_total_gains),
        shifted_mass=distribution.once(_shifted_mass),
    )
    if loss is None:
        return measurement

    surrogate = _surrogate_risk(loss, risks.surrogate, distribution)
    envelope = None
    if settings.bound_labels:
        choices = distribution.once(options, loss, settings.bound_labels)
        envelope = choices.envelope(*surrogate.regret)
    summary = replace(measurement.summary, minimum_attained=distribution.once(minimum_is_attained))
    return replace(measurement, summary=summary, surrogate=surrogate, envelope=envelope)


def _surrogate_risk(loss: Loss, conditional: Interval, distribution: Distribution) -> Risk:
    """From its conditional risks [2, n]: under the pooled p, and under each row's own labels."""
    # A user's loss may give NaN on scores that no trial met. Nothing is then known of the risk.
    lower, upper = conditional.numpy()
    known = Interval(np.fmax(lower, -np.inf), np.fmin(upper, np.inf))
    largest_mass = float(distribution.mass.sum(-1).max())
    rounding = rounding_of(loss) * max(1.0, largest_mass)
    risk = Risk.of(known[0], distribution.minimum(loss), rounding)
    return replace(risk, by_row=known[1])


def _summary(risks: Risks, distribution: Distribution) -> Summary:
    target = distribution.target
    labels = target.labels(distribution.p)
    classes = labels.shape[1]
    predicted_labels = ZERO_ONE.decide(risks.scores[:, :classes])
    errors = ZERO_ONE.conditional_risk(labels, predicted_labels)
    actions = risks.decision.reshape(len(labels), -1)  # [n, picks]
    distinct_decisions, _, _ = distinct_rows(actions.sort().values.double())
    rows_left_out, loss_rows_left_out = risks.left_out.sum(-1).tolist()

    summary = Summary(
        clean_error=float(errors.mean()),
        balanced_error=_balanced_error(risks, distribution),
        predicted_classes=len(distinct_decisions),
        separates=_separates(risks, distribution),
        least_range=distribution.least_range,
        least_positive_range=distribution.least_positive_range,
        worst_regret=distribution.once(worst_regret),
        masked_gradients=masks_gradients(risks.masked),
        constant_risks=target.constant_risks(distribution.p),
        weighted=distribution.weighted,
        uncovered=risks.uncovered,
        rows_left_out=rows_left_out,
        loss_rows_left_out=loss_rows_left_out,
    )
    if not target.actions:
        return summary
    handed_over = risks.decision >= classes
    kept_error = None if handed_over.all() else float(errors[~handed_over].mean())
    return replace(
        summary, abstention_rate=float(handed_over.double().mean()), kept_error=kept_error
    )


def _balanced_error(risks: Risks, distribution: Distribution) -> list[float]:
    """Both ends of the error with every class weighed equally."""
    weights = distribution.once(_balanced_weights)
    stake = weights.sum(-1).mean()
    earned = distribution.target.of_taken(weights, risks.decision)
    lower = stake - (earned * risks.robust.hi).mean()
    upper = stake - (earned * risks.robust.lo).mean()
    return [max(0.0, float(lower)), max(0.0, float(upper))]  # a perfect model's may round below 0


def _separates(risks: Risks, distribution: Distribution) -> bool:
    """Whether at every point the decision earns all that there is to gain, by a positive margin."""
    target = distribution.target
    earned = target.earned(distribution.p, risks.decision)
    everything = 1 if target.is_zero_one else target.gain(distribution.p).sum(-1)
    margins = target.margin(risks.scores, risks.decision)
    return bool(((earned == everything) & (margins > 0)).all())


def _balanced_weights(distribution: Distribution) -> Tensor:
    """The balanced error's gains, [n, outputs]."""
    labels = distribution.target.labels(distribution.p)
    weights = balancing_weights(labels.cpu().numpy(), distribution.repeats)
    return distribution.target.over_actions(labels * labels.new_tensor(weights))


def _shifted_mass(distribution: Distribution) -> np.ndarray | None:
    if distribution.weighted or not distribution.target.surrogate_shares:
        return None
    return distribution.mass.sum(-1).cpu().numpy()


def _total_gains(distribution: Distribution) -> np.ndarray | None:
    """Z at each point, by which a bound carries over to another target. For 0/1 it is left out."""
    if distribution.target.is_zero_one:
        return None
    return distribution.target.gain(distribution.p).sum(-1).cpu().numpy()
