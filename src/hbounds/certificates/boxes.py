"""A loss's supremum in few dimensions, by branch and bound on boxes of inputs.

A root is the box around a row's ball, and a branch halves a box. The certifier puts a plane below
each term of the loss, afresh on each box. On a small box few units change sign, so the planes are
close. The loss never rises with a term, so on the box it is at most the loss of those planes:

- if the loss peaks at a vertex, at most the largest such value at the box's corners;
- otherwise, at most its value with each plane at its own lowest corner.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hbounds.attacks.pgd import Worst
from hbounds.certificates.branch_and_bound import Nodes
from hbounds.certificates.interface import Certifier
from hbounds.certificates.linear import RELATIVE_ROUNDING
from hbounds.certificates.vertices import enclosing_boxes, peaks_at_a_vertex, unit_cube_corners
from hbounds.hypotheses.norms import MaxBall
from hbounds.losses.terms import TermLoss


@dataclass(frozen=True)
class Boxes(Nodes):
    """The z with low ≤ z ≤ high, [nodes, d]."""

    low: Tensor
    high: Tensor


@dataclass(frozen=True)
class BoxProblem:
    """A `BranchingProblem`. It raises `worst` in place, wherever it meets a larger loss."""

    certifier: Certifier
    loss: TermLoss
    one_hot_labels: Tensor  # [n, c]
    weights: Tensor  # [n]
    worst: Worst

    @property
    def incumbent(self) -> Tensor:
        return self.worst.value

    def roots(self, upper: Tensor) -> Boxes:
        """One for each row, with the upper end [n] that is known already."""
        rows = torch.arange(len(upper), device=upper.device)
        low, high = enclosing_boxes(self.certifier)
        return Boxes(rows, upper, low, high)

    def branch(self, parents: Boxes) -> Boxes:
        """Halve each box along the side that moves the scores most."""
        movement = (parents.high - parents.low) * self.certifier.influence
        side = movement.argmax(-1, keepdim=True)
        middle = ((parents.low + parents.high) / 2).gather(1, side)
        lower_halves = replace(parents, high=parents.high.scatter(1, side, middle))
        upper_halves = replace(parents, low=parents.low.scatter(1, side, middle))
        children = lower_halves.joined(upper_halves)

        # Under ℓ2 and ℓ1, a half may lie outside the ball.
        ball = self.certifier.ball
        nearest_to_origin = torch.zeros_like(children.low).clamp(children.low, children.high)
        meets_ball = ball.size(nearest_to_origin)[:, 0] <= ball.radius * (1 + RELATIVE_ROUNDING)
        return children[meets_ball.nonzero()[:, 0]]

    def bound(self, nodes: Boxes) -> Boxes:
        on_balls = self.certifier[nodes.row]
        on_boxes = replace(on_balls, ball=MaxBall(on_balls.ball.radius, (nodes.low, nodes.high)))
        labels = self.one_hot_labels[nodes.row]
        height, slope = on_boxes.planes(self.loss.term_functions(labels))

        unit_corners = unit_cube_corners(self.certifier)[:, None]
        corners = nodes.low + unit_corners * (nodes.high - nodes.low)  # [corners, nodes, d]
        terms = height + torch.einsum("njd,vnd->vnj", slope, corners)  # [corners, nodes, c]
        upper, worst_corner = self.loss.of_rivals(terms, labels).max(0)
        if not peaks_at_a_vertex(self.loss):
            upper = self.loss.of_rivals(terms.amin(0), labels)

        # The corner where the bound is highest is a good place to look for a large loss.
        z = corners.take_along_dim(worst_corner[None, :, None], 0)[0]
        z = on_balls.ball.project(z)
        values = self.loss.on_one_hot(on_balls.scores(z), labels)
        self.worst.offer_at_(nodes.row, Worst(z, values))
        return nodes.bounded_by(upper)
