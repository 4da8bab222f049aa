"""A loss's exact supremum, as its largest value at finitely many vertices.

A convex function on a polytope peaks at a vertex, and so does an increasing function of one. That
gives the supremum of such a loss in two cases:

- A linear model, over a ball that has few vertices.
- A network with one hidden layer, over a square. The lines where a unit's input is 0 cut the
  square into polygons, on each of which the scores are affine. Every vertex of a polygon is a
  crossing of two lines, counting the square's sides.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.certificates.interface import Certifier
from hbounds.losses.terms import TermLoss


@dataclass(frozen=True)
class VertexOptions:
    """When to list the vertices. Where there are too many, branch and bound takes over."""

    # Of a ball. Each takes a call of the loss, whatever the number of rows.
    max_vertices: int = 4096
    # What takes about as long as one node of the budget: so many rows at a vertex of the ball, or
    # so many units' values at the crossings. Found by timing.
    vertices_per_node: int = 16
    unit_values_per_node: int = 2000
    # The units' values that are computed at once, which bounds the memory.
    chunk_values: int = 2**19


VERTICES = VertexOptions()


def peaks_at_a_vertex(loss: TermLoss) -> bool:
    """Whether the loss is convex in its terms, or an increasing function of something that is."""
    return loss.convex or loss.softness is not None


def enclosing_boxes(certifier: Certifier) -> tuple[Tensor, Tensor]:
    """The low and high corners of the least box around each ball, [n, d] each.

    It is flat along the coordinates that move no score.
    """
    half_width = certifier.influence.new_zeros(len(certifier.rounding), len(certifier.influence))
    half_width[:, certifier.moving_coordinates] = certifier.ball.radius
    if certifier.ball.box is None:
        return -half_width, half_width
    low, high = certifier.ball.box
    return low.maximum(-half_width), high.minimum(half_width)


def unit_cube_corners(certifier: Certifier) -> Tensor:
    """Every way to give 0 or 1 to the m moving coordinates, with 0 in the others: [2^m, d]."""
    moving = certifier.moving_coordinates
    numbers = torch.arange(2 ** len(moving), device=moving.device)
    places = torch.arange(len(moving), device=moving.device)
    binary_digits = (numbers[:, None] >> places) & 1
    corners = certifier.influence.new_zeros(len(numbers), len(certifier.influence))
    corners[:, moving] = binary_digits.to(corners)
    return corners


def supremum_at_ball_vertices(
    certifier: Certifier,
    loss: TermLoss,
    one_hot_labels: Tensor,
    budget: int,
    options: VertexOptions = VERTICES,
) -> Tensor | None:
    """The supremum for a linear model, [n], or None if the ball has too many vertices."""
    affordable = options.vertices_per_node * budget / len(one_hot_labels)
    if _vertex_count(certifier) > min(options.max_vertices, affordable):
        return None
    supremum = torch.full_like(certifier.rounding, -math.inf)
    for z in _ball_vertices(certifier):
        supremum = supremum.maximum(loss.on_one_hot(certifier.scores(z), one_hot_labels))
    return supremum


def _is_box(certifier: Certifier) -> bool:
    return math.isinf(certifier.ball.order) or len(certifier.moving_coordinates) <= 1


def _vertex_count(certifier: Certifier) -> float:
    """How many `_ball_vertices` yields, or ∞ for a ball whose vertices it cannot list."""
    dimensions = len(certifier.moving_coordinates)
    if _is_box(certifier):
        return 2**dimensions
    if certifier.ball.order == 1 and certifier.ball.box is None:
        return 2 * dimensions
    return math.inf


def _ball_vertices(certifier: Certifier) -> Iterator[Tensor]:
    """One vertex of every row's ball at a time, [n, d]. The ball is a box, or a plain ℓ1 ball."""
    low, high = enclosing_boxes(certifier)
    if _is_box(certifier):
        for corner in unit_cube_corners(certifier):
            yield low.lerp(high, corner)
        return
    axes = torch.eye(low.shape[1], dtype=low.dtype, device=low.device)
    for axis in axes[certifier.moving_coordinates]:
        yield low * axis
        yield high * axis


def supremum_at_crossings(
    certifier: Certifier,
    loss: TermLoss,
    one_hot_labels: Tensor,
    budget: int,
    options: VertexOptions = VERTICES,
) -> Tensor | None:
    """The supremum for a network over a square, [n].

    It is None for any other model or ball, and if the crossings would cost more than the budget.
    """
    moving = certifier.moving_coordinates
    if certifier.unit_inputs is None or len(moving) != 2 or not math.isinf(certifier.ball.order):
        return None
    low, high = (corner[:, moving] for corner in enclosing_boxes(certifier))
    offsets, weight = certifier.unit_inputs
    lines = _SquareLines.of(offsets, weight[:, moving], low, high)

    line_count = len(lines.normals)
    to_find_pairs = len(low) * line_count**2
    to_score_crossings = line_count * int(lines.meets_square.sum(-1).square().sum())
    if max(to_find_pairs, to_score_crossings) > options.unit_values_per_node * budget:
        return None

    supremum = torch.full_like(certifier.rounding, -math.inf)
    for pairs in lines.pairs().split(max(1, options.chunk_values // line_count)):
        rows, first, second = pairs.T
        points = lines.crossings(rows, first, second)
        inside = ((low[rows] <= points) & (points <= high[rows])).all(-1)
        rows = rows[inside]
        z = points.new_zeros(len(rows), len(certifier.influence))
        z[:, moving] = points[inside]
        values = loss.on_one_hot(certifier[rows].scores(z), one_hot_labels[rows])
        supremum = supremum.scatter_reduce(0, rows, values, "amax")
    return supremum


@dataclass(frozen=True)
class _SquareLines:
    """The lines offset + normal·z = 0 of each row: the square's 4 sides, and then the k units'."""

    offsets: Tensor  # [n, 4 + k]
    normals: Tensor  # of length 1, [4 + k, 2]
    meets_square: Tensor  # [n, 4 + k]

    @classmethod
    def of(cls, offsets: Tensor, weight: Tensor, low: Tensor, high: Tensor) -> "_SquareLines":
        input_at_middle = offsets + (low + high) / 2 @ weight.T
        input_half_width = (high - low) / 2 @ weight.abs().T
        changes_sign = input_at_middle.abs() < input_half_width
        # A constant unit gets NaN here. It never changes sign, so it is in no pair.
        lengths = torch.hypot(weight[:, 0], weight[:, 1])
        axes = torch.eye(2, dtype=weight.dtype, device=weight.device)
        return cls(
            offsets=torch.cat([-low, -high, offsets / lengths], -1),
            normals=torch.cat([axes, axes, weight / lengths[:, None]]),
            meets_square=pad(changes_sign, (4, 0), value=True),
        )

    def pairs(self) -> Tensor:
        """(row, first, second) for any two lines that meet a row's square, with first < second."""
        both_meet = self.meets_square[:, :, None] & self.meets_square[:, None, :]
        return both_meet.triu(1).nonzero()

    def crossings(self, rows: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """Where the lines of each pair cross, [pairs, 2]. It is not finite if they are parallel.

        We walk along the first line until we meet the second. Rounding then leaves the point on
        both, however small their angle, and exactly on the first if that is a side of the square.
        """
        normal = self.normals[first]
        along = torch.stack([-normal[:, 1], normal[:, 0]], -1)
        start = -self.offsets[rows, first, None] * normal
        second_at_start = self.offsets[rows, second] + (self.normals[second] * start).sum(-1)
        second_rate = (self.normals[second] * along).sum(-1)
        return start - (second_at_start / second_rate)[:, None] * along
