"""The distribution bound's options, for a target that takes the action with the top score.

At a point, a model either takes some action k robustly or, under an adversary, is robust for none.

- Taking k has the target regret max(gain) − gain_k. Its surrogate risk is at least the least risk
  of any scores with k on top.
- Being robust for none has the target regret max(gain). Two labels are then each on top somewhere
  in the ball, so it costs at least the second cheapest of those least risks.

docs/proofs.md has the proof, under "The distribution bound".
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.core.distinct_rows import distinct_rows_of
from hbounds.targets.options.interface import (
    OptionRegrets,
    Order,
    PointSummary,
    Surrogate,
    surrogate_regrets,
)


def top_score_options(gain: Tensor, points: PointSummary, surrogate: Surrogate) -> OptionRegrets:
    """`gain` [n, outputs] is the target's."""
    rows, counts = _distinct_points(gain, points, surrogate)
    order = _label_order(points.label_shares[rows], surrogate)
    shares = points.label_shares[rows].gather(1, order)
    near_range = points.near_range[rows]
    total_mass = points.total_mass[rows, None]

    least_risks = _least_risks(surrogate, shares, near_range, surrogate.rivals)
    if points.adversarial:
        far_range = points.far_range[rows]
        anywhere = least_risks
        if not torch.equal(near_range, far_range):
            anywhere = _least_risks(surrogate, shares, far_range, rivals=1)
        second_cheapest = anywhere.kthvalue(2, keepdim=True).values
        least_risks = torch.cat([least_risks, second_cheapest], -1)
    regrets = surrogate_regrets(total_mass * least_risks, points.minimum[rows, None])

    # A theorem t ≤ Γ(r) holds at each point, so an option's r is at least Γ⁻¹ of its 0/1 regret.
    zero_one = _target_regrets(shares, near_range, points.adversarial)
    for transform in surrogate.transforms:
        needed = regrets.new_tensor(transform.inverse(zero_one.cpu().numpy()))
        regrets = regrets.maximum(total_mass * needed)

    target = _target_regrets(gain[rows].gather(1, order), near_range, points.adversarial)
    weights = counts.double() / len(gain)
    return OptionRegrets(target.cpu().numpy(), regrets.cpu().numpy(), weights.cpu().numpy())


def _label_order(shares: Tensor, surrogate: Surrogate) -> Tensor:
    """From the likeliest label down, if the loss cannot tell the labels apart, [n, outputs]."""
    if surrogate.solvable:
        return shares.argsort(descending=True, stable=True)
    return torch.arange(shares.shape[1], device=shares.device).expand_as(shares)


def _distinct_points(
    gain: Tensor, points: PointSummary, surrogate: Surrogate
) -> tuple[Tensor, Tensor]:
    """One point for each distinct problem, and how many points pose it.

    With the labels sorted, nearly all points with one-hot labels pose the same problem.
    """
    sizes = [points.near_range, points.far_range, points.minimum, points.total_mass]

    def problems(rows: slice) -> Tensor:
        shares = points.label_shares[rows]
        order = _label_order(shares, surrogate)
        by_label = [shares.gather(1, order), gain[rows].gather(1, order)]
        return torch.column_stack([*by_label, *(size[rows] for size in sizes)])

    _, problem_of_point, counts = distinct_rows_of(problems, len(gain), 2 * gain.shape[1])
    by_problem = problem_of_point.argsort(stable=True)
    starts = counts.cumsum(0) - counts
    return by_problem[starts], counts


def _target_regrets(gain: Tensor, score_range: Tensor, adversarial: bool) -> Tensor:
    """Of each action and, under an adversary, of being robust for none, [n, options]."""
    option_gains = pad(gain, (0, 1)) if adversarial else gain
    regrets = gain.amax(-1, keepdim=True) - option_gains
    has_choice = score_range > 0  # where all scores are 0, all members decide alike
    return regrets * has_choice[:, None]


def _least_risks(surrogate: Surrogate, p: Tensor, box: Tensor, rivals: int) -> Tensor:
    """The least risk with each label on top, [n, c].

    It is solved for the likeliest label and the next `rivals`. The others are left at −∞, unless
    the loss is order-preserving: a less likely label then costs no less than a likelier one.
    """
    risks = torch.full_like(p, -math.inf)
    by_likelihood = p.argsort(descending=True, stable=True)
    for label in by_likelihood[:, : rivals + 1].split(1, -1):
        least = surrogate.least_risk(p, box, Order(label))
        risks = risks.scatter(1, label, least[:, None])
    if not surrogate.order_preserving:
        return risks
    rising = risks.gather(1, by_likelihood).cummax(-1).values
    return risks.scatter(1, by_likelihood, rising)
