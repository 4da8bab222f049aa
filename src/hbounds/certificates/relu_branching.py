"""Prove a network's margins positive, by branch and bound on the signs of its units.

To branch_and_bound.py, each margin is a row, whose objective is the zero-one loss: 1 where the
margin may be a tie or worse, and 0 where it is positive. So a node's upper bound is 0 once the
certifier's lower bound clears rounding, and 1 until then. A margin is proved when all its nodes
have the bound 0. All gaps being equal, the margins with the fewest open nodes are split first.
"""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from hbounds.attacks.pgd import Worst
from hbounds.certificates.branch_and_bound import BranchingOptions, branch_and_bound
from hbounds.certificates.interface import Certifier, MarginProofs, UnitNodes


@dataclass(frozen=True)
class MarginOptions:
    # Steps of the certifier's search. A child starts from its parent's result, and so needs fewer.
    # Found by trial.
    root_steps: int = 30
    child_steps: int = 10
    # Nothing shows until a margin's last node is proved, so a lack of progress must not end it.
    branching: BranchingOptions = field(
        default_factory=lambda: BranchingOptions(least_progress=0.0)
    )


MARGINS = MarginOptions()


@dataclass(frozen=True)
class _MarginNodes(UnitNodes):
    unit: Tensor  # the one to split next, [nodes]


def prove_by_branching(
    certifier: Certifier,
    rows: Tensor,
    functions: Tensor,
    budget: int,
    options: MarginOptions = MARGINS,
) -> MarginProofs:
    """As `Certifier.prove_margins`."""
    problem = _MarginProblem(certifier[rows], rows, functions, options)
    result = branch_and_bound(problem, problem.roots(), budget, options.branching)
    certified = result.upper == 0
    has_ended = budget - result.spent < 2  # a split makes two nodes
    return MarginProofs(certified, problem.worst.z, result.spent, ~certified & has_ended)


class _MarginProblem:
    """Margin i is `functions[i]`, around row i of the `certifier`, and belongs to `points[i]`."""

    def __init__(
        self, certifier: Certifier, points: Tensor, functions: Tensor, options: MarginOptions
    ) -> None:
        self.certifier = certifier
        self.points = points
        self.functions = functions
        self.options = options
        # The least of each margin that has been met, negated.
        self.worst = Worst.unseen(functions.new_zeros(len(points), len(certifier.influence)))
        # A point is robust only if all its margins are proved, so they share its weight.
        self.weights = 1 / points.bincount()[points].to(functions)
        # The points with a margin that is broken, or that no split can help.
        self.hopeless = torch.zeros(int(points.max()) + 1, dtype=torch.bool, device=points.device)

    @property
    def incumbent(self) -> Tensor:
        return self.hopeless[self.points].to(self.functions)

    def roots(self) -> _MarginNodes:
        rows = torch.arange(len(self.points), device=self.points.device)
        balls = self.certifier.whole_balls(rows, torch.ones_like(self.weights), self.worst.z)
        roots = _MarginNodes(**vars(balls), unit=torch.zeros_like(rows))
        return self._bound(roots, self.options.root_steps)

    def branch(self, parents: _MarginNodes) -> _MarginNodes:
        unit = parents.unit[:, None]
        on = replace(parents, signs=parents.signs.scatter(1, unit, 1))
        off = replace(parents, signs=parents.signs.scatter(1, unit, -1))
        return on.joined(off)

    def bound(self, nodes: _MarginNodes) -> _MarginNodes:
        return self._bound(nodes, self.options.child_steps)

    def _bound(self, nodes: _MarginNodes, steps: int) -> _MarginNodes:
        functions = self.functions[nodes.row]
        bounds = self.certifier.bound_nodes(nodes, functions, steps)
        at_nodes = self.certifier[nodes.row]
        unproved = ~(bounds.lower > at_nodes.rounding)  # a NaN proves nothing

        z = at_nodes.ball.project(bounds.z.double())
        margins = (functions * at_nodes.scores(z)).sum(-1)
        self.worst.offer_at_(nodes.row, Worst(z, -margins))

        gain, unit = bounds.unit_gains.max(-1)
        broken = margins <= 0
        stuck = unproved & (gain <= 0)
        self.hopeless[self.points[nodes.row[broken | stuck]]] = True
        nodes = nodes.bounded_by(unproved.to(nodes.upper))
        return replace(nodes, multipliers=bounds.multipliers, z=bounds.z, unit=unit)
