"""A counterexample rewritten in short numbers, which may or may not still be one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hbounds.calibration.curve import Point
from hbounds.calibration.regret import RegretOracle


def roundings(point: Point, digits: int, oracle: RegretOracle) -> Iterator[Point]:
    """Admissible points near `point` with that many decimals. Their regrets are not updated."""
    box, zero_sum, target = oracle.box, oracle.loss.zero_sum, oracle.target
    p, top = np.round(point.p, digits), np.argmax(target.labels(np.array(point.p)))
    p[top] = round(p[top] + 1 - target.labels(p).sum(), digits)
    if p[top] < 0:
        return

    def chosen(scores: np.ndarray) -> np.ndarray:
        return target.taken(np.ones(len(scores)), target.decide(scores).numpy()) > 0

    wanted = chosen(exact := np.array(point.scores))
    # Most losses ignore a common shift, so the predicted score may as well be 0.
    shifts = [exact[wanted].min(), 0.0] if math.isinf(box) and not zero_sum else [0.0]
    for shift in shifts:
        scores = (exact - shift).round(digits).clip(-box, box)
        if (chosen(scores) != wanted).any():  # rounded into a tie that it loses
            tied = (scores == scores[wanted].min()) & ~wanted
            scores[tied] = (scores[tied] - 10.0**-digits).round(digits)
        if zero_sum:
            least = scores.argmin()
            scores[least] = round(scores[least] - scores.sum(), digits)
        balanced = not zero_sum or abs(scores.sum()) < 1e-12
        if balanced and np.abs(scores).max() <= box:
            yield replace(point, p=tuple((p + 0.0).tolist()), scores=tuple((scores + 0.0).tolist()))
