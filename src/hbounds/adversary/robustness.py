"""Whether a model's prediction survives every perturbation: attack, relax, then solve."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.adversary import milp
from hbounds.adversary.attack import Attack, AttackLoss, Budget
from hbounds.adversary.branching import branch_and_bound
from hbounds.adversary.pgd import Worst
from hbounds.adversary.relaxation import Neighbourhood
from hbounds.errors import Unsound
from hbounds.interval import Interval
from hbounds.losses.base import margin_ascent, rival_differences

TARGETS = 9  # the closest rivals that are attacked one by one
_MARGIN = AttackLoss(lambda scores, own: -rival_differences(scores, own).amin(-1), margin_ascent)
_DIFFERENCE = AttackLoss(lambda scores, f: -(scores * f).sum(-1), lambda scores, f: -f)


@dataclass(frozen=True)
class Robustness:
    """`robust` is 1 from below where certified, and 0 from above where `z` [n, d] breaks it.

    `masked` marks the points that gradients could not break, but a search without them did.
    """

    robust: Interval
    z: Tensor
    masked: Tensor | None = None


class Margins:
    """Each point's lead of its label over every rival, as attacks and certificates close in on it.

    It starts with an attack on the least lead. `lower` [n, c] is positive where a lead is proved.
    """

    def __init__(self, attack: Attack, x: Tensor, labels: Tensor) -> None:
        self.attack, self.x, self.labels = attack, x, labels
        self.clean, self.masked = (
            attack.scores(x, torch.zeros_like(x)),
            torch.zeros_like(labels) > 0,
        )
        self.eye = torch.eye(self.clean.shape[-1], dtype=x.dtype, device=x.device)
        self.own = self.eye[labels]
        self.worst = Worst(torch.zeros_like(x), _MARGIN.value(self.clean, self.own))
        self.lower = torch.full_like(self.own, -math.inf).masked_fill(self.own > 0, math.inf)
        if len(rows := (self.worst.value < 0).nonzero()[:, 0]):
            self._offer(rows, attack.climb(x[rows], self.own[rows], _MARGIN).z)

    def relax(self, around: Neighbourhood, certify: Tensor) -> None:
        rows = (certify & (self.worst.value < 0)).nonzero()[:, 0]
        bounds = margin_bounds(around[rows], self.labels[rows], self.eye)
        self.lower[rows] = bounds - around.rounding[rows, None]

    def attack_each_rival(self) -> None:
        closest = rival_differences(self.clean, self.own).argsort(-1).argsort(-1) < TARGETS
        for _ in range(self.attack.restarts):
            rows, _, functions = self._open(closest)
            if len(rows):
                self._offer(rows, self.attack.climb(self.x[rows], functions, _DIFFERENCE).z)

    def search_blindly(self) -> None:
        """If that breaks what gradients could not, they mislead, and it goes on for longer."""
        for queries in (self.attack.queries, 5 * self.attack.queries):
            if queries and len(rows := (self.worst.value < 0).nonzero()[:, 0]):
                found = self.attack.blind(self.x[rows], self.own[rows], _MARGIN, queries)
                self.worst.offer_at_(rows, found)
                self.masked[rows] = found.value >= 0
            if not masks_gradients(self.masked):
                return

    def confirm(self, precise: Attack) -> None:
        """Each counterexample is scored again in float64; failing that, the point itself is."""
        rows = (self.worst.value >= 0).nonzero()[:, 0]
        self.worst.value[rows] = -math.inf
        for share in (1, 0):
            if len(rows):
                found = precise.judge(
                    self.x[rows], self.own[rows], _MARGIN, share * self.worst.z[rows]
                )
                self.worst.offer_at_(rows, found)
                rows = rows[found.value < 0]

    def branch(self, around: Neighbourhood, certify: Tensor, budget: Budget) -> None:
        rows, rivals, functions = self._open(certify[:, None])
        if not len(rows):
            return
        decided = branch_and_bound(around, functions, rows, budget.branches)
        budget.branches -= decided.nodes
        self.lower[rows[decided.certified], rivals[decided.certified]] = math.inf
        if (left := ~decided.certified).any():
            rows, z = rows[left], decided.z[left]
            self._offer(rows, self.attack.climb(self.x[rows], functions[left], _DIFFERENCE, z).z)
            self._offer(rows, z)

    def solve(self, around: Neighbourhood, certify: Tensor, budget: Budget) -> None:
        rows, rivals, functions = self._open(certify[:, None] & milp.solves(around.ball.order))
        # Points with the least left to prove come first, so that the budget settles the most.
        order = self.lower.clamp(max=0).sum(-1)[rows].argsort(descending=True, stable=True)
        given_up = -1
        for pair, row in zip(order.tolist(), rows[order].tolist(), strict=True):
            if budget.programs <= 0:
                break
            if row == given_up:
                continue
            budget.programs -= 1
            answer = milp.settle(around[rows[pair, None]], functions[pair], budget.nodes)
            if answer.certified:
                self.lower[row, rivals[pair]] = math.inf
                continue
            given_up = row
            if answer.z is not None:
                self._offer(rows[pair, None], answer.z[None])

    def result(self) -> Robustness:
        certified, unbroken = (self.lower > 0).all(-1), self.worst.value < 0
        if (certified & ~unbroken).any():
            raise Unsound("an attack breaks a point that is certified robust")
        return Robustness(Interval(certified, unbroken), self.worst.z, self.masked)

    def _open(self, among: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The undecided leads: their rows, their rivals, and each as a function of the scores."""
        rows, rivals = (among & (self.lower <= 0) & (self.worst.value < 0)[:, None]).nonzero().T
        return rows, rivals, self.own[rows] - self.eye[rivals]

    def _offer(self, rows: Tensor, z: Tensor) -> None:
        self.worst.offer_at_(rows, self.attack.judge(self.x[rows], self.own[rows], _MARGIN, z))


def masks_gradients(masked: Tensor) -> bool:
    """A search without gradients may be lucky once, or at one point in a hundred."""
    return int(masked.sum()) > max(1, len(masked) // 100)


def margin_bounds(around: Neighbourhood, labels: Tensor, eye: Tensor) -> Tensor:
    """Lower bounds on the label's lead over each rival, [n, c]; ∞ over itself."""
    bounds = eye.new_empty(len(labels), len(eye))
    for label in labels.unique().tolist():
        rows = (labels == label).nonzero()[:, 0]
        bounds[rows] = around[rows].lower_bounds(eye[label] - eye)
        bounds[rows, label] = math.inf
    return bounds
