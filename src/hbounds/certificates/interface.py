"""What a certifier offers: lower bounds, over a ball, on linear functions of one model's scores.

Throughout this folder there are n rows, c scores and d features. A row is a point x, which the
adversary moves to x + radii·z, for a perturbation z [d] in that row's ball. A *function* is a
vector f [c], and stands for z ↦ f·scores(z). The margin of label y over a rival j is the function
e_y − e_j, and each term of a loss is another.

A certifier puts a *plane* below each function:

    f·scores(z) ≥ height + slope·z    for every z in the ball.

A plane's minimum over a ball has a closed form, and is a lower bound on the function.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from hbounds.attacks.threat import Threat
from hbounds.certificates.branch_and_bound import Nodes
from hbounds.hypotheses.norms import Ball
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss


@dataclass(frozen=True)
class MarginProofs:
    """The outcome of trying to prove that m functions stay positive."""

    certified: Tensor  # whether each was proved, [m]
    z: Tensor | None  # where each was found lowest, [m, d], if anywhere
    spent: int = 0  # nodes of the budget
    left_out: Tensor | None = None  # whether the budget ended before each had its turn, [m]


@dataclass(frozen=True)
class TightenedBounds:
    """Better lower bounds on j functions at each row."""

    lower: Tensor  # −∞ for the rows that the budget did not reach, [n, j]
    z: Tensor  # where each function is likely to be low, [n, j, d]
    spent: int  # nodes of the budget
    left_out: Tensor  # whether the budget ended before each row had its turn, [n]


@dataclass(frozen=True)
class UnitNodes(Nodes):
    """The parts of balls where some of a network's k units have a given sign."""

    signs: Tensor  # 1 for a unit whose input is ≥ 0, −1 for ≤ 0, and 0 for either: [nodes, k]
    # The certifier's own search at the parent ended here. A child's goes on from there.
    multipliers: Tensor  # [nodes, k]
    z: Tensor  # [nodes, d]


@dataclass(frozen=True)
class NodeBounds:
    """Of one function on each of some `UnitNodes`.

    Only `lower` is certain. The rest steers the search, and may have been computed in float32.
    """

    lower: Tensor  # [nodes]
    z: Tensor  # where the function is low, [nodes, d]
    scores: Tensor  # at that z, [nodes, c]
    multipliers: Tensor  # for the children to start from, [nodes, k]
    unit_gains: Tensor  # about how far `lower` would rise if each unit were split, [nodes, k]


@dataclass(frozen=True)
class Certifier:
    """One model around n rows.

    A subclass must give `of`, `scores`, `planes` and `influence`, and extend `__getitem__` to any
    tensors of its own that have an entry for each row. The refinements at the end are optional.
    """

    members: ClassVar[type[Stack]]  # the one class of models that it has been proved for
    exact: ClassVar[bool] = False  # whether the planes equal the functions
    can_tighten: ClassVar[bool] = False  # whether it has the method `tighten`

    ball: Ball  # of each row's z
    rounding: Tensor  # a margin up to this size may be a tie that rounding has broken, [n]

    @classmethod
    def of(cls, model: Any, x: Tensor, threat: Threat) -> Self:
        """For a stack of one model, around the points x [n, d]."""
        raise NotImplementedError

    @classmethod
    def obstacle(cls, model: Any, x: Tensor, threat: Threat) -> str:
        """The reason why it cannot certify this model around these points, or "" if it can."""
        return ""

    @classmethod
    def has_closed_form(cls, loss: Loss) -> bool:
        """Whether the loss's supremum is simply the loss at the least margin."""
        return cls.exact and loss.termwise and loss.margin_based

    def __getitem__(self, rows: Any) -> Self:
        """The same model around some of the rows, which may repeat."""
        return replace(self, ball=self.ball.take(rows), rounding=self.rounding[rows])

    def scores(self, z: Tensor) -> Tensor:
        """The model's scores at one perturbation of each row, [n, d] -> [n, c]."""
        raise NotImplementedError

    def planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """For functions [n or 1, j, c]: their planes' heights [n, j] and slopes [n or 1, j, d]."""
        raise NotImplementedError

    @property
    def influence(self) -> Tensor:
        """About how far each coordinate of z moves the scores, [d]. It is 0 only if it cannot."""
        raise NotImplementedError

    @property
    def moving_coordinates(self) -> Tensor:
        """The indices of the coordinates of z that can move a score."""
        return self.influence.nonzero()[:, 0]

    def lower_bounds(self, functions: Tensor) -> Tensor:
        """At each row, a lower bound on each of the same j functions: [j, c] -> [n, j]."""
        height, slope = self.planes(functions[None])
        return height - self.ball.support(-slope)

    def lower_bounds_by_label(
        self, one_hot_labels: Tensor, functions_of: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """`lower_bounds` [n, c], where a row's one-hot label [c] decides its functions [c, c]."""
        bounds = torch.empty_like(one_hot_labels)
        for label, rows in rows_by_label(one_hot_labels):
            bounds[rows] = self[rows].lower_bounds(functions_of(label))
        return bounds

    def minimize_planes(self, functions: Tensor) -> tuple[Tensor, Tensor]:
        """For one function at each row, [n, c]: its plane's minimum [n], and the z there [n, d]."""
        heights, slopes = self.planes(functions[:, None])
        slope = slopes[:, 0]
        z = self.ball.steepest(-slope)
        return heights[:, 0] + (slope * z).sum(-1), z

    # Refinements. The defaults are sound, and gain nothing.

    @property
    def cost(self) -> float:
        """What `planes` costs for one row, in nodes of a budget."""
        return 1.0

    def tighten(self, functions: Tensor, goals: Tensor, budget: int) -> TightenedBounds:
        """Bounds on functions [n, j, c] that cost more than `lower_bounds`, and are better.

        It need not raise a bound past its goal, [n, j].
        """
        raise NotImplementedError

    @property
    def unit_count(self) -> int:
        """How many of the model's ReLU units `bound_nodes` can hold to a sign."""
        return 0

    @property
    def unit_inputs(self) -> tuple[Tensor, Tensor] | None:
        """Offsets [n, k] and weights [k, d] of k affine functions of z, if it knows of such.

        Wherever none of them changes sign, the scores must be affine in z.
        """
        return None

    def whole_balls(self, rows: Tensor, upper: Tensor, z: Tensor) -> UnitNodes:
        """A root node for each of the `rows`, with no unit split. Its search starts at z."""
        shape = (len(rows), self.unit_count)
        signs = z.new_zeros(shape, dtype=torch.int8)
        multipliers = z.new_zeros(shape, dtype=torch.float32)
        return UnitNodes(rows, upper, signs, multipliers, z.float())

    def bound_nodes(self, nodes: UnitNodes, functions: Tensor, steps: int) -> NodeBounds:
        """Bound one function on each node, [nodes, c], by at most `steps` steps of a search."""
        at_nodes = self[nodes.row]
        lower, z = at_nodes.minimize_planes(functions)
        no_gains = torch.zeros_like(nodes.multipliers)
        return NodeBounds(lower, z, at_nodes.scores(z), nodes.multipliers, no_gains)

    def prove_margins(self, rows: Tensor, functions: Tensor, budget: int) -> MarginProofs | None:
        """Try to prove each function [m, c] positive around its row, within a budget of nodes.

        The `rows` [m] are in order. None means that it did not try.
        """
        return None

    def decide_margin(self, function: Tensor, budget: int) -> MarginProofs | None:
        """The same for one function [c] at the only row, by a slow method that is complete."""
        return None


def rows_by_label(one_hot_labels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each label that occurs among some [n, c], as a one-hot vector [c], and its rows' indices."""
    for label in one_hot_labels.any(0).nonzero()[:, 0].tolist():
        rows = one_hot_labels[:, label].nonzero()[:, 0]
        yield one_hot_labels[rows[0]], rows
