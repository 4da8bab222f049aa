"""Many small conditional risks minimized at once, by a pattern search.

It uses no gradient, since the minima that matter lie on corners and ties, and some losses are flat.
"""

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.space import Space

_LEAPS = np.array([1.0, 3.0])[:, None]


def descend(
    space: Space, weights: Array, start: Array, wrong: Array, precision: Array, steps: int
) -> tuple[Array, Array]:
    """The best scores found from `start`, [n, groups], and their risks, [n].

    The rows marked `wrong` keep predicting group 1. A row is finished when no move changes its risk
    by its `precision`.
    """
    scores = space.admit(start, wrong)
    risk = (space.losses(scores) * weights).sum(-1)
    size = np.full(len(scores), min(0.5, space.box))
    drift = np.zeros_like(scores)  # the recent moves together, which follow a narrow valley
    last = np.zeros(len(scores), int)  # the move taken last, or −1 for none
    rows = np.arange(len(scores))
    for _ in range(steps):
        here = scores[rows]
        moves = size[rows, None, None] * space.moves(here, weights[rows])
        trials = here[:, None] + np.concatenate([moves, _LEAPS * drift[rows, None]], 1)
        trials = space.admit(trials, wrong[rows, None])
        values = (space.losses(trials) @ weights[rows, :, None])[..., 0]
        best = values.argmin(-1)
        each = np.arange(len(rows))
        gains = risk[rows] - values[each, best] > precision[rows] / 8 + 4e-16 * np.abs(risk[rows])
        going = gains | (values.max(-1) - risk[rows] > precision[rows]) & (size[rows] > 1e-15)

        taken = np.where(gains, best, -1)
        again = taken == last[rows]
        size[rows] *= np.where(gains, np.where(again, 2, 1), np.where(again, 1 / 8, 1 / 4))
        last[rows] = taken
        reached = np.where(gains[:, None], trials[each, best], here)
        drift[rows] = drift[rows] / 2 + (reached - here)
        scores[rows], risk[rows] = reached, np.where(gains, values[each, best], risk[rows])
        if not len(rows := rows[going]):
            break
    return scores, risk
