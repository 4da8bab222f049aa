"""The frontier: at each level of surrogate estimation error, the worst member that a search finds.

For a level ε and the best member h*, the problem is

    maximize the target's risk of h,  subject to  R_ℓ(h) ≤ R_ℓ(h*) + ε.

No valid bound can lie below a member that is found. The search starts at h*, and descends on the
Lagrangian R_ℓ(h) − (the smoothed target's risk) / λ. The multiplier λ grows while the constraint is
broken, and shrinks while it is slack. The answer is the worst iterate that met the constraint.

With many features a member can err on single points and leave the others alone, which the smoothed
target does not find. So there the first steps push the points that are cheapest to get wrong.

The search proves nothing: its members are measured afterwards, like any other model.

A member that lies above a proved bound fails the cells of its set. The search is made for `linear`
and `relu` sets, and on large data it sees only a sample of the points.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.best_in_class.adversarial_descent import AdversarialDescent
from hbounds.best_in_class.member_risks import member_risks
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss, rival_differences
from hbounds.training.batches import Batch
from hbounds.training.block import Block, Gradients
from hbounds.training.mixing import loss_values
from hbounds.training.objectives import Objective
from hbounds.training.optimizer import per_cell


@dataclass(frozen=True)
class FrontierOptions:
    """All the numbers were found by trial."""

    steps: int = 200
    # One in so many steps attacks the members and reviews them, which costs more than a descent.
    review_period: int = 2
    adversarial_review_period: int = 3

    # Near its minimum a risk is about quadratic, so a level ε lets the scores move by about √ε.
    # These three are the values at ε = 1: the first two scale with √ε, and the third with 1/√ε.
    rate: float = 0.2  # the peak rate, over the root mean square of each layer's weights
    first_width: float = 0.8  # of the soft decision, over the spread of the scores
    first_multiplier: float = 0.5
    least_scale: float = 1e-3  # of those weights and that spread, so that a member at 0 can move

    narrowing: float = 0.03  # the last width over the first
    multiplier_rate: float = 0.2  # the most by which a review changes log λ
    # A loss that is flat on errors has no gradient to bring a member back within its level. A
    # review moves such a member by this share of the way to its last answer.
    retreat: float = 0.3

    few_features: int = 3  # with no more, single points are not pushed
    pushing_share: float = 0.6  # of the steps
    pushed_cost: float = 0.8  # what ties at those points would cost, over the level
    push_depth: float = 0.04  # the scale on which a push fades past its tie, over the first width

    # Where one member's rows have more values than this, the search sees a sample of the points.
    most_values: int = 2**16
    # Its members are then checked on all points, or against a fresh attack, and moved back towards
    # h*: at most so many times, and again only if they were above their level by this factor.
    corrections: int = 2
    tolerated_excess: float = 1.2


OPTIONS = FrontierOptions()
# With few features a network's worst members give up whole regions, which takes a bolder and longer
# search. Under an adversary that would cost too much.
_FOR_REGIONS = FrontierOptions(steps=400, rate=0.3)


@torch.no_grad()
def worst_members(
    best: Stack,
    losses: Sequence[Loss],
    distribution: Distribution,
    levels: Sequence[float],
) -> Stack:
    """For each of the `best` members in turn, the worst member found at each of the levels.

    A level is in units of a point's mean mass, which is 1 unless the loss is weighted.
    """
    options = _options_for(distribution)
    copied = [member for member in range(len(best)) for _ in levels]
    starts = best[copied]
    start_losses = [losses[member] for member in copied]
    mean_mass = distribution.mass.sum(-1).mean()
    start_levels = distribution.x.new_tensor(levels).repeat(len(best)) * mean_mass

    sample = _affordable_sample(distribution, options)
    found = _searched(starts, start_losses, sample, start_levels.float(), options)
    if len(sample.x) < len(distribution.x) or distribution.adversarial:
        least_risks = member_risks(best, losses, distribution)[copied]
        _correct_(found, starts, start_losses, distribution, least_risks, start_levels, options)
    return found.exactly_inside()


def _options_for(distribution: Distribution) -> FrontierOptions:
    has_few_features = distribution.x.shape[1] <= OPTIONS.few_features
    is_clean_network = not (distribution.hypothesis.closed_form or distribution.adversarial)
    return _FOR_REGIONS if has_few_features and is_clean_network else OPTIONS


def _affordable_sample(distribution: Distribution, options: FrontierOptions) -> Distribution:
    """Evenly spaced points, or if none of those has mass, the points that do."""
    pairs = int(distribution.mass.count_nonzero())
    values_per_pair = distribution.x.shape[1] + distribution.hypothesis.width(distribution.outputs)
    spacing = math.ceil(pairs * values_per_pair / options.most_values)
    sample = distribution[::spacing]
    return sample if sample.mass.any() else distribution[distribution.mass.any(-1)]


def _searched(
    starts: Stack,
    losses: Sequence[Loss],
    distribution: Distribution,
    levels: Tensor,
    options: FrontierOptions,
) -> Stack:
    """For each start, the worst iterate within its level."""
    adversarial = distribution.threat.gamma > 0
    period = options.adversarial_review_period if adversarial else options.review_period
    descent = AdversarialDescent(starts, losses, distribution, attack_period=period)
    descent.settle_adversary()

    mean_mass = distribution.mass.sum(-1).mean().float()
    score_moves = (levels / mean_mass).sqrt()
    rates = {
        name: options.rate * score_moves * size.clamp(min=options.least_scale)
        for name, size in descent.weight_sizes().items()
    }

    lagrangian = _Lagrangian(descent, starts, levels, score_moves, options)
    descent.run(lagrangian, rates, options.steps)
    return lagrangian.worst


class _Lagrangian(Objective):
    """R_ℓ(h) − (the smoothed target's risk) / λ. It also tunes λ, and keeps the `worst` members."""

    def __init__(
        self,
        descent: AdversarialDescent,
        starts: Stack,
        levels: Tensor,
        score_moves: Tensor,
        options: FrontierOptions,
    ) -> None:
        self.descent = descent
        self.levels = levels
        self.options = options
        self.target = descent.distribution.target
        gains = self.target.gain(descent.distribution.p)
        self.pair_gains = gains[descent.pairs.point, descent.pairs.label].float()
        first_scores = descent.attacked_scores()
        self.least_risks = descent.risks(first_scores)
        self.has_flats = levels.new_tensor([not loss.convex for loss in descent.losses]).bool()

        spreads = descent.clean_scores().std(-1).mean(-1).clamp(min=options.least_scale)
        self.widths = (options.first_width * score_moves * spreads)[:, None, None]
        self.multipliers = options.first_multiplier / score_moves
        self.worst = starts.to(torch.float64)
        self.least_earned = torch.full_like(levels, math.inf)
        self.pushed: Tensor | None = None
        if descent.pairs.x.shape[1] > options.few_features:
            self.pushed = self._cheapest_errors(first_scores)

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        def score_gradients(scores: list[Tensor]) -> list[Tensor]:
            (attacked_scores,) = scores
            if self.descent.adversary.attacks_at(batch.iteration):
                self._review(attacked_scores, batch.labels)
            of_surrogate = block.loss_gradient(batch, attacked_scores)
            return [of_surrogate - self._target_gradient(attacked_scores, batch)]

        return block.gradients(batch, [block.attacked(batch)], score_gradients)

    def _target_gradient(self, scores: Tensor, batch: Batch) -> Tensor:
        """That of the smoothed target's risk over λ, [cells, pairs, c]."""
        options = self.options
        progress = batch.iteration.progress
        if self.pushed is not None and progress < options.pushing_share:
            margins = (scores * self.pushed).sum(-1, keepdim=True)
            strength = (2 + margins / (options.push_depth * self.widths)).sigmoid()
            gradient = -self.pushed * strength
        else:
            widths = self.widths * options.narrowing**progress
            gradient = self.target.soft_gradient(scores / widths, batch.labels) / widths
        # The block weighs each pair by its mass, but the target weighs it by its gain.
        reweighting = (self.pair_gains / self.descent.pairs.mass)[:, None]
        return gradient * (reweighting / self.multipliers[:, None, None])

    def _cheapest_errors(self, scores: Tensor) -> Tensor:
        """e_y − e_j at the pairs whose label y should fall to the rival j, and elsewhere 0.

        They are those that lose the most gain for the cost of such a tie, as far as the level goes.
        """
        descent = self.descent
        labels = descent.adversary.one_hot_labels
        terms = rival_differences(scores, labels)
        margins, rivals = terms.kthvalue(self.target.picks, keepdim=True)
        directions = labels.scatter(-1, rivals, -1.0)
        tied = scores - margins / 2 * directions
        before, after = (loss_values(descent.losses, one, labels)[..., 0] for one in (scores, tied))

        can_fall = (margins[..., 0] > 0) & (self.pair_gains > 0)
        costs = (after - before).clamp(min=0) * descent.pairs.mass / descent.pairs.points
        costs = costs.where(can_fall, math.inf)
        # Of equal costs, as on a loss's flats, the least margin is the easiest to take away.
        by_margin = margins[..., 0].argsort(stable=True)
        prices = (costs / self.pair_gains).gather(1, by_margin)
        order = by_margin.gather(1, prices.argsort(stable=True))
        spent = costs.gather(1, order).cumsum(1).gather(1, order.argsort())
        return directions * (spent <= self.options.pushed_cost * self.levels[:, None])[..., None]

    def _review(self, scores: Tensor, one_hot_labels: Tensor) -> None:
        """Keep each member that is within its level and the worst so far, and update λ."""
        stack = self.descent.stack
        excess = self.descent.risks(scores) - self.least_risks
        violation = (excess / self.levels - 1).nan_to_num(1.0)  # a diverged member is outside

        earned = self._earned(scores, one_hot_labels)
        is_worst = (violation <= 0) & (earned < self.least_earned)
        self.least_earned = torch.where(is_worst, earned, self.least_earned)
        _move_towards_(self.worst, stack, shares=is_worst.float())

        log_change = self.options.multiplier_rate * violation.clamp(-1, 1)
        self.multipliers = self.multipliers * log_change.exp()
        is_stranded = self.has_flats & (violation > 0)
        _move_towards_(stack, self.worst, shares=torch.where(is_stranded, self.options.retreat, 0))

    def _earned(self, scores: Tensor, one_hot_labels: Tensor) -> Tensor:
        """The gain of the pairs whose label is picked, [cells]: the less, the higher the risk."""
        label_scores = (scores * one_hot_labels).sum(-1, keepdim=True)
        ranks = (scores >= label_scores).sum(-1)
        is_picked = ranks <= self.target.picks
        return is_picked.float() @ self.pair_gains


def _correct_(
    found: Stack,
    starts: Stack,
    losses: Sequence[Loss],
    distribution: Distribution,
    least_risks: Tensor,
    levels: Tensor,
    options: FrontierOptions,
) -> None:
    """Move the members that exceed their level on all points back towards their start.

    If the excess is quadratic in the distance, a share √(level / excess) of that distance is right.
    """
    to_check = list(range(len(found)))
    for _ in range(options.corrections):
        risks = member_risks(found[to_check], [losses[i] for i in to_check], distribution)
        excess = levels.clone()
        excess[to_check] = risks - least_risks[to_check]
        kept_shares = (levels / excess.maximum(levels)).sqrt().nan_to_num(0.0)
        _move_towards_(found, starts, shares=1 - kept_shares)

        to_check = (excess > options.tolerated_excess * levels).nonzero()[:, 0].tolist()
        if not to_check:
            break


def _move_towards_(models: Stack, others: Stack, shares: Tensor) -> None:
    """Move each model by its share [cells] of the way to the other. A convex set holds the way."""
    for name, parameter in models.parameters.items():
        share = per_cell(shares.to(parameter), like=parameter)
        moved = parameter.lerp(others.parameters[name].to(parameter), share)
        # A share of 0 must leave a model as it is, even if the other has diverged.
        parameter.copy_(torch.where(share > 0, moved, parameter))
