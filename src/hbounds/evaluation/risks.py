"""A model's target and surrogate risks on a finite distribution, as float64 intervals."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.adversary.attack import Attack, Budget
from hbounds.adversary.certifiers import certifier_of
from hbounds.adversary.robustness import masks_gradients
from hbounds.adversary.supremum import Rows
from hbounds.errors import Unsound
from hbounds.evaluation.budgets import EvaluationSettings
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.lemmas import minimum_is_attained
from hbounds.evaluation.measurement import Decisions, Measurement, Risk, Summary
from hbounds.evaluation.predictions import options, worst_regret
from hbounds.hypotheses.stack import Stack
from hbounds.interval import Interval
from hbounds.losses.base import Loss, expectation, margin, predict
from hbounds.theory.minimal_risk import rounding_of
from hbounds.theory.target import balancing_weights


@torch.no_grad()
def measure(
    model: Stack, loss: Loss | None, on: Distribution, settings: EvaluationSettings
) -> Measurement:
    """Of one float64 model; without a `loss`, of the target alone."""
    scores = on.scores(model)
    if not on.threat.gamma:
        return measure_scores(scores, loss, on, settings)
    count = len(on.x)
    generator = torch.Generator(on.x.device).manual_seed(0)
    attack = Attack(
        model, on.threat, settings.attack_steps, generator, settings.restarts, settings.queries
    )
    certify = torch.full((count,), certifier_of(model).always, device=on.x.device)
    if settings.certify:
        certify[np.random.default_rng(0).permutation(count)[: settings.certify_points]] = True
    share = settings.loss_branches * settings.certify / max(1, int(certify.sum()))
    budget = Budget(settings.branches, settings.milp_programs, settings.milp_nodes, share)
    parts = [
        _under_attack(attack, budget, loss, *chunk)
        for chunk in on.chunks(on.x, on.mass, on.target.gain(on.p), predict(scores), certify)
    ]
    masked, *ends = (torch.cat(column) for column in zip(*parts, strict=True))
    surrogate = Interval(*ends[2:]) if loss else None
    found = _assemble(scores, loss, on, settings, Interval(*ends[:2]), surrogate)
    return replace(found, summary=replace(found.summary, masked_gradients=masks_gradients(masked)))


@torch.no_grad()
def measure_scores(
    scores: Tensor, loss: Loss | None, on: Distribution, settings: EvaluationSettings
) -> Measurement:
    """Of scores [n, c] with no adversary, where both risks are exact."""
    surrogate = None
    if loss:
        parts = on.chunks(scores, on.mass, adversarial=False)
        surrogate = Interval.exact(torch.cat([loss.conditional_risk(*part) for part in parts]))
    robust = Interval.exact(torch.ones_like(on.p[:, 0]))
    return _assemble(scores, loss, on, settings, robust, surrogate)


def _under_attack(
    attack: Attack,
    budget: Budget,
    loss: Loss | None,
    x: Tensor,
    p: Tensor,
    gain: Tensor,
    predicted: Tensor,
    certify: Tensor,
) -> list[Tensor]:
    """Where gradients misled; both ends of robustness; given a loss, those of its risk."""
    certifier = certifier_of(attack.model)
    # Only the predicted label can be robust, and that matters only if it gains something.
    points = gain.gather(1, predicted[:, None])[:, 0].nonzero()[:, 0]
    ends, hint = [torch.zeros_like(p[:, 0]) for _ in range(2)], torch.zeros_like(x)
    masked = torch.zeros_like(certify)
    if len(points):
        found = certifier.robustness(attack, x[points], predicted[points], certify[points], budget)
        ends[0][points], ends[1][points] = (end.double() for end in found.robust)
        hint[points], masked[points] = found.z, False if found.masked is None else found.masked
    if loss is None:
        return [masked, *ends]
    points, labels = p.nonzero().T
    rows = Rows(x[points], one_hot(labels, p.shape[1]).to(p), p[points, labels], hint[points])
    supremum = certifier.supremum(attack, loss, rows, certify[points], budget)
    for end in supremum.checked("a loss's supremum over the ball"):
        ends.append(expectation(p, torch.zeros_like(p).index_put_((points, labels), end)))
    return [masked, *ends]


def _assemble(
    scores: Tensor,
    loss: Loss | None,
    on: Distribution,
    settings: EvaluationSettings,
    robust: Interval,
    surrogate: Interval | None,
) -> Measurement:
    predicted, over_ball = predict(scores), on.ranges.over_ball
    if on.threat.gamma:  # Lemma 11: where the ball holds a point whose scores are all 0, they tie
        robust = Interval(robust.lo, robust.hi * (over_ball.hi > 0))
        if (robust.lo > robust.hi).any():
            raise Unsound("a point is certified robust although all scores tie within its ball")
    error = Interval(
        *(on.target.conditional_risk(on.p, predicted, e) for e in (robust.hi, robust.lo))
    )
    earned, gain = on.p.gather(1, predicted[:, None])[:, 0], on.target.gain(on.p)
    weights = on.p.new_tensor(on.once(_balancing))
    stake, recalled = (on.p @ weights).mean(), earned * weights[predicted]
    decisions = Decisions(predicted.cpu().numpy(), Interval(*(e > 0 for e in robust.numpy())))
    certain = gain.gather(1, predicted[:, None])[:, 0] == (1 if on.target.plain else gain.sum(-1))
    gains = None if on.target.plain else gain.sum(-1).cpu().numpy()
    summary = Summary(
        clean_error=float(1 - earned.mean()),
        balanced_error=[
            max(0.0, float(stake - (recalled * end).mean())) for end in (robust.hi, robust.lo)
        ],
        predicted_classes=len(predicted.unique()),
        separates=bool((certain & (margin(scores, predicted) > 0)).all()),
        least_range=on.least_ranges[0],
        least_positive_range=on.least_ranges[1],
        worst_regret=on.once(worst_regret),
        minimum_attained=on.once(minimum_is_attained) if loss else None,
        constant_risks=on.target.constant_risks(on.p),
        weighted=on.weighted,
    )
    target = Risk.of(error.numpy(), on.target_minimum)
    if loss is None or surrogate is None:
        return Measurement(summary, decisions, target, None, None, gains)
    # A user's loss may give NaN on scores that no trial met. Nothing is then known of the risk.
    lo, hi = surrogate.numpy()
    rounding = rounding_of(loss) * max(1.0, float(on.mass.sum(-1).max()))
    conditional = Interval(np.fmax(lo, -np.inf), np.fmin(hi, np.inf))
    risk, envelope = Risk.of(conditional, on.minimum(loss), rounding), None
    if settings.bound_labels:
        envelope = on.once(options, loss, settings.bound_labels).envelope(*risk.regret)
    return Measurement(summary, decisions, target, risk, envelope, gains)


def _balancing(on: Distribution) -> np.ndarray:
    return balancing_weights(on.p.cpu().numpy(), on.repeats)
