"""Minimize many small conditional risks at once, by a pattern search.

Each step tries a fixed set of directions at the current step size, and takes the best trial point
if it lowers the risk enough. Otherwise it shrinks the step (Kolda, Lewis and Torczon,
"Optimization by direct search", SIAM Review 2003).

It uses no gradient, since the minima that matter lie on corners and ties, and some losses are flat.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.score_space import ScoreSpace

_NO_MOVE = -1


@dataclass(frozen=True)
class PatternSearchOptions:
    """The step rule. Where no reason is given, the value was found by trial."""

    # Half the distance between the starting grid's nearest scores.
    first_step: float = 0.5
    # The step grows when the same direction wins twice running.
    growth: float = 2.0
    # It shrinks when no trial point is taken, and faster when that happens twice running.
    shrinkage: float = 1 / 4
    repeated_shrinkage: float = 1 / 8
    # About float64's rounding of a score of size 1.
    least_step: float = 1e-15
    # A move must lower the risk by this share of the precision that is asked for,
    sufficient_decrease: float = 1 / 8
    # and by this share of the risk itself, which is about two roundings.
    risk_rounding: float = 4e-16


_DEFAULTS = PatternSearchOptions()


def pattern_search(
    space: ScoreSpace,
    weights: Array,
    start: Array,
    *,
    mispredict: Array,
    precision: Array,
    steps: int,
    options: PatternSearchOptions = _DEFAULTS,
) -> tuple[Array, Array]:
    """The best scores found for each row, [n, groups], and their risks, [n].

    Args:
        weights: the groups' probabilities, [n, groups].
        start: the first scores, [n, groups].
        mispredict: which rows must keep making the space's wrong prediction, [n].
        precision: a row is finished once no trial point changes its risk by this much, [n].
        steps: the most steps that any row takes.
    """
    scores = space.feasible(start, mispredict)
    risks = space.risks(scores, weights)
    step_sizes = np.full(len(scores), min(options.first_step, space.box))
    last_moves = np.zeros(len(scores), dtype=int)
    active = np.arange(len(scores))

    for _ in range(steps):
        current = scores[active]
        risk = risks[active]
        step_size = step_sizes[active]

        # Try every move, [active, moves, groups].
        moves = step_size[:, None, None] * space.directions(current, weights[active])
        trials = space.feasible(current[:, None] + moves, mispredict[active, None])
        trial_risks = (space.losses(trials) @ weights[active, :, None])[..., 0]

        # Take the best, if it gains enough.
        best_move = trial_risks.argmin(axis=-1)
        best_trial = trials[np.arange(len(active)), best_move]
        best_risk = trial_risks.min(axis=-1)
        rounding = options.risk_rounding * np.abs(risk)
        improved = risk - best_risk > options.sufficient_decrease * precision[active] + rounding
        scores[active] = np.where(improved[:, None], best_trial, current)
        risks[active] = np.where(improved, best_risk, risk)

        # Adapt the step size.
        move = np.where(improved, best_move, _NO_MOVE)
        repeated = move == last_moves[active]
        growth = np.where(repeated, options.growth, 1.0)
        shrinkage = np.where(repeated, options.repeated_shrinkage, options.shrinkage)
        step_sizes[active] = step_size * np.where(improved, growth, shrinkage)
        last_moves[active] = move

        # While some trial point is clearly worse, a shorter step may still find a better one.
        is_steep = trial_risks.max(axis=-1) - risk > precision[active]
        can_shrink = step_size > options.least_step
        active = active[improved | (is_steep & can_shrink)]
        if len(active) == 0:
            break
    return scores, risks
