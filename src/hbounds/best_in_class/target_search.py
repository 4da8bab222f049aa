"""A search for the member with the least target risk, which gives an upper end of the target's R*.

Decisions do not depend on the size of the scores, so the search leaves the set's norm bounds out.
It runs the usual `Trainer` up to three times:

1. *fit* two surrogates;
2. *explore* from the best of many random members, which can find regions that no surrogate favours;
3. *refine* the fits and the best explored member.

The last two descend on the target's risk with soft decisions, which harden as the steps go by, and
keep the iterate that is best by the true target. A network can hide its errors from their brief
attacks. So under an adversary it goes on with the search for `max/rho`, which on large scores is
the target. The search proves nothing: its member is measured afterwards, like any other model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hbounds.best_in_class.descent import best_member
from hbounds.best_in_class.ramp_search import RampSearch
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.quick_estimates import estimated_errors
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.losses.auxiliaries import Hinge, RhoMargin, Softplus
from hbounds.losses.families import MaxLoss, SumLoss
from hbounds.targets.base import Target
from hbounds.training.batches import Batch, Examples
from hbounds.training.block import Block, Gradients
from hbounds.training.objectives import PGD, Objective
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task

_CROSS_ENTROPY = MaxLoss(Softplus(), 1.0)
_SUM_HINGE = SumLoss(Hinge())
_MAX_RHO = MaxLoss(RhoMargin())


def _stage(steps: int, batch_size: int, attack_steps: int) -> TrainingSettings:
    return TrainingSettings(
        steps=steps, batch_size=batch_size, attack_steps=attack_steps, half_precision=False
    )


_FITTING = _stage(steps=200, batch_size=512, attack_steps=3)
_EXPLORING = _stage(steps=100, batch_size=256, attack_steps=1)
_REFINING = _stage(steps=150, batch_size=512, attack_steps=2)
_POLISHING = RampSearch(steps=600, rates=(0.05, 0.1, 0.2), checks=6)


@dataclass(frozen=True)
class TargetSearchOptions:
    """All the numbers were found by trial."""

    fitting: TrainingSettings = _FITTING
    exploring: TrainingSettings = _EXPLORING
    refining: TrainingSettings = _REFINING
    polishing: RampSearch = _POLISHING

    # The members of a descent take these in turn. A scale multiplies both the rate and the width.
    scales: tuple[float, ...] = (0.2, 0.5, 0.1, 0.03)
    first_width: float = 0.4  # of a soft decision at the scale 1, over the spread of the scores
    narrowing: float = 0.05  # the last width over the first
    # An adversary would wipe out a narrow region before it could grow. So in exploring, the attack
    # grows from nothing over this share of the steps.
    attack_ramp: float = 0.7

    checks: int = 10  # how often a descent looks at the true target
    checked_points: int = 5000  # on at most so many points
    draws_per_start: int = 16  # random members, of which the best is explored
    screened_points: int = 500  # on which they are compared
    # With many features and classes, chance finds nothing. Exploring is left out unless a random
    # member gets this share of the way from the best constant's risk to the fits'.
    least_promise: float = 1 / 3


OPTIONS = TargetSearchOptions()


class Searched(NamedTuple):
    """Two members of the set without its norm bounds."""

    best: Any  # the one with the least target risk that was met
    cross_entropy_fit: Any  # None where it is too far from the best to stand for it


@torch.no_grad()
def search_target(
    distribution: Distribution,
    starts: int,
    earlier: Searched | None = None,
    options: TargetSearchOptions = OPTIONS,
) -> Searched | None:
    """Search from the surrogates' fits, so many random `starts`, and an `earlier` search's best.

    It gives None if the set has no unbounded form, there are no starts, or no decision gains.
    """
    hypothesis = distribution.hypothesis.unbounded()
    if not (hypothesis and starts and distribution.target.gain(distribution.p).any()):
        return None
    distribution = replace(distribution, hypothesis=hypothesis, weighted=True, unpooled=None)

    learners = [Learner(loss, loss, seed=0) for loss in (_CROSS_ENTROPY, _SUM_HINGE)]
    fits = _task(learners, distribution, options.fitting, PGD).trainer().finished()
    is_attacked_network = distribution.adversarial and not hypothesis.closed_form
    cross_entropy_fit = None if is_attacked_network else fits[0]
    risks = estimated_errors(fits, distribution)
    if risks.min() <= distribution.target_minimum.lo.mean() + 1e-12:  # no function does better
        return Searched(best=fits[int(risks.argmin())], cross_entropy_fit=cross_entropy_fit)

    members = fits[[0, 0, 1, 1]]  # each fit at two of the scales
    random_members = _promising_members(distribution, starts, fits, options)
    if random_members is not None:
        smoothed = _SmoothedTarget(distribution.target, options, options.attack_ramp)
        explored = _best_iterate(random_members, distribution, options.exploring, smoothed)
        members = members.joined(*[explored] * len(options.scales))

    smoothed = _SmoothedTarget(distribution.target, options)
    refined = _best_iterate(members, distribution, options.refining, smoothed)
    if is_attacked_network and distribution.target.picks == 1:
        known = [refined, earlier.best] if earlier else [refined]
        scaled = [member.as_members_of(hypothesis, zero_sum=False) for member in known]
        (refined,) = options.polishing.minimizers([best_member(scaled, _MAX_RHO, distribution)])
    return Searched(best=refined, cross_entropy_fit=cross_entropy_fit)


def lead_of_search(
    found: Sequence[Searched], parts: Sequence[Distribution], options: TargetSearchOptions = OPTIONS
) -> float:
    """An estimate of how far the cross-entropy's fit is above the population's R* of the target.

    Each of two parts of the data was searched. A search's *lead* is the fit's risk less the best
    member's. It is too large on the search's own rows, and too small on the other part's. By the
    cube-root law (Kim and Pollard, 1990) these errors are as 3 to 1, so weights of 1 and 3 cancel
    them.
    """
    estimates = []
    for index, part in enumerate(parts):
        rows = part.at_most(options.checked_points)
        lead_of_own_search = _lead(found[index], rows)
        lead_of_other_search = _lead(found[1 - index], rows)
        estimates.append((lead_of_own_search + 3 * lead_of_other_search) / 4)
    sizes = [min(len(part.x), options.checked_points) for part in parts]
    return max(0.0, float(np.average(estimates, weights=sizes)))


def _lead(searched: Searched, distribution: Distribution) -> float:
    both = searched.cross_entropy_fit.joined(searched.best)
    fit_risk, best_risk = estimated_errors(both, distribution).tolist()
    return fit_risk - best_risk


@dataclass(frozen=True)
class _SmoothedTarget(Objective):
    """The target's risk at the attacked point, with soft decisions on standardized scores.

    A cell's loss serves only to steer its attack and to give its scale. The attack grows from
    nothing over the first share `attack_ramp` of the steps.
    """

    target: Target
    options: TargetSearchOptions
    attack_ramp: float = 0.0

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        progress = batch.iteration.progress
        first_widths = [self.options.first_width * (loss.scale or 1.0) for loss in block.losses]
        widths = self.options.narrowing**progress * batch.x.new_tensor(first_widths)[:, None, None]

        def score_gradients(scores: list[Tensor]) -> list[Tensor]:
            standardized = _standardized(scores[0])
            gradient = self.target.soft_gradient(standardized / widths, batch.labels)
            # The part along the scores would only stretch them, which changes no decision.
            stretch = (gradient * standardized).mean((1, 2), keepdim=True)
            return [(gradient - stretch * standardized) / widths]

        x = block.attacked(batch)
        if progress < self.attack_ramp:
            x = batch.x.lerp(x, progress / self.attack_ramp)
        return block.gradients(batch, [x], score_gradients)


def _standardized(scores: Tensor) -> Tensor:
    """Scores [cells, n, c] with a mean of 0 in each row, and a mean square of 1 in each cell."""
    centred = scores - scores.mean(-1, keepdim=True)
    spread = centred.square().mean((1, 2), keepdim=True).sqrt()
    return centred / spread.clamp(min=1e-12)


def _best_iterate(
    members: Stack,
    distribution: Distribution,
    settings: TrainingSettings,
    objective: _SmoothedTarget,
) -> Any:
    """Descend from all the members, and give the one iterate that is best by the true target."""
    options = objective.options
    learners = []
    for index, member in enumerate(members):
        margin_loss = MaxLoss(Hinge(options.scales[index % len(options.scales)]))
        learners.append(Learner(margin_loss, margin_loss, seed=0, start=member))
    trainer = _task(learners, distribution, settings, objective).trainer()
    checked_rows = distribution.at_most(options.checked_points).to(trainer.dtype)

    best = members[0]
    least_risk = math.inf
    for step in range(0, trainer.steps + 1, trainer.steps // options.checks):
        trainer.advance_to(step)
        if step < objective.attack_ramp * trainer.steps:
            continue
        risks = estimated_errors(trainer.stack, checked_rows)
        if risks.min() < least_risk:
            least_risk = float(risks.min())
            best = trainer.stack[int(risks.argmin())].to(torch.float64)
    return best


def _promising_members(
    distribution: Distribution, count: int, fits: Stack, options: TargetSearchOptions
) -> Stack | None:
    """The best `count` of many random members, without an adversary; None if none has promise."""
    screened = distribution.at_most(options.screened_points)
    screened = replace(screened, threat=replace(distribution.threat, gamma=0.0))
    members = _random_members(distribution, screened.x, options.draws_per_start * count)

    risks = estimated_errors(members, screened)
    constant_risk = distribution.target.constant_risk(screened.p)
    fitted_risk = estimated_errors(fits, screened).min()
    if constant_risk - risks.min() < options.least_promise * (constant_risk - fitted_risk):
        return None
    return members[risks.argsort(stable=True)[:count].tolist()]


def _random_members(distribution: Distribution, sample: Tensor, count: int) -> Stack:
    """Each first layer has a spread of 1 on the `sample`, and each unit is 0 at a random point."""
    hypothesis = distribution.hypothesis
    geometry = Geometry.of(distribution.x, distribution.outputs)
    seeds = list(range(count))
    zero_sum = [False] * count
    fresh = hypothesis.stack_class().fresh
    members = fresh(hypothesis, distribution.threat.norm, geometry, seeds, zero_sum)
    members = members.to(distribution.x.device)

    weights = members.parameters["weight"]
    biases = members.parameters["bias"]
    zero_points = np.random.default_rng(0).integers(len(distribution.x), size=biases.shape)
    for weight, bias, points in zip(weights, biases, zero_points, strict=True):
        spread = (sample @ weight.T).std(correction=0)
        weight /= spread.clamp(min=1e-6)
        bias.copy_(-(weight * distribution.x[points]).sum(-1))
    return members.exactly_inside()


def _task(
    learners: list[Learner],
    distribution: Distribution,
    settings: TrainingSettings,
    objective: Objective,
) -> Task:
    return Task(
        hypothesis=distribution.hypothesis,
        learners=learners,
        examples=Examples(distribution.x, distribution.mass),
        threat=distribution.threat,
        settings=settings,
        objective=objective,
    )
