"""Settle one margin of a ReLU network over an ℓ∞ or ℓ1 ball, as a mixed-integer program."""

import numpy as np
from torch import Tensor

from hbounds.certificates.interface import Decided
from hbounds.certificates.relu_relaxation import Relaxation

# A margin is certified only if it clears this share of its scale, which is far above the
# solver's feasibility tolerance.
CLEARANCE = 1e-5


def settle(around: Relaxation, function: Tensor, nodes: int) -> Decided:
    """Whether `function` [c] of the scores stays positive around the one point of `around`."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # a second, which few jobs need

    radius = around.ball.radius
    low, high = (end[0].cpu().numpy() for end in around.ranges())
    centre, weights = around.centre[0].cpu().numpy(), (function @ around.outer).cpu().numpy()
    first = radius * around.weight.cpu().numpy()  # the variables are z/γ
    features = first.shape[1]
    least, most = -np.ones(features), np.ones(features)
    if around.ball.box is not None:
        least, most = (side[0].cpu().numpy() / radius for side in around.ball.box)
    if taxicab := around.ball.order == 1:  # z is a difference of two non-negative parts
        first = np.hstack([first, -first])
        least, most = np.zeros(2 * features), np.concatenate([most, -least])

    active, unstable = low >= 0, (low < 0) & (high > 0) & (weights != 0)
    linear, constant = weights[active] @ first[active], weights[active] @ centre[active]
    # Each unstable unit's output is measured as a share of its range.
    span = (high - low)[unstable]
    gains, first = weights[unstable] * span, first[unstable] / span[:, None]
    low, high, centre = (values[unstable] / span for values in (low, high, centre))
    scale = max(np.abs(linear).sum() + np.abs(gains).sum(), 1e-300)
    # Minimizing holds a unit of positive weight down by itself; only the others need a switch.
    switched = gains < 0
    held, units, switches = ~switched, np.eye(len(gains)), np.eye(int(switched.sum()))
    sizes = (first.shape[1], len(units), len(switches))

    def rows(*blocks: np.ndarray | None) -> np.ndarray:
        count = next(len(block) for block in blocks if block is not None)
        pairs = zip(blocks, sizes, strict=True)
        return np.hstack([np.zeros((count, size)) if b is None else b for b, size in pairs])

    objective = rows(linear[None], gains[None], None) / scale
    lowest = low[switched]
    at_most = [
        (objective, [CLEARANCE + (float(around.rounding) - constant) / scale]),
        (rows(first[held], -units[held], None), -centre[held]),
        (rows(None, units[switched], -switches * high[switched]), np.zeros(len(switches))),
        (rows(-first[switched], units[switched], -switches * lowest), centre[switched] - lowest),
    ]
    if taxicab:
        at_most.append((rows(np.ones((1, sizes[0])), None, None), [1.0]))
    matrix, limits = (np.concatenate(parts) for parts in zip(*at_most, strict=True))
    ends = np.r_[least, np.zeros(sizes[1] + sizes[2])], np.r_[most, high, np.ones(sizes[2])]
    problem = {"bounds": Bounds(*ends), "constraints": LinearConstraint(matrix, ub=limits)}
    options = {"node_limit": nodes, "presolve": False}
    result = milp(objective[0], integrality=np.repeat([0, 0, 1], sizes), options=options, **problem)
    if result.x is None:
        # SciPy gives status 2 for a model that HiGHS rejects, too.
        return Decided(result.status == 2 and "problem is infeasible" in result.message, None)
    z = result.x[:features] - (result.x[features : 2 * features] if taxicab else 0)
    return Decided(False, around.centre.new_tensor(radius * z))
