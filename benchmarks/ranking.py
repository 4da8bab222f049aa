"""How often the ranking calls one of several equal methods `worse`, and how often it finds one
that is. Also how often the balanced error's interval misses.

Under cross-validation the methods are one classifier on separate sets of features, which are alike
by construction. They share no weights, so their errors differ more than two losses' would.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy import ndarray as Array
from scipy.special import ndtri

from hbounds.analysis.paired_test import Differences
from hbounds.core.interval import Interval
from hbounds.evaluation.sampling import Sample
from hbounds.targets.base import ZERO_ONE

Learner = Callable[[Array, Array, Array], Array]
CLASSES, FEATURES, FOLDS = 3, 6, (2, 3, 5, 10)
LOSSES, ROWS = 13, 540  # as in the default sweep on the digits


@dataclass(frozen=True)
class Luck:
    """Standard deviations of a model's error: of each loss's `own` luck, and of a `shared` one."""

    own: Sequence[float]
    shared: float = 0.0

    def draw(self, rng: np.random.Generator, blocks: int) -> Array:
        """[losses, blocks]"""
        own = rng.normal(0, self.own, (blocks, len(self.own))).T
        return own + rng.normal(0, self.shared, blocks)


CASES = {
    "1, each loss its own": Luck([0.01] * LOSSES),
    "3 shared, and 0.5 its own": Luck([0.005] * LOSSES, shared=0.03),
    "1, but 4 for two losses": Luck([0.01] * (LOSSES - 2) + [0.04] * 2),
    "1, but 8 for two losses": Luck([0.01] * (LOSSES - 2) + [0.08] * 2),
    "1, but 8 for one loss": Luck([0.01] * (LOSSES - 1) + [0.08]),
}


def worse(losses: Array, fold_sizes: Sequence[int] = (), groups: Array | None = None) -> Array:
    """Which methods the ranking calls so, from their `losses` [methods, seeds, rows]."""
    methods, _, rows = losses.shape
    groups = np.arange(rows) if groups is None else groups
    differences = Differences.of(Interval.exact(losses), groups, (*fold_sizes,) or (rows,))
    return differences.lower_limits(Sample.level, math.comb(methods, 2)).max(axis=1) > 0


def in_a_table(
    luck: Luck, trials: int, deficit: float = 0.0, folds: int = 1, seeds: int = 3
) -> float:
    """The share of tables with a false alarm or, if the first loss has a `deficit`, that find it.

    A model errs at 20% plus its luck, on the rows that are hardest for it. Four fifths of a row's
    hardness, in variance, is common to all models. Folds are as lucky as seeds.
    """
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(trials):
        error = 0.2 + luck.draw(rng, seeds)[:, :, None]
        if folds > 1:
            error = error + luck.draw(rng, folds).repeat(ROWS // folds, axis=1)[:, None]
        error[0] += deficit
        common = rng.normal(0, math.sqrt(0.8), ROWS)
        ease = common + rng.normal(0, math.sqrt(0.2), (LOSSES, seeds, ROWS))
        wrong = ease < ndtri(error.clip(0, 1))
        called = worse(wrong.astype(float), [ROWS // folds] * folds)
        alarms += called[0] if deficit else called.any()
    return alarms / trials


def least_squares(x: Array, y: Array, new: Array) -> Array:
    x, new = (np.column_stack([rows, np.ones(len(rows))]) for rows in (x, new))
    return (new @ np.linalg.lstsq(x, np.eye(CLASSES)[y])[0]).argmax(-1)


def nearest_neighbour(x: Array, y: Array, new: Array) -> Array:
    return y[((x**2).sum(-1) - 2 * new @ x.T).argmin(-1)]


def called_worse(
    learner: Learner, rows: int, folds: int, trials: int, lead: float = 0.0, methods: int = 2
) -> dict[str, float]:
    """The share of datasets, with the allowance for folds and without. `lead` favours the last."""
    rng, y = np.random.default_rng(0), np.arange(rows) % CLASSES
    parts, counts = np.array_split(np.arange(rows), folds), np.zeros(2)
    for _ in range(trials):
        errors = []
        for signal in [1.0] * (methods - 1) + [1.0 + lead]:
            x = signal * np.eye(CLASSES, FEATURES)[y] + rng.standard_normal((rows, FEATURES))
            guesses = [learner(np.delete(x, i, 0), np.delete(y, i), x[i]) for i in parts]
            errors.append([np.concatenate(guesses) != y])
        losses = np.array(errors, dtype=float)
        counts += [worse(losses, sizes).any() for sizes in (list(map(len, parts)), ())]
    return dict(zip(("as ranked", "rows taken as independent"), counts / trials, strict=True))


def with_lucky_folds(folds: int, trials: int) -> float:
    """The same share where each fold's own luck, of sd 0.1, swamps that of its rows, of sd 0.3."""
    rng, size = np.random.default_rng(0), 600 // folds
    draws = rng.normal(0, 0.1, (trials, 2, folds, 1)) + rng.normal(0, 0.3, (trials, 2, folds, size))
    return float(np.mean([worse(x.reshape(2, 1, -1), [size] * folds).any() for x in draws]))


def with_lucky_seeds(seeds: int, spread: float, trials: int, lead: float = 0.0) -> float:
    """On 2,000 rows, where each model's error is 20%, give or take its seed's `spread`."""
    rng = np.random.default_rng(0)

    def trial() -> bool:
        errors = rng.normal(0.2, spread, (2, seeds, 1)) + np.reshape([lead, 0], (2, 1, 1))
        return worse((rng.random(2000) < errors).astype(float)).any()

    return float(np.mean([trial() for _ in range(trials)]))


def with_groups(count: int, size: int, trials: int) -> float:
    """Where each model errs on 30% of the groups, in all their rows."""
    rng, groups = np.random.default_rng(0), np.arange(count).repeat(size)
    draws = (rng.random((trials, 2, 1, count)) < 0.3).astype(float)
    return float(np.mean([worse(draw[..., groups], groups=groups).any() for draw in draws]))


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
    tables = {
        name: {
            "any false alarm": in_a_table(luck, 10_000),
            **{f"with {k} folds": in_a_table(luck, 4000, folds=k) for k in (2, 5)},
            "with 2 seeds": in_a_table(luck, 4000, seeds=2),
            "finds 5 points": in_a_table(luck, 10_000, deficit=0.05),
            "finds 10 points": in_a_table(luck, 4000, deficit=0.1),
        }
        for name, luck in CASES.items()
    }
    print((100 * pd.DataFrame(tables).T).round(1).to_string())
    found = {
        (learner.__name__, rows, folds): called_worse(learner, rows, folds, 4000)
        for learner in (least_squares, nearest_neighbour)
        for rows in (60, 300)
        for folds in FOLDS
    }
    print((100 * pd.DataFrame(found).T).round(1).rename_axis(["learner", "rows", "folds"]))
    many = {k: called_worse(nearest_neighbour, 300, k, 500, methods=LOSSES) for k in FOLDS}
    print(f"With {LOSSES} methods:", many)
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
