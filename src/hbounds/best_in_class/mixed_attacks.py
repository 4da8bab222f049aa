"""A lower end of R* under an adversary, for a convex loss on a linear set.

Give each pair of a point and a label any weights over points of its ball. That is a *mixture*: a
distribution without an adversary. No model's adversarial risk is below its plain risk on a mixture,
and `convex_fit.py` certifies the least such risk. So every mixture gives a sound lower end.

By the minimax theorem, the adversary's best mixed strategy closes the gap. It is approached in
three steps:

1. descend on the adversarial risk, and average the attacks on the late iterates (`_AttackAverage`);
2. make a mixture of the mean attacks, with a limited number of rows (`_Mixture`);
3. certify the mixture's R*.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.best_in_class.adversarial_descent import AdversarialDescent, FullBatch
from hbounds.best_in_class.convex_fit import CertifiedFit, can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss, rival_differences
from hbounds.targets.base import ZERO_ONE
from hbounds.training.batches import Batch
from hbounds.training.block import Block, Gradients
from hbounds.training.objectives import Objective
from hbounds.training.rates import score_scale

_TINY = 1e-300  # a divisor in place of 0, where the dividend is 0 too


@dataclass(frozen=True)
class MixedAttackOptions:
    """All the numbers were found by trial. *Values* are pairs times features: one attack's size."""

    first_steps: int = 200
    # A second round is for an interval that is wider than both of these.
    narrow_share: float = 0.05  # of its upper end
    narrow_width: float = 3e-3  # ten times what the convex fit aims for
    second_steps: int = 1200
    most_work: int = 2 * 10**8  # values times steps, which may cut the second round short

    # A higher rate finds the better model, but its attacks take longer to average out. So the peak
    # rate, over the set's default, grows with the square of the steps between these two.
    least_rate_factor: float = 0.5
    most_rate_factor: float = 2.0

    burn_in: float = 0.25  # the share of the steps whose attacks are left out of the average
    rival_groups: int = 4  # a pair's attacks are averaged apart, by the rival that they favour
    least_weight: float = 1e-6  # of an attack in the average, so that a flat loss has one too
    least_importance: float = 1e-3  # of a mean attack that gets its own row, over a typical one

    # Limits on memory.
    most_values: int = 2**24  # for one loss; past it there are no mixed attacks
    stack_values: int = 2**18  # for the losses that descend together
    most_hessian_entries: int = 2**22  # of the further rows, each of which has c × c


OPTIONS = MixedAttackOptions()


def has_mixed_attacks(
    loss: Loss, distribution: Distribution, options: MixedAttackOptions = OPTIONS
) -> bool:
    """Whether there is an adversary, the attacks fit in memory, and a mixture can be certified."""
    if not distribution.threat.gamma or _attack_values(distribution) > options.most_values:
        return False
    return can_certify(loss, _without_adversary(distribution, distribution.x, distribution.mass))


def mixed_fits(
    losses: Sequence[Loss],
    distribution: Distribution,
    models: Stack,
    budget: int,
    options: MixedAttackOptions = OPTIONS,
) -> list[CertifiedFit | None]:
    """Each of the `models` fitted further, with a lower end of its loss's R*; None if it diverged.

    A mixture has a row for each point, and at most `budget` further rows. A fit's `upper` is its
    risk under the descent's attack, which is an estimate.
    """
    further_rows = min(budget, options.most_hessian_entries // distribution.outputs**2)
    cells_at_once = max(1, options.stack_values // _attack_values(distribution))
    fits: list[CertifiedFit | None] = [None] * len(models)
    members = list(models)
    to_improve = list(range(len(models)))

    for steps in _rounds(distribution, options):
        still_wide = []
        for first in range(0, len(to_improve), cells_at_once):
            cells = to_improve[first : first + cells_at_once]
            starts = members[cells[0]].joined(*[members[cell] for cell in cells[1:]])
            descent = AdversarialDescent(starts, [losses[cell] for cell in cells], distribution)
            mixtures = _mixtures_by_descent(descent, steps, further_rows, options)
            attacked_risks = descent.risks(descent.attacked_scores()).tolist()

            for index, cell in enumerate(cells):
                mixture = mixtures[index]
                if mixture is None:
                    continue
                fit = mixture.certify(losses[cell], descent.stack[index], attacked_risks[index])
                fit = _combined(fit, fits[cell])
                fits[cell] = fit
                members[cell] = fit.model
                # Where the rows ran out, that is what keeps the interval wide.
                has_rows_left = len(mixture.point) < len(distribution.x) + further_rows
                if has_rows_left and not _is_narrow(fit, options):
                    still_wide.append(cell)
        to_improve = still_wide
    return fits


def _attack_values(distribution: Distribution) -> int:
    return int(distribution.mass.count_nonzero()) * distribution.x.shape[1]


def _rounds(distribution: Distribution, options: MixedAttackOptions) -> list[int]:
    """The steps of each round. A second one is worth it only at over twice the first's length."""
    second_steps = min(options.second_steps, options.most_work // _attack_values(distribution))
    if second_steps > 2 * options.first_steps:
        return [options.first_steps, second_steps]
    return [options.first_steps]


def _is_narrow(fit: CertifiedFit, options: MixedAttackOptions) -> bool:
    return fit.upper - fit.lower < max(options.narrow_share * fit.upper, options.narrow_width)


def _combined(new: CertifiedFit, old: CertifiedFit | None) -> CertifiedFit:
    """The better model of the two, with the better certificate."""
    if old is None:
        return new
    best_model = new if new.upper <= old.upper else old
    best_certificate = new if new.lower >= old.lower else old
    return replace(best_certificate, model=best_model.model, upper=best_model.upper)


def _mixtures_by_descent(
    descent: AdversarialDescent, steps: int, further_rows: int, options: MixedAttackOptions
) -> list["_Mixture | None"]:
    """Run the descent, and give each member's mixture of attacks, or None if it diverged."""
    distribution = descent.distribution
    rate_factor = options.most_rate_factor * (steps / options.second_steps) ** 2
    rate = descent.stack.default_rate(distribution.hypothesis, descent.geometries[0])
    rate *= max(options.least_rate_factor, rate_factor)
    rates = [rate * score_scale(loss, distribution.outputs) for loss in descent.losses]

    average = _AttackAverage(descent, options)
    descent.run(average, rates, steps)

    mixtures: list[_Mixture | None] = []
    for cell in range(len(descent.stack)):
        attacks = average.mean_attacks(cell)
        if attacks is None:
            mixtures.append(None)
        else:
            mixtures.append(_mixture(distribution, descent.pairs, attacks, further_rows, options))
    return mixtures


@dataclass(frozen=True)
class _MeanAttacks:
    """For one member: each pair's mean attack in each rival group, and that group's weight."""

    z: Tensor  # [pairs, groups, d]
    weights: Tensor  # [pairs, groups]


class _AttackAverage(Objective):
    """The adversarial risk, which also sums up the attacks that it meets after the burn-in.

    An attack is weighted by the step's rate, times the size of the loss's gradient there. With
    those weights the gradients add up to the distance that the model moved, which is nearly 0. So
    the last model nearly minimizes the risk on the mixture, as a tight lower end needs.

    The mean of attacks that favour different rivals would favour none of them. So they are summed
    in groups: by the rival's rank at the clean point, with all the distant rivals in the last.
    """

    def __init__(self, descent: AdversarialDescent, options: MixedAttackOptions) -> None:
        self.adversary = descent.adversary
        self.options = options
        groups = options.rival_groups
        cells, pairs, features = self.adversary.z.shape
        labels = self.adversary.one_hot_labels

        leads = rival_differences(descent.clean_scores(), labels)
        ranks = leads.argsort(-1).argsort(-1)
        is_in_group = one_hot(ranks.clamp(max=groups - 1), groups).to(labels)
        # The pairs are the last axis of all three, as they are fastest in the scores' memory.
        self.is_in_group = is_in_group.permute(0, 3, 2, 1).contiguous()  # [cells, groups, c, pairs]
        self.weight_sums = labels.new_zeros(cells, groups, pairs)
        self.attack_sums = labels.new_zeros(cells, groups, features, pairs)

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        def score_gradients(scores: list[Tensor]) -> list[Tensor]:
            (attacked_scores,) = scores
            gradient = block.loss_gradient(batch, attacked_scores)
            if batch.iteration.progress > self.options.burn_in:
                self._add_attacks(batch, attacked_scores, gradient)
            return [gradient]

        return block.gradients(batch, [block.attacked(batch)], score_gradients)

    def _add_attacks(self, batch: Batch, scores: Tensor, gradient: Tensor) -> None:
        leads = rival_differences(scores, batch.labels)
        is_top_rival = (leads == leads.amin(-1, keepdim=True)).to(scores)
        rival_shares = is_top_rival / is_top_rival.sum(-1, keepdim=True)
        group_shares = (self.is_in_group * rival_shares.mT[:, None]).sum(2)

        gradient_sizes = gradient.abs().sum(-1) + self.options.least_weight
        weights = group_shares * (batch.iteration.rate_share * gradient_sizes)[:, None]
        self.weight_sums += weights
        self.attack_sums.addcmul_(weights[:, :, None], self.adversary.z.mT[:, None])

    def mean_attacks(self, cell: int) -> _MeanAttacks | None:
        """In float64, or None if that member diverged."""
        weights = self.weight_sums[cell].T.double()
        sums = self.attack_sums[cell].permute(2, 0, 1).double()
        if not (weights.isfinite().all() and sums.isfinite().all()):
            return None
        return _MeanAttacks(z=sums / weights[..., None].clamp(min=_TINY), weights=weights)


@dataclass(frozen=True)
class _Mixture:
    """Weighted `rows` without an adversary, each within the ball of a `point` of the `original`."""

    original: Distribution
    rows: Distribution
    point: Tensor  # [rows]

    def certify(self, loss: Loss, model: Stack, attacked_risk: float) -> CertifiedFit:
        """The model and its risk, with the mixture's lower end and certificate."""
        fit = certified_fit(loss, self.rows, attacked_risk)
        certificate = replace(fit.certificate, to_pairs=self._to_pairs, scores=None)
        return replace(
            fit, model=model.exactly_inside(), upper=attacked_risk, certificate=certificate
        )

    def _to_pairs(self, values: Tensor) -> Tensor:
        """From values [rows, c], their sums [n, c] over each point's rows, weighted by mass."""
        weighted = self.rows.mass * values * len(self.original.x) / len(self.point)
        return torch.zeros_like(self.original.mass).index_add(0, self.point, weighted)


def _mixture(
    distribution: Distribution,
    pairs: FullBatch,
    attacks: _MeanAttacks,
    further_rows: int,
    options: MixedAttackOptions,
) -> _Mixture:
    """The mean attacks that matter most get a row each. A point's others are merged into one row.

    Each pair's mass is only moved within its ball, which is all that soundness needs.
    """
    # From here on there is one entry for each pair and rival group.
    groups = attacks.weights.shape[1]
    point = pairs.point.repeat_interleave(groups)
    label = pairs.label.repeat_interleave(groups)
    z = attacks.z.flatten(0, 1)
    pair_weights = attacks.weights.sum(-1, keepdim=True)
    group_shares = attacks.weights / pair_weights
    mass = distribution.mass[point, label] * group_shares.flatten()

    importance = mass * pair_weights[:, 0].repeat_interleave(groups)
    apart = _most_important(importance, point, len(distribution.x), further_rows, options)
    apart_mass = one_hot(label[apart], distribution.outputs) * mass[apart, None]

    merged_weights = mass.index_fill(0, apart, 0)[:, None]
    z_sums = torch.zeros_like(distribution.x).index_add(0, point, merged_weights * z)
    weight_sums = mass.new_zeros(len(distribution.x), 1).index_add(0, point, merged_weights)
    merged_z = z_sums / weight_sums.clamp(min=_TINY)
    merged_mass = distribution.mass.index_add(0, point[apart], -apart_mass).clamp(min=0)

    every_point = torch.arange(len(distribution.x), device=point.device)
    row_point = torch.cat([every_point, point[apart]])
    row_mass = torch.cat([merged_mass, apart_mass])
    x = distribution.x[row_point]
    # The attacks were in float32, so they may lie just outside the ball.
    row_z = distribution.threat.ball(x).project(torch.cat([merged_z, z[apart]]))
    row_x = distribution.threat.moved(x, row_z)
    # A risk is a mean over the rows, so more rows need more mass.
    rows = _without_adversary(distribution, row_x, row_mass * len(row_x) / len(distribution.x))
    return _Mixture(distribution, rows, row_point)


def _most_important(
    importance: Tensor, point: Tensor, points: int, count: int, options: MixedAttackOptions
) -> Tensor:
    """The indices of at most `count` entries. A point's top entry stays in that point's own row."""
    top_of_point = importance.new_zeros(points).scatter_reduce(0, point, importance, "amax")
    is_not_top = importance < top_of_point[point]
    is_notable = importance > options.least_importance * top_of_point.mean()
    is_eligible = is_not_top & is_notable
    order = torch.where(is_eligible, importance, 0).argsort(descending=True, stable=True)
    return order[: min(count, int(is_eligible.sum()))]


def _without_adversary(distribution: Distribution, x: Tensor, mass: Tensor) -> Distribution:
    """Other points in the same set, whose labels have this mass as it stands."""
    threat = replace(distribution.threat, gamma=0.0)
    return replace(distribution, x=x, p=mass, target=ZERO_ONE, unpooled=None, threat=threat)
