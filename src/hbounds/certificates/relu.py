"""The certifier of a ReLU network with one hidden layer, which given the budget is exact.

crown/ covers such a network too. This certifier stays beside it because it is complete, and that
one is not. With one hidden layer the units' inputs are affine in z, so their ranges are exact, and
a unit's sign is a linear constraint on z. Splitting on signs therefore closes the gap that a
relaxation leaves, and the robust error of the paper's ReLU networks comes out as a number, where
crown/ gives an interval. The two also check each other in the tests.

From the cheapest method to the dearest:

    relu_relaxation.py   a plane, in closed form
    relu_dual.py         the best plane, where some units have given signs
    relu_branching.py    branch and bound on those signs
    milp.py              a mixed-integer program, for the margins that are left
"""

from functools import cached_property

from torch import Tensor

from hbounds.certificates.interface import MarginProofs, NodeBounds, UnitNodes
from hbounds.certificates.milp import decide_by_milp
from hbounds.certificates.relu_branching import prove_by_branching
from hbounds.certificates.relu_dual import coupling_of, dual_bounds
from hbounds.certificates.relu_relaxation import ReluRelaxation
from hbounds.hypotheses.layers import ReluStack


class ReluCertifier(ReluRelaxation):
    """The relaxation, with all its refinements."""

    members = ReluStack

    @property
    def unit_count(self) -> int:
        return len(self.weight)

    @property
    def unit_inputs(self) -> tuple[Tensor, Tensor]:
        return self.centre, self.weight

    @cached_property
    def _coupling(self) -> float:
        return coupling_of(self.weight)

    def bound_nodes(self, nodes: UnitNodes, functions: Tensor, steps: int) -> NodeBounds:
        return dual_bounds(self[nodes.row], self._coupling, nodes, functions, steps)

    def prove_margins(self, rows: Tensor, functions: Tensor, budget: int) -> MarginProofs:
        return prove_by_branching(self, rows, functions, budget)

    def decide_margin(self, function: Tensor, budget: int) -> MarginProofs | None:
        if self.ball.order == 2:  # no linear constraints describe an ℓ2 ball
            return None
        return decide_by_milp(self, function, budget)
