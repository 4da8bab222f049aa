"""How often the ranking calls one of two equal methods `worse`, under cross-validation.

The two are one classifier on two halves of the features, which are alike by construction. They
share no weights, so their errors differ more than two losses' would.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy import ndarray as Array

from hbounds.reporting.ranking import LEVEL, paired_p_value

Learner = Callable[[Array, Array, Array], Array]
CLASSES, FEATURES, FOLDS = 3, 6, (2, 3, 5, 10)


def least_squares(x: Array, y: Array, new: Array) -> Array:
    x, new = (np.column_stack([rows, np.ones(len(rows))]) for rows in (x, new))
    return (new @ np.linalg.lstsq(x, np.eye(CLASSES)[y])[0]).argmax(-1)


def nearest_neighbour(x: Array, y: Array, new: Array) -> Array:
    return y[((x**2).sum(-1) - 2 * new @ x.T).argmin(-1)]


def called_worse(
    learner: Learner, rows: int, folds: int, trials: int, lead: float = 0.0
) -> dict[str, float]:
    """The share of datasets, with the allowance for folds and without. `lead` favours one side."""
    rng, y = np.random.default_rng(0), np.arange(rows) % CLASSES
    parts, counts = np.array_split(np.arange(rows), folds), np.zeros(2)
    for _ in range(trials):
        errors = []
        for signal in (1.0, 1.0 + lead):
            x = signal * np.eye(CLASSES, FEATURES)[y] + rng.standard_normal((rows, FEATURES))
            guesses = [learner(np.delete(x, i, 0), np.delete(y, i), x[i]) for i in parts]
            errors.append(np.concatenate(guesses) != y)
        excess = np.subtract(*errors, dtype=float)
        excess *= np.sign(excess.sum())
        counts += [
            paired_p_value(excess, 0, sizes) < LEVEL for sizes in (list(map(len, parts)), ())
        ]
    return dict(zip(("as ranked", "rows taken as independent"), counts / trials, strict=True))


def with_lucky_folds(folds: int, trials: int) -> float:
    """The same share where each fold's own luck, of sd 0.1, swamps that of its rows, of sd 0.3."""
    rng, size = np.random.default_rng(0), 600 // folds
    draws = rng.normal(0, 0.1, (trials, folds, 1)) + rng.normal(0, 0.3, (trials, folds, size))
    p = [paired_p_value(x.ravel() * np.sign(x.sum()), 0, [size] * folds) for x in draws]
    return float(np.mean(np.array(p) < LEVEL))


def main() -> None:
    found = {
        (learner.__name__, rows, folds): called_worse(learner, rows, folds, 4000)
        for learner in (least_squares, nearest_neighbour)
        for rows in (60, 300)
        for folds in FOLDS
    }
    print((100 * pd.DataFrame(found).T).round(1).rename_axis(["learner", "rows", "folds"]))
    print("With lucky folds:", {folds: with_lucky_folds(folds, 4000) for folds in FOLDS})
    print("With a real lead:", called_worse(least_squares, 300, 5, 1000, lead=0.7))
