"""A loss's supremum from vertices: the ball's, a network's pieces', or those of small boxes."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from hbounds.attacks.pgd import Worst
from hbounds.certificates.branch_and_bound import Nodes, best_first
from hbounds.certificates.interface import Certifier
from hbounds.hypotheses.norms import MaxBall
from hbounds.hypotheses.stack import points_fastest
from hbounds.losses.terms import TermLoss

FEW_DIMENSIONS = 3
_PER_NODE = 2000  # values at crossings, which take about as long


def peaks_at_a_vertex(loss: TermLoss) -> bool:
    """It is convex in its terms, or an increasing function of something that is."""
    return loss.convex or loss.softness is not None


def _corners(around: Certifier) -> Tensor:
    """Of the unit cube over the coordinates that move a score, [2^d, d]."""
    moving = around.moving
    index = torch.arange(2 ** len(moving), device=moving.device)[:, None]
    corners = around.influence.new_zeros(len(index), len(around.influence))
    corners[:, moving] = (index >> torch.arange(len(moving), device=moving.device) & 1).to(corners)
    return corners


def _box(around: Certifier) -> tuple[Tensor, Tensor]:
    """The least box around each ball, flat along the coordinates that move nothing."""
    edge = around.influence.new_zeros(len(around.rounding), len(around.influence))
    edge[:, around.moving] = around.ball.radius
    low, high = around.ball.box or (-edge, edge)
    return low.maximum(-edge), high.minimum(edge)


def vertex_count(around: Certifier) -> float:
    if math.isinf(around.ball.order) or len(around.moving) <= 1:
        return 2 ** len(around.moving)
    return 2 * len(around.moving) if around.ball.order == 1 and not around.ball.box else math.inf


def at_vertices(loss: TermLoss, around: Certifier, own: Tensor) -> Tensor:
    """The largest loss over the ball's vertices, [n]: for a linear model, the supremum itself."""
    low, high = _box(around)
    if math.isinf(around.ball.order) or len(around.moving) <= 1:
        vertices = (low.lerp(high, corner) for corner in _corners(around))
    else:
        axes = torch.eye(low.shape[1], dtype=low.dtype, device=low.device)[around.moving]
        vertices = (side * axis for axis in axes for side in (low, high))
    worst = torch.full_like(own[:, 0], -math.inf)
    for z in vertices:
        worst = worst.maximum(loss.on_one_hot(around.scores(z), own))
    return worst


def at_crossings(loss: TermLoss, around: Certifier, own: Tensor, nodes: int) -> Tensor | None:
    """In two dimensions under ℓ∞, the supremum itself, unless it costs more than so many `nodes`.

    The creases cut the square into polygons, on each of which the scores are affine. So the loss
    peaks where two lines cross, of the creases and the square's sides.
    """
    if not around.creases or len(moving := around.moving) != 2 or around.ball.order < math.inf:
        return None
    (offsets, weight), (low, high) = around.creases, (side[:, moving] for side in _box(around))
    weight, sides = weight[:, moving], low.new_ones(2).diag().repeat(2, 1)
    meets = (offsets + (low + high) / 2 @ weight.T).abs() < (high - low) / 2 @ weight.abs().T
    meets, lines = pad(meets, (4, 0), value=True), 4 + len(weight)
    if max(lines * int(meets.sum(-1).square().sum()), len(own) * lines**2) > _PER_NODE * nodes:
        return None
    lengths = torch.hypot(*weight.T)
    offsets = torch.cat([-low, -high, offsets / lengths], -1)
    normals, worst = torch.cat([sides, weight / lengths[:, None]]), own[:, 0] - math.inf
    # A point's labels are neighbouring rows, and the first finds the crossings for them all.
    place = torch.cat([low, high, around.creases[0]], -1)
    opens = pad((place[1:] != place[:-1]).any(-1), (1, 0), value=True)
    labels = (point := opens.cumsum(0)).bincount()[point]
    meets, both = meets & opens[:, None], torch.triu_indices(lines, lines, 1, device=own.device)
    # Along the first line of a pair, so that rounding leaves the point on both, at any angle.
    first, second = normals[both]
    along = first.flip(-1) * first.new_tensor([-1, 1])
    cosine, sine = (first * second).sum(-1), (along * second).sum(-1)
    for part in (meets.T[both[0]] & meets.T[both[1]]).nonzero().split(2**19 // lines + 1):
        pair, row = part.T.contiguous()
        a, b = (offsets.take(row * lines + line.take(pair)) for line in both)
        distance = (a * cosine.take(pair) - b) / sine.take(pair)
        at = (distance * along.T.gather(1, pair.expand(2, -1))).T - a[:, None] * first[pair]
        inside = (at.clamp(low[row], high[row]) == at).all(-1).nonzero()[:, 0]
        row, z = row[inside], at.new_zeros(len(inside), len(around.influence))
        scores = points_fastest(around[row].scores(z.index_copy_(1, moving, at[inside])))
        for turn in range(int(labels.max())):
            some = row + turn % labels.take(row)
            values = loss.on_one_hot(scores, points_fastest(own.index_select(0, some)))
            worst.scatter_reduce_(0, some, values, "amax")
    return worst


@dataclass(frozen=True)
class _Boxes(Nodes):
    low: Tensor
    high: Tensor


class BoxSearch:
    """Halving the box around each ball. On a small box most units keep their sign."""

    def __init__(self, loss: TermLoss, around: Certifier, own: Tensor, worst: Worst) -> None:
        self.loss, self.around, self.own, self.worst = loss, around, own, worst
        self.corners, self.sizes = _corners(around), around.influence

    def upper_ends(self, known: Tensor, weights: Tensor, budget: int) -> Tensor:
        """At most the `known` ones."""
        row = torch.arange(len(known), device=known.device)
        roots = _Boxes(row, known, *_box(self.around))
        return best_first(roots, self._split, self.worst.value, weights, budget)

    def _split(self, boxes: _Boxes) -> _Boxes:
        low, high = boxes.low[: (count := len(boxes.row) // 2)], boxes.high[:count]
        widest = ((high - low) * self.sizes).argmax(-1, keepdim=True)
        middle = ((low + high) / 2).gather(1, widest)
        for side in (high, boxes.low[count:]):
            side.scatter_(1, widest, middle)
        ball = self.around.ball
        nearest = torch.zeros_like(boxes.low).clamp(boxes.low, boxes.high)
        return self._bounded(boxes[ball.size(nearest)[:, 0] <= ball.radius * (1 + 1e-12)])

    def _bounded(self, boxes: _Boxes) -> _Boxes:
        near, own = self.around[boxes.row], self.own.index_select(0, boxes.row)
        inside = replace(near, ball=MaxBall(near.ball.radius, (boxes.low, boxes.high)))
        height, slope = inside.planes(self.loss.term_functions(own))
        # Lower ends at each vertex, [vertices, n, c], with the boxes fastest in memory.
        slope, sides = slope.permute(2, 1, 0).contiguous(), boxes.high - boxes.low
        first = (slope * boxes.low.T[:, None]).sum(0).add_(height.T)
        terms = self.corners @ (slope * sides.T[:, None]).flatten(1)
        terms, own = terms.view(-1, *first.shape).add_(first).mT, points_fastest(own)
        upper, vertex = self.loss.of_rivals(terms, own).max(0)
        if not peaks_at_a_vertex(self.loss):
            upper = self.loss.of_rivals(terms.amin(0), own)
        z = near.ball.project_(boxes.low.addcmul(sides, self.corners.index_select(0, vertex)))
        scores = points_fastest(near.scores(z))
        self.worst.offer_at_(boxes.row, Worst(z, self.loss.on_one_hot(scores, own)))
        return boxes.bounded_by(upper)
