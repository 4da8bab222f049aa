"""The best plane below a one-hidden-layer network, on the part of a ball where units have signs.

In the notation of relu_relaxation.py, the function is Σ_h a_h·relu(p_h), with p = centre + W·z.
Here h counts the hidden units, and y is not a label but a vector of multipliers.
Each summand is replaced by a line y_h·p_h + c_h that lies below it throughout the node:

    the unit                        its multiplier y_h      c_h
    has the sign p_h ≥ 0            any y_h ≤ a_h           0
    has the sign p_h ≤ 0            any y_h ≥ 0             0
    has none, and is stable         a_h·s_h                 0
    … is unstable, and a_h > 0      any in [0, a_h]         0
    … is unstable, and a_h < 0      a_h·s_h                 a_h·b_h    (the chord)

So every y in these ranges proves the lower bound

    Σ c_h + y·centre + min over the ball of (Wᵀy)·z.

The best y solves the dual of the linear relaxation in which the signs are constraints, as in
β-CROWN (Wang and others, 2021). We search for it in float32, by the primal-dual method of
Chambolle and Pock (2011). That search need not be exact: whatever it returns is moved into the
ranges, and the bound is then computed in float64.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hbounds.certificates.crown.operations import Line
from hbounds.certificates.interface import NodeBounds, UnitNodes
from hbounds.certificates.relu_relaxation import ReluRelaxation

_TINY = 1e-30  # in place of a divisor that is 0; float32 holds it


@dataclass(frozen=True)
class PrimalDualOptions:
    # The step of z, for the size of the ball, over that of y, for the size of a. Found by trial.
    step_ratio: float = 4.0
    # The product of the two steps, in units of 1/‖W‖². Convergence is proved only below 1, but a
    # few long steps gain more than a few short ones. Found by trial.
    step_product: float = 2.0
    # A split is expected to gain what the unit's chord gives away at the search's z, plus this
    # many times what it gives away at its worst. Found by trial.
    worst_case_weight: float = 2.0


PRIMAL_DUAL = PrimalDualOptions()


@dataclass(frozen=True)
class _LowerLines:
    """The lines y·p + c that may stand for each unit, by the table above. Each is [nodes, k]."""

    least_multiplier: Tensor
    greatest_multiplier: Tensor
    intercept: Tensor

    @classmethod
    def of(cls, coefficients: Tensor, chords: Line, signs: Tensor) -> "_LowerLines":
        negative = coefficients.clamp(max=0)
        positive = coefficients.clamp(min=0)
        # An unstable unit's slope s is between 0 and 1, which are then its floor and its ceiling.
        least = negative * chords.slope + positive * chords.slope.floor()
        greatest = negative * chords.slope + positive * chords.slope.ceil()
        intercept = negative * chords.intercept

        on = signs > 0
        off = signs < 0
        return cls(
            least_multiplier=least.masked_fill(on, -math.inf).masked_fill(off, 0.0),
            greatest_multiplier=coefficients.where(on, greatest).masked_fill(off, math.inf),
            intercept=intercept.masked_fill(on | off, 0.0),
        )


def coupling_of(weight: Tensor) -> float:
    """The spectral norm of W with its rows scaled to length 1, which limits the steps."""
    directions = normalize(weight, eps=_TINY).nan_to_num(0.0, 0.0, 0.0)
    return float(torch.linalg.matrix_norm(directions, 2)) or 1.0


def dual_bounds(
    network: ReluRelaxation,
    coupling: float,
    nodes: UnitNodes,
    functions: Tensor,
    steps: int,
    options: PrimalDualOptions = PRIMAL_DUAL,
) -> NodeBounds:
    """Bound one function [nodes, c] on each node. The `network` has a row for each node."""
    # The coefficients of an exponential loss can be too large or too small for float32.
    coefficients = functions @ network.outer
    scale = coefficients.abs().amax(-1, keepdim=True).clamp(min=torch.finfo(functions.dtype).tiny)
    coefficients = coefficients / scale
    lines = _LowerLines.of(coefficients, network.chords(), nodes.signs)

    # A child's coefficients may differ from its parent's. So what a node keeps is y less the
    # gradient of the function in p, which is the part that the constraints account for.
    rough_coefficients = coefficients.float()
    inputs = _unit_inputs(network, nodes.z)
    y = nodes.multipliers + rough_coefficients * (inputs > 0)
    z_step, y_step = _step_sizes(network, coupling, coefficients, options)
    y, z = _primal_dual(network, lines, y, nodes.z, y_step, z_step, steps)

    inputs = _unit_inputs(network, z)
    outputs = inputs.relu()
    intercept = lines.intercept.float()
    given_away_at_z = rough_coefficients * outputs - (y * inputs + intercept)
    gains = (given_away_at_z - options.worst_case_weight * intercept).where(intercept < 0, 0.0)
    return NodeBounds(
        lower=_proved_bound(network, lines, y) * scale[:, 0],
        z=z,
        scores=(outputs @ network.outer.float().T).double(),
        multipliers=y - rough_coefficients * (inputs > 0),
        unit_gains=gains * scale,
    )


def _proved_bound(network: ReluRelaxation, lines: _LowerLines, y: Tensor) -> Tensor:
    """Σ c + y·centre + min (Wᵀy)·z, [nodes]. This function alone decides what is proved."""
    y = y.double().clamp(lines.least_multiplier, lines.greatest_multiplier)
    height = (lines.intercept + y * network.centre).sum(-1)
    slope = y @ network.weight
    return height - network.ball.support(-slope[:, None])[:, 0]


def _unit_inputs(network: ReluRelaxation, z: Tensor) -> Tensor:
    """p at z in float32, [nodes, k]."""
    return network.centre.float().addmm(z, network.weight.float().T)


def _step_sizes(
    network: ReluRelaxation, coupling: float, coefficients: Tensor, options: PrimalDualOptions
) -> tuple[Tensor, Tensor]:
    """For z, [nodes, 1], and for each multiplier, [nodes, k]."""
    unit_lengths = network.weight.norm(dim=1).clamp(min=_TINY)
    ball_length = network.ball.radius
    if math.isinf(network.ball.order):
        ball_length *= math.sqrt(network.weight.shape[1])
    gradient_length = (coefficients * unit_lengths).norm(dim=1, keepdim=True).clamp(min=_TINY)
    ratio = options.step_ratio * ball_length / gradient_length
    z_step = ratio / coupling
    y_step = options.step_product / (coupling * ratio * unit_lengths**2)
    return z_step.float(), y_step.float()


def _primal_dual(
    network: ReluRelaxation,
    lines: _LowerLines,
    y: Tensor,
    z: Tensor,
    y_step: Tensor,
    z_step: Tensor,
    steps: int,
) -> tuple[Tensor, Tensor]:
    """Approach the saddle point of y·(centre + W·z): least in z, and greatest in y."""
    ball = network.ball.map(Tensor.float)
    weight = network.weight.float()
    centre = network.centre.float()
    least = lines.least_multiplier.float()
    greatest = lines.greatest_multiplier.float()

    y = y.clamp(least, greatest)
    inputs = centre.addmm(z, weight.T)
    for _ in range(steps):
        z = ball.project(z.addmm(z_step * y, weight, alpha=-1))
        previous_inputs = inputs
        inputs = centre.addmm(z, weight.T)
        extrapolated = previous_inputs.lerp(inputs, 2.0)
        y = y.addcmul(y_step, extrapolated).clamp(least, greatest)
    # Any finite y proves a bound, so one that overflowed starts again from 0.
    return y.nan_to_num(0.0, 0.0, 0.0), z.nan_to_num(0.0, 0.0, 0.0)
