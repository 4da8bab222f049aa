"""From a stack to each model's `Measurement`: the half of an assessment that needs the models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hbounds.certificates.robustness import masks_gradients
from hbounds.core.interval import Interval
from hbounds.core.tensors import distinct_rows
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.lemmas import minimum_is_attained
from hbounds.evaluation.predictions import options, worst_regret
from hbounds.evaluation.results import Decisions, Measurement, Risk, Summary
from hbounds.evaluation.risks import Resumed, Risks, copies_of, examined, straight
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.targets.base import ZERO_ONE, balancing_weights
from hbounds.theory.envelope import Envelope
from hbounds.theory.minimal_risk import rounding_of


@torch.no_grad()
def measure(
    models: Stack,
    losses: Sequence[Loss],
    on: Distribution,
    settings: EvaluationSettings,
    resumed: Resumed = straight,
) -> list[Measurement]:
    """Of float64 models, with a loss for each; without `losses`, of the target alone.

    Only a stack of one can be `resumed`.
    """
    found = []
    gains = None if on.target.is_zero_one else on.target.gain(on.p).sum(-1).cpu().numpy()
    for cells in on.stacks(len(models), copies_of(on)):
        risks = examined(models[cells], losses[cells], on, settings, resumed)
        errors, robust = risks.target(on).numpy(), risks.robust.numpy()
        for cell, decision in enumerate(risks.decision.cpu().numpy()):
            decisions = Decisions(decision, Interval(*(end > 0 for end in robust[cell])))
            summary = _summary(risks, cell, on, bool(losses))
            target, surrogate, envelope = Risk.of(errors[cell], on.target_minimum), None, None
            if losses:
                own = losses[cells][cell], risks.surrogate[cell], on, settings.bound_labels
                surrogate, envelope = _surrogate(*own)
            found.append(Measurement(summary, decisions, target, surrogate, envelope, gains))
    return found


def _summary(risks: Risks, cell: int, on: Distribution, with_lemmas: bool) -> Summary:
    decision, (surely, possibly), target = risks.decision[cell], risks.robust[cell], on.target
    shares, gain = on.once(_balanced_shares), target.gain(on.p)
    stake, recalled = shares.sum(-1).mean(), target.of_taken(shares, decision)
    certain = target.earned(on.p, decision) == (1 if target.is_zero_one else gain.sum(-1))
    labels, each = target.labels(on.p), decision.reshape(len(decision), -1)
    errors = 1 - ZERO_ONE.earned(labels, ZERO_ONE.decide(risks.scores[cell, :, : labels.shape[1]]))
    kept = each[:, 0] < labels.shape[1]
    return Summary(
        clean_error=float(errors.mean()),
        abstention_rate=float((~kept).double().mean()) if target.actions else None,
        kept_error=float(errors[kept].mean()) if target.actions and kept.any() else None,
        balanced_error=[max(0.0, float(stake - (recalled * e).mean())) for e in (possibly, surely)],
        predicted_classes=len(distinct_rows(each.sort().values.double())[0]),
        separates=bool((certain & (target.margin(risks.scores[cell], decision) > 0)).all()),
        least_range=on.least_ranges[0],
        least_positive_range=on.least_ranges[1],
        minimum_attained=on.once(minimum_is_attained) if with_lemmas else None,
        worst_regret=on.once(worst_regret),
        masked_gradients=masks_gradients(risks.masked[cell]),
        constant_risks=target.constant_risks(on.p),
        weighted=on.weighted,
        uncovered=risks.uncovered,
    )


def _balanced_shares(on: Distribution) -> Tensor:
    labels = on.target.labels(on.p)
    weights = labels.new_tensor(balancing_weights(labels.cpu().numpy(), on.repeats))
    return on.target.over_actions(labels * weights)


def _surrogate(
    loss: Loss, conditional: Interval, on: Distribution, labels: int
) -> tuple[Risk, Envelope | None]:
    # A user's loss may give NaN on scores that no trial met. Nothing is then known of the risk.
    lo, hi = conditional.numpy()
    ends = Interval(np.fmax(lo, -np.inf), np.fmin(hi, np.inf))
    rounding = rounding_of(loss) * max(1.0, float(on.mass.sum(-1).max()))
    risk = replace(Risk.of(ends[0], on.minimum(loss), rounding), by_row=ends[1])
    return risk, on.once(options, loss, labels).envelope(*risk.regret) if labels else None
