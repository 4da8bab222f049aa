"""The convex losses written again for CVXPY, as an independent reference."""

import cvxpy as cp
import numpy as np

PHI = {
    "hinge": lambda t: cp.pos(1 - t),
    "sq_hinge": lambda t: cp.square(cp.pos(1 - t)),
    "exp": lambda t: cp.exp(-t),
    "logistic": lambda t: cp.logistic(-t),
}
FAMILY_LOSSES = [f"{family}/{phi}" for family in ("max", "sum", "constrained") for phi in PHI]
CONVEX = [*FAMILY_LOSSES, "logistic", "c_loss:T=0.5", "coherence:T=0.5", "margin_hinge:u=2"]


def convex_risk(name, h, p, shortfall=lambda y, j: 0):
    """The mean risk of scores h [n, c]; `shortfall` is what an adversary takes off a difference."""
    n, c = p.shape
    family, _, phi = name.partition("/")
    total = 0
    for y in range(c):
        rows = np.flatnonzero(p[:, y])
        if not len(rows):
            continue
        rivals = [j for j in range(c) if j != y]
        gaps = cp.vstack([h[rows, y] - h[rows, j] - shortfall(y, j) for j in rivals])
        zero = np.zeros((1, len(rows)))
        values = {
            "max": lambda g, r, k, z: PHI[phi](cp.min(g, axis=0)),
            "sum": lambda g, r, k, z: cp.sum(PHI[phi](g), axis=0),
            "constrained": lambda g, r, k, z: cp.sum(PHI[phi](-h[r][:, k]), axis=1),
            "logistic": lambda g, r, k, z: cp.log_sum_exp(cp.vstack([z, -g]), axis=0),
            "c_loss:T=0.5": lambda g, r, k, z: (
                cp.log_sum_exp(cp.vstack([z, 2 - 2 * g]), axis=0) / 2
            ),
            "coherence:T=0.5": lambda g, r, k, z: cp.sum(cp.logistic(2 - 2 * g), axis=0) / 2,
            "margin_hinge:u=2": lambda g, r, k, z: cp.pos(2 - cp.min(g, axis=0)),
        }[family](gaps, rows, rivals, zero)
        total += p[rows, y] @ values / n
    return total
