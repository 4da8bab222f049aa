"""A counterexample rewritten in short numbers, which may or may not still be one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from hbounds.losses.base import predict
from hbounds.theory.calibration.curve import Point


def roundings(point: Point, digits: int, box: float, zero_sum: bool) -> Iterator[Point]:
    """Admissible points near `point` with that many decimals. Their regrets are not updated."""
    p = np.round(point.p, digits)
    top = np.argmax(point.p)
    p[top] = round(p[top] + 1 - p.sum(), digits)
    if p[top] < 0:
        return
    exact = np.array(point.scores)
    predicted = int(predict(torch.from_numpy(exact)))
    # Most losses ignore a common shift, so the predicted score may as well be 0.
    shifts = [exact[predicted], 0.0] if math.isinf(box) and not zero_sum else [0.0]
    for shift in shifts:
        scores = (exact - shift).round(digits).clip(-box, box)
        if int(predict(torch.from_numpy(scores))) != predicted:  # rounded into a tie that it loses
            tied = (scores == scores.max()) & (np.arange(len(p)) != predicted)
            scores[tied] = (scores[tied] - 10.0**-digits).round(digits)
        if zero_sum:
            least = scores.argmin()
            scores[least] = round(scores[least] - scores.sum(), digits)
        balanced = not zero_sum or abs(scores.sum()) < 1e-12
        if balanced and np.abs(scores).max() <= box:
            yield replace(point, p=tuple((p + 0.0).tolist()), scores=tuple((scores + 0.0).tolist()))
