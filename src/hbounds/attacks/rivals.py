"""Brief attacks that aim at each of a few rival labels, and keep the worst point that they meet.

Training's PGD follows the loss from one start. A long descent learns to hide from that, behind
flats and lesser maxima. These attacks take Frank-Wolfe steps, z ← z + η·(v − z), where v is the
point of the ball that lies furthest along the gradient. The first goes all the way, at a rival.

Each attack on a row works on a copy of it. k copies of n rows are laid out as [cells, k·n, ·].
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import Ascent
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.stack import Stack, points_fastest
from hbounds.losses.base import Loss, rival_differences
from hbounds.losses.terms import TermLoss

# How many rivals are aimed at: for a whole loss; and for its terms, where it takes the least of
# them and where it adds them up.
_LOSS_RIVALS = 2
_MINIMIZED_TERMS = 3
_SUMMED_TERMS = 9
# The lengths η of the steps, found by trial. The short one finds a maximum inside the ball.
_LOSS_STEPS = (1.0, 1.0, 0.25)
_TERM_STEPS = (1.0, 0.4)


@dataclass(frozen=True)
class RivalAttack:
    """On the rows x [cells, n, d] with one-hot `labels`, from a random `start` in each ball."""

    stack: Stack
    threat: Threat
    x: Tensor
    labels: Tensor
    start: Tensor

    def __getitem__(self, cells: slice) -> "RivalAttack":
        rows = (values[cells] for values in (self.x, self.labels, self.start))
        return RivalAttack(self.stack[cells], self.threat, *rows)

    def on_loss(
        self, ascent_for: Callable[[Tensor], Ascent], value: Callable[..., Tensor]
    ) -> Tensor:
        """The worst points [cells, n, d] of a loss.

        `ascent_for` gives its ascent for some labels, and `value` takes scores and labels.
        """
        rivals = _lowest(rival_differences(self.stack.scores(self.x), self.labels), _LOSS_RIVALS)
        labels = copies(self.labels, like=rivals)
        points = self._iterates(rivals - labels, ascent_for(labels), _LOSS_STEPS)
        values = value(self.stack.scores(points), copies(labels, like=points))
        return _worst_copies(points, values, rows=self.x.shape[1])

    def on_terms(self, loss: TermLoss) -> "AttackedTerms":
        """Each of a row's lowest terms, at a point of its own."""
        clean_terms = loss.rival_terms(self.stack.scores(self.x), self.labels)
        rivals = _lowest(clean_terms, attacked_terms(loss, self.labels.shape[-1]))
        coefficients = loss.weighted_terms(rivals, copies(self.labels, like=rivals))
        # One whole step is exact for a linear model.
        lengths = (1.0,) if self.stack.hypothesis.closed_form else _TERM_STEPS
        points = self._iterates(-coefficients, lambda scores: -coefficients, lengths)
        if len(lengths) > 1:
            products = self.stack.scores(points) * copies(coefficients, like=points)
            points = _worst_copies(points, -products.sum(-1, keepdim=True), rows=rivals.shape[1])
        return AttackedTerms(clean_terms, rivals, coefficients, points)

    def _iterates(self, opening: Tensor, ascent: Ascent, lengths: tuple[float, ...]) -> Tensor:
        """The points after each step, of which the first follows the `opening` in the scores."""
        x = copies(self.x, like=opening)
        ball = self.threat.ball(x)
        perturbed_scores = self.stack.perturbed_scores(x, self.threat.radii)
        z = copies(self.start, like=opening)
        z[:, self.x.shape[1] :].neg_()  # the other rivals start on the other side
        if ball.box is not None:
            z = ball.project(z)
        points = []
        for step, length in enumerate(lengths):
            scores, backward = perturbed_scores(z)
            vertex = ball.steepest(backward(ascent(scores) if step else opening))
            z = z.lerp(vertex, length)
            points.append(self.threat.moved(x, z).mT)
        return torch.cat(points, -1).mT


@dataclass(frozen=True)
class AttackedTerms:
    """k terms of each row. A term is its `coefficients` times the scores at its point."""

    clean: Tensor  # [cells, n, c]: all terms at the rows themselves
    rivals: Tensor  # [cells, k·n, c], one-hot
    coefficients: Tensor  # [cells, k·n, c]
    points: Tensor  # [cells, k·n, d]

    def all_terms(self, scores: Tensor) -> Tensor:
        """[cells, n, c], given the scores at the `points`. The other terms stay at the rows."""
        attacked = (scores * self.coefficients).sum(-1, keepdim=True)
        rows = self.clean.shape[1]
        is_attacked = _sum_of_copies(self.rivals, rows) > 0
        return _sum_of_copies(attacked * self.rivals, rows).where(is_attacked, self.clean)

    def score_gradient(self, multipliers: Tensor) -> Tensor:
        """That of −Σ_j a_j·t_j in the scores at the `points`, for multipliers a [cells, n, c]."""
        at_points = (copies(multipliers, like=self.rivals) * self.rivals).sum(-1, keepdim=True)
        return -at_points * self.coefficients


def attacked_terms(loss: Loss, classes: int) -> int:
    """How many of each row's terms `on_terms` attacks."""
    return min(classes - 1, _MINIMIZED_TERMS if loss.margin_based else _SUMMED_TERMS)


def points_per_row(loss: Loss, classes: int) -> int:
    """The most that either attack holds at once."""
    return max(_LOSS_RIVALS * len(_LOSS_STEPS), attacked_terms(loss, classes) * len(_TERM_STEPS))


def copies(values: Tensor, like: Tensor) -> Tensor:
    """The rows [cells, n, ·] repeated until they are as many as those of `like`."""
    return values.mT.repeat(1, 1, like.shape[1] // values.shape[1]).mT


def _sum_of_copies(values: Tensor, rows: int) -> Tensor:
    return values.mT.unflatten(2, (-1, rows)).sum(2).mT


def _worst_copies(points: Tensor, values: Tensor, rows: int) -> Tensor:
    """Of each row's `points`, the one with the highest of the `values` [cells, k·rows, 1]."""
    by_copy = points.mT.unflatten(2, (-1, rows))  # [cells, d, k, rows]
    worst = values.mT.unflatten(2, (-1, rows)).max(2, keepdim=True).indices
    for_each_feature = worst.expand(-1, by_copy.shape[1], -1, -1)
    return by_copy.gather(2, for_each_feature)[:, :, 0].mT


def _lowest(terms: Tensor, count: int) -> Tensor:
    """The rivals with the lowest terms, one-hot, [cells, k·n, c]. k is at most c − 1."""
    classes = terms.shape[-1]
    lowest = terms.topk(min(count, classes - 1), largest=False).indices  # [cells, n, k]
    return points_fastest(one_hot(lowest.mT.flatten(1), classes).to(terms))
