"""Whether a label's score stays on top under every perturbation: attack, relax, then refine."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import Goal, Worst
from hbounds.certificates.attack import Attack
from hbounds.certificates.interface import Certifier
from hbounds.core.errors import Unsound
from hbounds.core.interval import Interval
from hbounds.losses.base import margin_ascent, rival_differences

_RIVALS = 9  # the closest, which are attacked one by one
_MARGIN = Goal(lambda scores, own: -rival_differences(scores, own).amin(-1), margin_ascent)
_DIFFERENCE = Goal(lambda scores, f: -(scores * f).sum(-1), lambda scores, f: -f)


def robustness(attack: Attack, labels: Tensor, certify: Tensor) -> tuple[Interval, Tensor, Tensor]:
    """For each row: 1 from below where it is certified, and 0 from above where it is broken.

    Then the z that breaks it, and whether that took a search without gradients.
    """
    kind, z = attack.kind, torch.zeros_like(attack.x)
    quick = replace(attack, precise=attack.models.affine)
    clean = quick.scores(z)
    own, masked = one_hot(labels, clean.shape[1]).to(clean), torch.zeros_like(certify)
    lower = torch.full_like(own, -math.inf).masked_fill(own > 0, math.inf)
    margins = _Margins(quick, own, Worst(z, _MARGIN.value(clean, own)), lower, masked)
    models = [(rows, margins[rows], one) for rows, one in attack.by_model()]
    if kind and kind.exact:
        for _, part, one in models:
            part.solve_exactly(one.certifier())
    else:
        margins.attack_the_least()
        covered = [(part, one.certifier(), certify[rows]) for rows, part, one in models if kind]
        for part, around, wanted in covered:
            part.relax(around, wanted)
        margins.attack_each_rival(clean)
        for _, part, _ in () if quick.precise else models:
            part.search_blindly()
        for part, around, wanted in covered:
            part.branch(around, wanted)
            part.settle(around, wanted)
        for _, part, one in () if quick.precise else models:
            part.confirm(one)
    certified, unbroken = (lower > 0).all(-1), margins.worst.value < 0
    if (certified & ~unbroken).any():
        raise Unsound("an attack breaks a point that is certified robust")
    return Interval(certified, unbroken), z, masked


@dataclass(frozen=True)
class _Margins:
    """Each row's lead of its `own` label over every rival, as attacks and certificates close in.

    `lower` [rows, c] is positive where a lead is proved. A slice shares the tensors of the whole.
    """

    attack: Attack
    own: Tensor
    worst: Worst
    lower: Tensor
    masked: Tensor

    def __getitem__(self, rows: slice) -> "_Margins":
        attack, worst = self.attack[rows], self.worst[rows]
        return _Margins(attack, self.own[rows], worst, self.lower[rows], self.masked[rows])

    def solve_exactly(self, around: Certifier) -> None:
        bounds = _margin_bounds(around, self.own)
        least, rival = bounds.min(-1)
        self.lower.copy_(bounds - around.rounding[:, None])
        self.worst.value.copy_(-least)
        self.worst.z.copy_(around.lowest(self.own - one_hot(rival, self.own.shape[1]))[1])

    def attack_the_least(self) -> None:
        if len(rows := self._unbroken()):
            self._offer(rows, self.attack[rows].climb(self.own[rows], _MARGIN).z)

    def relax(self, around: Certifier, certify: Tensor) -> None:
        if len(rows := self._unbroken(certify)):
            bounds = _margin_bounds(around[rows], self.own[rows])
            self.lower[rows] = bounds - around.rounding[rows, None]

    def attack_each_rival(self, clean: Tensor) -> None:
        closest = rival_differences(clean, self.own).argsort(-1).argsort(-1) < _RIVALS
        for _ in range(self.attack.restarts):
            rows, _, functions = self._open(closest)
            if len(rows):
                self._offer(rows, self.attack[rows].climb(functions, _DIFFERENCE).z)

    def search_blindly(self) -> None:
        """If that breaks what gradients could not, they mislead, and it goes on for longer."""
        for queries in (self.attack.queries, 5 * self.attack.queries):
            if queries and len(rows := self._unbroken((self.lower <= 0).any(-1))):
                found = self.attack[rows].blind(self.own[rows], _MARGIN, queries)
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
                found = precise[rows].judge(self.own[rows], _MARGIN, share * self.worst.z[rows])
                self.worst.offer_at_(rows, found)
                rows = rows[found.value < 0]

    def branch(self, around: Certifier, certify: Tensor) -> None:
        (rows, rivals, functions), (budget,) = self._open(certify[:, None]), self.attack.budgets
        if not len(rows) or not (decided := around.branch(rows, functions, budget.branches)):
            return
        budget.branches -= decided.nodes
        self.lower[rows[decided.certified], rivals[decided.certified]] = math.inf
        if (left := ~decided.certified).any():
            rows, z = rows[left], decided.z[left]
            self._offer(rows, self.attack[rows].climb(functions[left], _DIFFERENCE, z).z)
            self._offer(rows, z)

    def settle(self, around: Certifier, certify: Tensor) -> None:
        (rows, rivals, functions), (budget,) = self._open(certify[:, None]), self.attack.budgets
        # Points with the least left to prove come first, so that the budget settles the most.
        order = self.lower.clamp(max=0).sum(-1)[rows].argsort(descending=True, stable=True)
        given_up = -1
        for pair, row in zip(order.tolist(), rows[order].tolist(), strict=True):
            if row == given_up or budget.programs <= 0:
                continue
            budget.programs -= 1
            answer = around[rows[pair, None]].settle(functions[pair], budget.nodes)
            if answer and answer.certified:
                self.lower[row, rivals[pair]] = math.inf
                continue
            given_up = row
            if answer and answer.z is not None:
                self._offer(rows[pair, None], answer.z[None])

    def _unbroken(self, among: Tensor | bool = True) -> Tensor:
        return ((self.worst.value < 0) & among).nonzero()[:, 0]

    def _open(self, among: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The undecided leads: their rows, their rivals, and each as a function of the scores."""
        rows, rivals = (among & (self.lower <= 0) & (self.worst.value < 0)[:, None]).nonzero().T
        return rows, rivals, self.own[rows].scatter(1, rivals[:, None], -1.0)

    def _offer(self, rows: Tensor, z: Tensor) -> None:
        self.worst.offer_at_(rows, self.attack[rows].judge(self.own[rows], _MARGIN, z))


def masks_gradients(masked: Tensor) -> bool:
    """A search without gradients may be lucky once, or at one point in a hundred."""
    return int(masked.sum()) > max(1, len(masked) // 100)


def _margin_bounds(around: Certifier, own: Tensor) -> Tensor:
    """Lower bounds on the label's lead over each rival, [n, c]; ∞ over itself."""
    bounds, eye = torch.empty_like(own), own.new_ones(own.shape[1]).diag()
    for label in own.any(0).nonzero()[:, 0].tolist():
        rows = own[:, label].nonzero()[:, 0]
        bounds[rows] = around[rows].lower_bounds(eye[label] - eye)
    return bounds.masked_fill_(own > 0, math.inf)
