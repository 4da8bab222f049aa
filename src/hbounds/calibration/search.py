"""The calibration curve of any loss, found from its values alone."""

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.curve import MAX_CLASSES, Curve, Point
from hbounds.calibration.distributions import Effort, neighbours, scan, zoom
from hbounds.calibration.pairs import leading_pairs
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.space import MOST_UNGROUPED
from hbounds.calibration.trials import Trials
from hbounds.core.errors import InputError
from hbounds.losses.base import Loss

_QUICK_TARGETS = (0.002, 0.005, 0.02, 0.05, *(i / 10 for i in range(1, 10)), 0.95, 1.0)
TARGETS = (
    *(0.001, 0.002, 0.005),
    *(i / 100 for i in range(1, 10)),
    *(i / 40 for i in range(4, 8)),
    *(i / 20 for i in range(4, 20)),
    *(0.975, 1.0),
)
_ROUNDS = 4


def calibrate(loss: Loss, classes: int, box: float = math.inf, quick: bool = False) -> Curve:
    """The curve over scores in [−box, box]. `quick` takes fewer values of t, and searches less."""
    return Search(loss, classes, box, quick).curve()


class BaseSearch:
    """Holds every point found so far, so that a caller can ask for more where they matter."""

    oracle: RegretOracle
    points: list[Point]
    symmetric = False  # the loss and the target treat the labels alike
    unsettled = 0  # rechecks that left a numerical C* moving

    def add(self, targets: Sequence[float]) -> None:
        """Search at these target regrets."""
        raise NotImplementedError

    def extent(self) -> str:
        """What was searched, in words."""
        t = sorted({point.target_regret for point in self.points})
        return f"{len(t)} target regrets from {t[0]:.2g} to {t[-1]:.2g}"

    def curve(self) -> Curve:
        return Curve.through(self.points)

    def _find_floor(self, rounds: int) -> None:
        for _ in range(rounds):
            curve = self.curve()
            beyond = [x.target_regret for x in curve.points if x.target_regret > curve.floor]
            if not curve.floor or not beyond:
                return
            self.add(np.linspace(curve.floor, beyond[0], 6)[1:-1].round(9).tolist())


class Search(BaseSearch):
    """Against the 0/1 target."""

    def __init__(self, loss: Loss, classes: int, box: float, quick: bool = False) -> None:
        if not 2 <= classes <= MAX_CLASSES:
            raise InputError(f"cannot search {classes} classes; use from 2 to {MAX_CLASSES}")
        if not box > 0:
            raise InputError(f"a box of {box:g} leaves no scores to search; use more than 0")
        self.oracle = RegretOracle.of(loss, classes, box)
        self.quick = quick
        self.ungrouped = not quick and 3 < classes <= MOST_UNGROUPED
        unit = self.oracle.unit
        self._effort = Effort(1e-4 * unit, 40, 3) if quick else Effort(1e-6 * unit, 80, 5)
        supports = 10 if classes <= MOST_UNGROUPED else 3 if quick else 6
        self._spaces = [
            space.regrouped(1, 1, others, classes - 2 - others)
            for space in leading_pairs(self.oracle)
            for others in _supports(classes, supports if space.symmetric else 2)
        ]
        self.points, self.symmetric = [], self._spaces[0].symmetric
        self.add(_QUICK_TARGETS if quick else TARGETS, freely=self.ungrouped)
        self._find_floor(2 if quick else 3)

    def extent(self) -> str:
        parts = [super().extent()]
        if self.oracle.classes > 3:
            counts = sorted({space.sizes[2] for space in self._spaces})
            parts.append(
                f"p with equal probability on {', '.join(map(str, counts))} of the other labels"
                + (", then free p near the best and at random" if self.ungrouped else "")
            )
        else:
            parts.append("p across the whole simplex")
        if not self.symmetric:
            pairs = len({space.labels for space in self._spaces})
            parts.append(f"the {pairs} most promising pairs of likeliest and predicted label")
        return "; ".join(parts)

    def add(self, targets: Sequence[float], freely: bool = False) -> None:
        """Search at these target regrets; `freely` goes on to p and scores without groups."""
        t = np.array(targets)
        scans = [scan(space, t, self._effort) for space in self._spaces]
        ranks = np.argsort([trials.regret for trials, _ in scans], 0, "stable").argsort(0)
        finalists: dict[tuple[int, ...], Trials] = {}
        for (trials, place), rank in zip(scans, ranks, strict=True):
            if (kept := rank < (3 if self.quick else 4)).any():
                zoomed = zoom(trials[kept], place[kept], self._effort)
                trials = self.oracle.polished(zoomed).ungrouped()
                labels = trials.space.labels
                finalists[labels] = finalists[labels] + trials if labels in finalists else trials
        for trials in finalists.values():
            points = self.oracle.points(trials)
            self.points += self._roam(trials, points) if freely else points

    def _roam(self, trials: Trials, points: list[Point]) -> list[Point]:
        rng = np.random.default_rng(0)
        for _ in range(_ROUNDS):
            rows = least_rows(points)
            trials, points = trials[rows], [points[row] for row in rows]
            new = self.oracle.restarted(neighbours(trials, rng))
            new = new.descended(self._effort.precision * new.t**2, self._effort.steps).crossed()
            standing = np.tile([x.surrogate_regret for x in points], len(new.t) // len(points))
            if (promising := new.regret < 0.999 * standing).any():
                new = self.oracle.polished(new[promising])
                trials, points = trials + new, points + self.oracle.points(new)
        return points


def _supports(classes: int, most: int) -> list[int]:
    """Up to `most` choices of how many of the other labels get some probability."""
    others = classes - 2
    if others <= most:
        return list(range(1, others + 1)) or [0]
    return np.unique(np.geomspace(1, others, most).round().astype(int)).tolist()


def least_rows(points: list[Point]) -> Array:
    order = np.argsort([x.surrogate_regret for x in points], kind="stable")
    return order[np.unique([points[i].target_regret for i in order], return_index=True)[1]]
