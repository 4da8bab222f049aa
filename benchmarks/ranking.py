"""How often the ranking calls one of two equal methods `worse`, and how often intervals miss.

Under cross-validation the two are one classifier on two halves of the features, which are alike by
construction. They share no weights, so their errors differ more than two losses' would.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy import ndarray as Array

from hbounds.analysis.paired_test import paired_p_value
from hbounds.core.interval import Interval
from hbounds.evaluation.sampling import Sample
from hbounds.targets.base import ZERO_ONE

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
            paired_p_value(excess, (), sizes) < Sample.level
            for sizes in (list(map(len, parts)), ())
        ]
    return dict(zip(("as ranked", "rows taken as independent"), counts / trials, strict=True))


def with_lucky_folds(folds: int, trials: int) -> float:
    """The same share where each fold's own luck, of sd 0.1, swamps that of its rows, of sd 0.3."""
    rng, size = np.random.default_rng(0), 600 // folds
    draws = rng.normal(0, 0.1, (trials, folds, 1)) + rng.normal(0, 0.3, (trials, folds, size))
    p = [paired_p_value(x.ravel() * np.sign(x.sum()), (), [size] * folds) for x in draws]
    return float(np.mean(np.array(p) < Sample.level))


def _worse(first: Array, second: Array, groups: Array | None = None) -> bool:
    """From each method's losses, [seeds, rows]."""
    excess, seeds = first.mean(0) - second.mean(0), (first.mean(1), second.mean(1))
    return paired_p_value(excess * np.sign(excess.sum()), seeds, (), groups) < Sample.level


def with_lucky_seeds(seeds: int, spread: float, trials: int, lead: float = 0.0) -> float:
    """On 2,000 rows, where each model's error is 20%, give or take its seed's `spread`."""
    rng = np.random.default_rng(0)

    def trial() -> bool:
        errors = rng.normal(0.2, spread, (2, seeds, 1)) + np.reshape([lead, 0], (2, 1, 1))
        return _worse(*(rng.random(2000) < errors).astype(float))

    return float(np.mean([trial() for _ in range(trials)]))


def with_groups(count: int, size: int, trials: int) -> float:
    """Where each model errs on 30% of the groups, in all their rows."""
    rng, groups = np.random.default_rng(0), np.arange(count).repeat(size)
    draws = (rng.random((trials, 2, 1, count)) < 0.3).astype(float)
    return float(np.mean([_worse(*draw[..., groups], groups) for draw in draws]))


def balanced_coverage(rows: list[int], errors: list[float], trials: int) -> float:
    """How often the interval holds the mean of the classes' `errors`."""
    rng, y, covered = np.random.default_rng(0), np.arange(len(rows)).repeat(rows), 0
    sample = Sample.of(np.eye(len(rows))[y], None, ZERO_ONE)
    for _ in range(trials):
        predicted = (y + (rng.random(len(y)) < np.take(errors, y))) % len(rows)
        low, high = sample.balanced_interval(predicted, Interval.exact(np.ones(len(y), bool)))
        covered += bool(low <= np.mean(errors) <= high)
    return covered / trials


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
    for seeds in (2, 3, 5):
        equal = {spread: with_lucky_seeds(seeds, spread, 4000) for spread in (0.01, 0.02, 0.03)}
        found_lead = with_lucky_seeds(seeds, 0.01, 1000, lead=0.05)
        print(f"With {seeds} lucky seeds:", equal, "and with a lead of 5 points:", found_lead)
    print("With groups:", {count: with_groups(count, 20, 4000) for count in (10, 30, 100)})
    for rows in ([300, 3], [300, 10], [300, 30], [200, 200, 5], [5] * 20):
        covered = [
            balanced_coverage(rows, [0.05] + [rare] * (len(rows) - 1), 2000)
            for rare in (0.05, 0.2, 0.5, 0.9)
        ]
        print(f"Coverage of the balanced error with {rows} rows:", covered)
