"""The relaxation of a ReLU network, with all that refines it."""

from torch import Tensor

from hbounds.certificates import milp
from hbounds.certificates.interface import Decided, Least
from hbounds.certificates.relu_branching import Relaxed, branch_and_bound, chord_loss, improve
from hbounds.certificates.relu_relaxation import Relaxation
from hbounds.core.tensors import product
from hbounds.hypotheses.layers import ReluStack


class ReluCertifier(Relaxation):
    members = ReluStack

    @property
    def units(self) -> int:
        return len(self.weight)

    @property
    def creases(self) -> tuple[Tensor, Tensor]:
        return self.centre, self.weight

    def least(
        self, rows: Tensor, functions: Tensor, side: Tensor, y: Tensor, z: Tensor, steps: int
    ) -> Least:
        near, (chord, lift) = self[rows], (part.index_select(0, rows) for part in self.chords)
        a = product(functions, self.outer)
        size = a.abs().amax(-1, keepdim=True).clamp(min=1e-300)
        relaxed = Relaxed.of(a.div_(size), chord, lift, side)
        lean, on = a.float(), (z @ self.weight.float().T).add_(near.centre.float()).gt_(0)
        y, z, pre = improve(near, a, relaxed, y.addcmul(lean, on), z, steps)
        least, lost = relaxed.lower_end(near, y), chord_loss(lean, relaxed, y, pre, 3.0)
        scores = (pre.relu_() @ self.outer.float().T).double()
        y.addcmul_(lean, pre.gt_(0), value=-1)
        return Least(least * size[:, 0], z, scores, y, lost * size)

    def branch(self, rows: Tensor, functions: Tensor, nodes: int) -> Decided:
        return branch_and_bound(self, functions, rows, nodes)

    def settle(self, function: Tensor, nodes: int) -> Decided | None:
        return None if self.ball.order == 2 else milp.settle(self, function, nodes)
