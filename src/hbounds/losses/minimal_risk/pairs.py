"""A risk as a sum over the pairs of a point and a label that have mass.

The loss of a pair with scores s and label y is a function of its **terms**, one for each rival
label j ≠ y: t_j = s_y − s_j, or t_j = −s_j for a loss on scores that sum to zero. Terms are stored
as [pairs, c], in which the entry j = y is ignored. With one-hot labels there are n pairs, not n·c.

These arrays are made as [c, pairs] and then transposed, so that the pairs are adjacent in memory.
With few classes, that makes a sum over the terms several times faster.
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.losses.terms import FamilyLoss


@dataclass(frozen=True)
class Pairs:
    """The nonzero entries of a table of masses.

    Attributes:
        points: The number of rows in the table, n.
        labels: The number of its columns, k. It leaves out the last c − k labels, if k < c.
        point: Each pair's row, [pairs].
        label: Each pair's column, [pairs].
        mass: Each pair's entry, [pairs, 1].
        one_hot_labels: [pairs, c].
    """

    points: int
    labels: int
    point: Tensor
    label: Tensor
    mass: Tensor
    one_hot_labels: Tensor

    @classmethod
    def of(cls, mass: Tensor, classes: int) -> Self:
        """From the masses of the first k of the `classes`, [n, k]."""
        point, label = mass.nonzero(as_tuple=True)
        return cls(
            points=mass.shape[0],
            labels=mass.shape[1],
            point=point,
            label=label,
            mass=mass[point, label, None],
            one_hot_labels=one_hot(label, classes).to(mass).T.contiguous().T,
        )

    def terms(self, loss: FamilyLoss, scores: Tensor) -> Tensor:
        """[n, c] -> [pairs, c]. For a zero-sum loss, the caller's scores must sum to zero."""
        pair_scores = scores.T.gather(1, self.point.expand(scores.shape[1], -1))
        if loss.zero_sum:
            return -pair_scores.T
        label_scores = pair_scores.gather(0, self.label[None])
        return (label_scores - pair_scores).T

    def risks(self, loss: FamilyLoss, terms: Tensor) -> Tensor:
        """The conditional risk of each point, [pairs, c] -> [n]."""
        losses = loss.of_rivals(terms, self.one_hot_labels)
        return self.expectation(losses[:, None])[:, 0]

    def expectation(self, values: Tensor) -> Tensor:
        """Σ_y mass·value over each point's labels, [pairs, m] -> [n, m]."""
        weighted = (self.mass * values).T
        sums = weighted.new_zeros(len(weighted), self.points)
        return sums.scatter_add(1, self.point.expand_as(weighted), weighted).T

    def to_table(self, values: Tensor) -> Tensor:
        """[pairs, m] -> [n, k, m], with 0 for the labels without mass."""
        table = values.new_zeros(self.points, self.labels, values.shape[1])
        table[self.point, self.label] = values
        return table
