"""The relaxation of a ReLU network, with all that refines it."""

from torch import Tensor

from hbounds.adversary.certifiers import milp
from hbounds.adversary.certifiers.branching import Relaxed, branch_and_bound, chord_loss, improve
from hbounds.adversary.certifiers.interface import Decided
from hbounds.adversary.certifiers.relaxation import Relaxation
from hbounds.hypotheses.layers import ReluStack
from hbounds.tensors import product


class ReluCertifier(Relaxation):
    members = ReluStack

    @property
    def units(self) -> int:
        return len(self.weight)

    def least(
        self, rows: Tensor, functions: Tensor, side: Tensor, y: Tensor, z: Tensor, steps: int
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        near, (chord, lift) = self[rows], (part.index_select(0, rows) for part in self.chords)
        a = product(functions, self.outer)
        size = a.abs().amax(-1, keepdim=True).clamp(min=1e-300)
        relaxed = Relaxed.of(a.div_(size), chord, lift, side)
        y, z = improve(near, a, relaxed, y + a * (near.first.scores(z) > 0), z, steps)
        pre = near.first.scores(z)
        least = relaxed.lower_end(near, y) * size[:, 0]
        return least, z, y - a * (pre > 0), chord_loss(a, relaxed, y, pre, 3.0) * size

    def branch(self, rows: Tensor, functions: Tensor, nodes: int) -> Decided:
        return branch_and_bound(self, functions, rows, nodes)

    def settle(self, function: Tensor, nodes: int) -> Decided | None:
        return None if self.ball.order == 2 else milp.settle(self, function, nodes)
