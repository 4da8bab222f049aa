"""Decide one margin of a one-hidden-layer network, over an ℓ∞ or ℓ1 ball, by an integer program.

In the notation of relu_relaxation.py the margin is Σ a_h·relu(p_h). Its stable units add up to an
affine function of z. Each unstable unit gets a variable v_h in [0, u_h] for its output:

    a_h > 0:    v_h ≥ p_h, and minimizing presses v_h down to relu(p_h);
    a_h < 0:    v_h ≤ u_h·δ_h and v_h ≤ p_h − l_h·(1 − δ_h), with a switch δ_h in {0, 1},
                and minimizing pushes v_h up to relu(p_h).

That is the encoding of Tjeng, Xiao and Tedrake (2019), less the constraints that cannot bind. One
more constraint asks that the margin be at most a small clearance. So the margin is certified if
the program is infeasible, and any solution is a z for the attack to try. HiGHS solves it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from hbounds.certificates.interface import MarginProofs
from hbounds.certificates.relu_relaxation import ReluRelaxation

_INFEASIBLE = 2  # SciPy's status


@dataclass(frozen=True)
class MilpOptions:
    # A margin is certified only if it clears this share of how far it can vary. The solver meets
    # its constraints only to within 1e-6.
    clearance: float = 1e-5


MILP = MilpOptions()


@dataclass(frozen=True)
class _BallVariables:
    """The program's variables t for the ball, with least ≤ t ≤ greatest.

    Under ℓ∞, z = γ·t. Under ℓ1, t has two non-negative halves, z = γ·(t⁺ − t⁻), and Σ t ≤ 1.
    """

    radius: float
    is_l1: bool
    least: np.ndarray
    greatest: np.ndarray

    @classmethod
    def of(cls, network: ReluRelaxation) -> "_BallVariables":
        ball = network.ball
        features = network.weight.shape[1]
        least = -np.ones(features)
        greatest = np.ones(features)
        if ball.box is not None:
            least = _array(ball.box[0][0]) / ball.radius
            greatest = _array(ball.box[1][0]) / ball.radius
        if ball.order == 1:
            return cls(ball.radius, True, np.zeros(2 * features), np.hstack([greatest, -least]))
        return cls(ball.radius, False, least, greatest)

    def weight_on_t(self, weight_on_z: np.ndarray) -> np.ndarray:
        scaled = self.radius * weight_on_z
        return np.hstack([scaled, -scaled]) if self.is_l1 else scaled

    def z_at(self, t: np.ndarray) -> np.ndarray:
        if not self.is_l1:
            return self.radius * t
        positive, negative = np.split(t, 2)
        return self.radius * (positive - negative)


@dataclass(frozen=True)
class _Program:
    """Minimize objective·w, for matrix·w ≤ limits and least ≤ w ≤ greatest, where w = (t, v, δ)."""

    objective: np.ndarray
    matrix: np.ndarray
    limits: np.ndarray
    least: np.ndarray
    greatest: np.ndarray
    is_integer: np.ndarray


def decide_by_milp(
    network: ReluRelaxation, function: Tensor, budget: int, options: MilpOptions = MILP
) -> MarginProofs:
    """Whether the function [c] stays positive around the network's only row, in `budget` nodes."""
    # The import takes a second, and few jobs get this far.
    from scipy.optimize import Bounds, LinearConstraint, milp

    ball = _BallVariables.of(network)
    program = _encode(network, function, ball, options)
    result = milp(
        program.objective,
        integrality=program.is_integer,
        bounds=Bounds(program.least, program.greatest),
        constraints=LinearConstraint(program.matrix, ub=program.limits),
        options={"node_limit": budget, "presolve": False},
    )
    # SciPy gives the same status for a model that HiGHS rejects.
    infeasible = result.status == _INFEASIBLE and "problem is infeasible" in result.message
    certified = function.new_tensor([infeasible]).bool()
    if result.x is None:
        return MarginProofs(certified, None)
    z = ball.z_at(result.x[: len(ball.least)])
    return MarginProofs(certified, function.new_tensor(z)[None])


def _encode(
    network: ReluRelaxation, function: Tensor, ball: _BallVariables, options: MilpOptions
) -> _Program:
    ranges = network.unit_ranges()
    low = _array(ranges.lo[0])
    high = _array(ranges.hi[0])
    centre = _array(network.centre[0])
    weight = ball.weight_on_t(_array(network.weight))
    coefficients = _array(function @ network.outer)

    always_on = low >= 0
    stable_slope = coefficients[always_on] @ weight[always_on]
    stable_constant = coefficients[always_on] @ centre[always_on]

    # From here on only the unstable units are left, each scaled so that u − l = 1. That way the
    # solver's absolute tolerances mean the same for all.
    unstable = (low < 0) & (high > 0) & (coefficients != 0)
    span = (high - low)[unstable]
    coefficients = coefficients[unstable] * span
    weight = weight[unstable] / span[:, None]
    centre = centre[unstable] / span
    low = low[unstable] / span
    high = high[unstable] / span
    switched = coefficients < 0

    variation = np.abs(stable_slope).sum() + np.abs(coefficients).sum()
    variation = max(variation, np.finfo(float).tiny)
    threshold = options.clearance + (float(network.rounding) - stable_constant) / variation
    outputs = np.eye(len(coefficients))
    switches = np.eye(int(switched.sum()))

    def at_most(
        limits: np.ndarray, t: ArrayLike = 0, v: ArrayLike = 0, delta: ArrayLike = 0
    ) -> np.ndarray:
        """Constraints as rows: their weights on t, on v and on δ, and then their limit."""
        on_t = np.broadcast_to(t, (len(limits), len(ball.least)))
        on_v = np.broadcast_to(v, (len(limits), len(outputs)))
        on_delta = np.broadcast_to(delta, (len(limits), len(switches)))
        return np.hstack([on_t, on_v, on_delta, limits[:, None]])

    margin = at_most(np.array([threshold]), t=stable_slope / variation, v=coefficients / variation)
    constraints = [
        margin,
        # v ≥ p
        at_most(-centre[~switched], t=weight[~switched], v=-outputs[~switched]),
        # v ≤ u·δ
        at_most(np.zeros(len(switches)), v=outputs[switched], delta=-switches * high[switched]),
        # v ≤ p − l·(1 − δ)
        at_most(
            (centre - low)[switched],
            t=-weight[switched],
            v=outputs[switched],
            delta=-switches * low[switched],
        ),
    ]
    if ball.is_l1:
        constraints.append(at_most(np.ones(1), t=1))
    table = np.concatenate(constraints)
    continuous = len(ball.least) + len(outputs)
    return _Program(
        objective=margin[0, :-1],
        matrix=table[:, :-1],
        limits=table[:, -1],
        least=np.hstack([ball.least, np.zeros(len(outputs) + len(switches))]),
        greatest=np.hstack([ball.greatest, high, np.ones(len(switches))]),
        is_integer=np.hstack([np.zeros(continuous), np.ones(len(switches))]),
    )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().numpy()
