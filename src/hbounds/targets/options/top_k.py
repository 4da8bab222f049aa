"""The distribution bound's options for the top-k error.

Sort the labels from the likeliest down. A wrong decision leaves out some of the first k, and
chooses some of the rest. Its option is named by two ranks: the likeliest label that it leaves out,
and the least likely that it chooses.

- Its target regret is at most that of swapping the two runs of labels which start at these ranks.
- Its surrogate risk is at least the least risk of scores that put the label left out at or below
  the chosen ones.

Both grow as the two ranks move apart. So only some pairs are solved, and each stands for those up
to the next. docs/proofs.md has the proof, under "The top-k error".
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hbounds.core.distinct_rows import distinct_rows
from hbounds.targets.options.interface import (
    OptionRegrets,
    Order,
    PointSummary,
    Surrogate,
    surrogate_regrets,
)


@dataclass(frozen=True)
class Span:
    """Distances from the cut between the first k labels and the rest. The nearest is 1."""

    nearest: int
    farthest: int


def top_k_options(k: int, points: PointSummary, surrogate: Surrogate) -> OptionRegrets:
    p = points.p.sort(descending=True).values if surrogate.order_preserving else points.p
    problems, _, counts = distinct_rows(torch.column_stack([p, points.near_range, points.minimum]))
    p = problems[:, :-2]
    box = problems[:, -2]
    minimum = problems[:, -1]
    sorted_p, by_likelihood = p.sort(descending=True, stable=True)

    # The first option is the right decision.
    target_regrets = [torch.zeros_like(minimum)]
    least_risks = [minimum]
    for left_out in _spans(k, most=1 + surrogate.rivals // 3):
        for chosen in _spans(p.shape[1] - k, most=surrogate.rivals):
            lost = _largest_loss(sorted_p, k, left_out.farthest, chosen.farthest)
            target_regrets.append(lost * (box > 0))
            order = _order(by_likelihood, k, left_out.nearest, chosen.nearest)
            least_risks.append(surrogate.least_risk(p, box, order))
    target = torch.stack(target_regrets, 1).cpu().numpy()
    regrets = surrogate_regrets(torch.stack(least_risks, 1), minimum[:, None]).cpu().numpy()

    # An option's t is only the most that it can lose. Under a linear theorem t ≤ Γ(r), it is split
    # into the t that its r can pay for, and all of its t at the r which that needs.
    for transform in surrogate.transforms:
        if getattr(transform, "exponent", None) == 1:
            affordable = target.clip(max=transform(regrets))
            needed = regrets.clip(min=transform.inverse(target))
            target = np.hstack([affordable, target])
            regrets = np.hstack([regrets, needed])
    return OptionRegrets(target, regrets, counts.cpu().numpy() / len(points.p))


def _spans(count: int, most: int) -> list[Span]:
    """At `most` so many spans that cover 1 to `count`, and grow geometrically."""
    if count <= most:
        starts = list(range(1, count + 1))
    else:
        starts = np.unique(np.geomspace(1, count, most).round()).astype(int).tolist()
    ends = [start - 1 for start in starts[1:]] + [count]
    return [Span(start, end) for start, end in zip(starts, ends, strict=True)]


def _largest_loss(sorted_p: Tensor, k: int, left_out: int, chosen: int) -> Tensor:
    """The most probability that a decision can lose by swaps within these distances, [n]."""
    swaps = min(left_out, chosen)
    first = k - left_out
    last = k + chosen
    given_up = sorted_p[:, first : first + swaps].sum(-1)
    gained = sorted_p[:, last - swaps : last].sum(-1)
    return given_up - gained


def _order(by_likelihood: Tensor, k: int, left_out: int, chosen: int) -> Order:
    """The label that is left out is no higher than the rest of the first k, and the chosen one."""
    rank = k - left_out
    above = by_likelihood[:, [*range(rank + 1, k), k + chosen - 1]]
    among = torch.zeros_like(by_likelihood, dtype=torch.bool).scatter(1, above, True)
    return Order(by_likelihood[:, [rank]], among, on_top=False)
