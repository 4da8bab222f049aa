"""A model's target and surrogate risks on a finite distribution, as float64 intervals."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hbounds.adversary import supremum
from hbounds.adversary.robustness import Allowance, robustness
from hbounds.adversary.search import Search
from hbounds.adversary.threat import Threat
from hbounds.evaluation.measurement import Measurement, Risk, Summary
from hbounds.experiment.sections import EvaluationSettings
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Stack
from hbounds.interval import Interval
from hbounds.losses.base import Loss, expectation, margin, predict
from hbounds.theory.minimal_risk import ScoreRange, surrogate_minimum, target_minimum

_CHUNK = 2**21  # values in the largest tensor of an evaluation; a GPU takes 32 times as many


@dataclass(frozen=True)
class Distribution:
    """Equally weighted points x [n, d] with p [n, c], as a set and an adversary meet them."""

    x: Tensor
    p: Tensor
    hypothesis: HypothesisSet
    threat: Threat
    _minima: dict[Loss, Interval] = field(default_factory=dict)

    @cached_property
    def score_range(self) -> Tensor:
        return self.hypothesis.score_range(BALLS[self.threat.norm].size(self.x)[:, 0])

    @cached_property
    def reach(self) -> ScoreRange:
        over_ball = Interval.exact(self.score_range)
        if self.threat.gamma and math.isfinite(self.hypothesis.origin_range):
            over_ball = Interval(*map(self.hypothesis.score_range, self.threat.least_size(self.x)))
        return ScoreRange(over_ball, self.hypothesis.origin_range, self.threat.gamma > 0)

    def minimum(self, loss: Loss) -> Interval:
        if loss not in self._minima:
            self._minima[loss] = _numpy(surrogate_minimum(loss, self.p, self.reach))
        return self._minima[loss]

    def chunks(self, *tensors: Tensor, adversarial: bool = True) -> list[tuple[Tensor, ...]]:
        """Tensors over the points, cut so that evaluation stays within a fixed memory."""
        features, classes = self.x.shape[1], self.p.shape[1]
        width = max(features, self.hypothesis.width(classes))
        values = classes * max(classes, width if adversarial else width // classes)
        rows = max(1, _CHUNK * (32 if self.x.is_cuda else 1) // values)
        return list(zip(*(tensor.split(rows) for tensor in tensors), strict=True))

    def scores(self, model: Stack) -> Tensor:
        if self.hypothesis.tabular:
            return model.scores(self.x[None])[0]
        parts = self.chunks(self.x, adversarial=False)
        return torch.cat([model.scores(x[None])[0] for (x,) in parts])


@torch.no_grad()
def measure(
    model: Stack, loss: Loss | None, on: Distribution, settings: EvaluationSettings
) -> Measurement:
    """Of one float64 model; without a `loss`, of the target alone."""
    scores = on.scores(model)
    if not on.threat.gamma:
        return measure_scores(scores, loss, on)
    count = len(on.x)
    generator = torch.Generator(on.x.device).manual_seed(0)
    search = Search(model, on.threat, settings.attack_steps, generator)
    allowance = Allowance(settings.branches, settings.milp_programs, settings.milp_nodes)
    certify = torch.zeros(count, dtype=torch.bool, device=on.x.device)
    if isinstance(model, LinearStack):  # the closed form is cheaper than any attack
        certify[:] = True
    elif settings.certify:
        certify[np.random.default_rng(0).permutation(count)[: settings.certify_points]] = True
    parts = [
        _under_attack(search, loss, x, p, predicted, chosen, settings.restarts, allowance)
        for x, p, predicted, chosen in on.chunks(on.x, on.p, predict(scores), certify)
    ]
    ends = [torch.cat(column) for column in zip(*parts, strict=True)]
    return _assemble(scores, loss, on, Interval(*ends[:2]), Interval(*ends[2:]) if loss else None)


def measure_scores(scores: Tensor, loss: Loss | None, on: Distribution) -> Measurement:
    """Of scores [n, c] with no adversary, where both risks are exact."""
    surrogate = None
    if loss:
        parts = on.chunks(scores, on.p, adversarial=False)
        surrogate = Interval.exact(torch.cat([loss.conditional_risk(*part) for part in parts]))
    return _assemble(scores, loss, on, Interval.exact(torch.ones_like(on.p[:, 0])), surrogate)


def _under_attack(
    search: Search,
    loss: Loss | None,
    x: Tensor,
    p: Tensor,
    predicted: Tensor,
    certify: Tensor,
    restarts: int,
    allowance: Allowance,
) -> list[Tensor]:
    """Both ends of whether the prediction is robust and, given a loss, of its conditional risk."""
    # Only the predicted label can be robust, and that matters only if it can occur.
    rows = p.gather(1, predicted[:, None])[:, 0].nonzero()[:, 0]
    ends, hint = [torch.zeros_like(p[:, 0]) for _ in range(2)], torch.zeros_like(x)
    if len(rows):
        found = robustness(search, x[rows], predicted[rows], certify[rows], restarts, allowance)
        ends[0][rows], ends[1][rows] = (end.double() for end in found.robust)
        hint[rows] = found.z
    if loss is None:
        return ends
    upper = supremum.upper_ends(search, loss, x, (p > 0) & certify[:, None])
    lower = upper
    if not supremum.has_closed_form(type(search.model), loss):
        rows, labels = p.nonzero().T
        own = torch.eye(p.shape[1], dtype=p.dtype, device=p.device)[labels]
        lower = torch.zeros_like(p)
        lower[rows, labels] = supremum.attained(
            search, loss, x[rows], own, hint[rows], restarts
        ).value
    # Where the two ends meet, rounding can leave them in either order.
    return [*ends, expectation(p, lower), expectation(p, upper.maximum(lower))]


def _assemble(
    scores: Tensor,
    loss: Loss | None,
    on: Distribution,
    robust: Interval,
    surrogate: Interval | None,
) -> Measurement:
    predicted = predict(scores)
    earned = on.p.gather(1, predicted[:, None])[:, 0]
    over_ball = on.reach.over_ball
    if on.threat.gamma:  # Lemma 11: where the ball holds a point whose scores are all 0, they tie
        robust = Interval(*(end * (over_ball.hi > 0) for end in robust))
    error = Interval(1 - earned * robust.hi, 1 - earned * robust.lo)
    mass = on.p.sum(0)
    recalled = torch.bincount(predicted, earned * robust.lo, len(mass))
    summary = Summary(
        clean_error=float(1 - earned.mean()),
        balanced_error=float(1 - (recalled / mass)[mass > 0].mean()),
        standard_error=float(error.hi.std(correction=0)) / math.sqrt(len(scores)),
        predicted_classes=len(predicted.unique()),
        separates=bool(((earned == 1) & (margin(scores, predicted) > 0)).all()),
        least_range=float(on.score_range.min()),
        least_positive_range=float(
            over_ball.lo[over_ball.hi > 0].min() if over_ball.hi.any() else 0
        ),
    )
    target = Risk.of(_numpy(error), _numpy(target_minimum(on.p, on.reach)))
    if loss is None or surrogate is None:
        return Measurement(summary, target, None)
    # A user's loss may give NaN on scores that no trial met. Nothing is then known of the risk.
    lo, hi = _numpy(surrogate)
    conditional, minimum = Interval(np.fmax(lo, -np.inf), np.fmin(hi, np.inf)), on.minimum(loss)
    # The model is a member too, which matters where C* was found by search.
    minimum = Interval(minimum.lo, np.minimum(minimum.hi, np.maximum(conditional.hi, minimum.lo)))
    return Measurement(summary, target, Risk.of(conditional, minimum))


def _numpy(interval: Interval) -> Interval:
    return Interval(interval.lo.cpu().numpy(), interval.hi.cpu().numpy())
