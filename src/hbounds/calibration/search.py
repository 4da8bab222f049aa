"""The calibration curve of any loss under the 0/1 target, found from the loss's values alone.

For each target regret t the search has up to four stages:

1. Scan a family of distributions in each of several spaces. A space fixes which label is the
   likeliest, which is predicted, and how many of the others have any probability.
2. Zoom in on the best distribution, in the few spaces that did best.
3. Polish the scores, and measure their regret against C*.
4. With 4 to 12 classes, go on to distributions that are unequal on the other labels.

It then adds values of t at the edge of any floor. Its random numbers have a fixed seed.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hbounds.calibration.curve import MAX_CLASSES, Curve, Point
from hbounds.calibration.distributions import ScanOptions, neighbours, scan, zoom
from hbounds.calibration.estimates import Estimates, least_for_each_t, ranks_for_each_t
from hbounds.calibration.label_pairs import promising_spaces
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.score_space import MOST_UNGROUPED, ScoreSpace
from hbounds.core.errors import InputError
from hbounds.losses.base import Loss

# To which an added target regret is rounded, so that it is not added twice under two values.
TARGET_DECIMALS = 9
_FLOOR_PARTS = 5  # into which each round divides the gap that holds a floor's edge


@dataclass(frozen=True)
class CalibrationOptions:
    """How hard the search works. The counts were found by trial."""

    # They crowd towards 0, where the exponent and the best κ are read.
    target_regrets: tuple[float, ...]
    scan: ScanOptions
    # For each t, stage 2 takes so many of the spaces.
    zoomed_spaces: int
    # The rounds of stage 4.
    neighbour_rounds: int
    # The rounds that narrow down the edge of a floor.
    floor_rounds: int
    # How many numbers of other labels with some probability are tried, above 12 classes,
    support_sizes: int
    # and for each pair of labels of a loss that treats them unequally. Otherwise all are tried.
    asymmetric_support_sizes: int = 2
    # Stage 4 polishes only the neighbours that lower the regret to this share of it.
    least_improvement: float = 0.999


# For `hbounds check`.
THOROUGH = CalibrationOptions(
    target_regrets=(
        *(0.001, 0.002, 0.005),
        *(i / 100 for i in range(1, 10)),
        *(i / 40 for i in range(4, 8)),
        *(i / 20 for i in range(4, 20)),
        *(0.975, 1.0),
    ),
    scan=ScanOptions(precision=1e-6, steps=80, zooms=5),
    zoomed_spaces=4,
    neighbour_rounds=4,
    floor_rounds=3,
    support_sizes=6,
)
# For the curves that a sweep draws, one for each loss and number of classes.
QUICK = CalibrationOptions(
    target_regrets=(0.002, 0.005, 0.02, 0.05, *(i / 10 for i in range(1, 10)), 0.95, 1.0),
    scan=ScanOptions(precision=1e-4, steps=40, zooms=3),
    zoomed_spaces=3,
    neighbour_rounds=0,
    floor_rounds=2,
    support_sizes=3,
)


def calibrate(loss: Loss, classes: int, box: float = math.inf, quick: bool = False) -> Curve:
    """The curve over scores in [−box, box]. `quick` takes fewer values of t, and searches less."""
    return ZeroOneSearch(loss, classes, box, QUICK if quick else THOROUGH).curve()


class CurveSearch(ABC):
    """Holds every point found so far, so that a caller can ask for more where they matter."""

    def __init__(self, oracle: RegretOracle) -> None:
        self.oracle = oracle
        self.points: list[Point] = []
        # How many rechecks have failed to remove a point's doubt. See `refutation.confirmed`.
        self.doubtful_rechecks = 0

    @abstractmethod
    def add(self, target_regrets: Sequence[float]) -> None:
        """Search at these values of t too."""

    def curve(self) -> Curve:
        return Curve.through(self.points)

    def description(self) -> str:
        """What was searched, in words."""
        t = sorted({point.target_regret for point in self.points})
        return f"{len(t)} target regrets from {t[0]:.2g} to {t[-1]:.2g}"

    def notes(self) -> list[str]:
        """Sentences for the user on what the search has learnt of the loss."""
        return []

    def _narrow_floor(self, rounds: int) -> None:
        """Add values of t between the floor and the first t that has some surrogate regret."""
        for _ in range(rounds):
            curve = self.curve()
            searched = [point.target_regret for point in curve.points]
            beyond = [t for t in searched if t > curve.floor]
            if not curve.floor or not beyond:
                return
            between = np.linspace(curve.floor, beyond[0], _FLOOR_PARTS + 1)[1:-1]
            self.add(between.round(TARGET_DECIMALS).tolist())


class ZeroOneSearch(CurveSearch):
    """The search that the module describes. Constructing it runs it."""

    def __init__(
        self, loss: Loss, classes: int, box: float, options: CalibrationOptions = THOROUGH
    ) -> None:
        if not 2 <= classes <= MAX_CLASSES:
            raise InputError(f"cannot search {classes} classes; use from 2 to {MAX_CLASSES}")
        if not box > 0:
            raise InputError(f"a box of {box:g} leaves no scores to search; use more than 0")
        super().__init__(RegretOracle.of(loss, classes, box))
        self._options = options
        self._scan_options = options.scan.scaled(self.oracle.loss_scale)
        self._spaces = [
            space.regrouped(1, 1, support, classes - 2 - support)
            for space in promising_spaces(self.oracle)
            for support in self._support_sizes(space)
        ]
        self._symmetric = self._spaces[0].symmetric
        # Up to 3 classes, the scanned family is already every distribution.
        self._neighbour_rounds = options.neighbour_rounds if 3 < classes <= MOST_UNGROUPED else 0

        for estimates in self._best_in_family(options.target_regrets):
            self.points += self._with_neighbours(estimates)
        self._narrow_floor(options.floor_rounds)

    def add(self, target_regrets: Sequence[float]) -> None:
        """Search at these values of t too, without stage 4."""
        for estimates in self._best_in_family(target_regrets):
            self.points += estimates.points(self.oracle)

    def description(self) -> str:
        parts = [super().description()]
        if self.oracle.classes <= 3:
            parts.append("p across the whole simplex")
        else:
            supports = sorted({space.sizes[2] for space in self._spaces})
            listed = ", ".join(map(str, supports))
            parts.append(f"p with equal probability on {listed} of the other labels")
        if self._neighbour_rounds:
            parts[-1] += ", then free p near the best and at random"
        if not self._symmetric:
            pairs = len({space.labels for space in self._spaces})
            parts.append(f"the {pairs} most promising pairs of likeliest and predicted label")
        return "; ".join(parts)

    def notes(self) -> list[str]:
        if self._symmetric:
            return []
        return [
            "The loss treats the labels unequally. If it aims at class weights or costs, name "
            "them with --target."
        ]

    def _support_sizes(self, space: ScoreSpace) -> list[int]:
        """The numbers of other labels that get some probability, each in a space of its own."""
        classes = self.oracle.classes
        others = classes - 2
        if others == 0:
            return [0]
        if not space.symmetric:
            count = self._options.asymmetric_support_sizes
        elif classes > MOST_UNGROUPED:
            count = self._options.support_sizes
        else:
            return list(range(1, others + 1))
        return np.unique(np.geomspace(1, others, count).round().astype(int)).tolist()

    def _best_in_family(self, target_regrets: Sequence[float]) -> list[Estimates]:
        """Stages 1 and 2 and the polish: ungrouped estimates, one batch for each pair of labels."""
        t = np.array(target_regrets)
        scans = [scan(space, t, self._scan_options) for space in self._spaces]
        ranks = ranks_for_each_t(np.array([estimates.regret for estimates, _ in scans]))

        by_pair: dict[tuple[int, ...], Estimates] = {}
        for (scanned, positions), rank in zip(scans, ranks, strict=True):
            kept = rank < self._options.zoomed_spaces
            if not kept.any():
                continue
            zoomed = zoom(scanned[kept], positions[kept], self._scan_options)
            polished = zoomed.polished(self.oracle).ungrouped()
            labels = polished.space.labels
            by_pair[labels] = by_pair[labels] + polished if labels in by_pair else polished
        return list(by_pair.values())

    def _with_neighbours(self, estimates: Estimates) -> list[Point]:
        """The estimates as points, after stage 4. `points` and `estimates` keep the same rows."""
        rng = np.random.default_rng(0)
        points = estimates.points(self.oracle)
        for _ in range(self._neighbour_rounds):
            regrets = np.array([point.surrogate_regret for point in points])
            best = least_for_each_t(estimates.t, regrets)
            estimates = estimates[best]
            points = [points[row] for row in best]

            nearby = neighbours(estimates, rng).restarted()
            precision = self._scan_options.precision * nearby.t**2
            nearby = nearby.descended(precision, self._scan_options.steps)
            to_beat = np.tile(regrets[best], len(nearby) // len(estimates))
            improves = nearby.regret < self._options.least_improvement * to_beat
            if improves.any():
                polished = nearby[improves].polished(self.oracle)
                estimates += polished
                points += polished.points(self.oracle)
        return points
