"""Quick estimates of a stack's risks while it trains.

They give each model its training curve, and show whether its training risk has come to rest. Under
an adversary they come from a brief attack, so they err on the low side, and prove nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.quick_estimates import estimated_risks
from hbounds.hypotheses.sets import HypothesisSet
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.trainer import Trainer


@dataclass(frozen=True)
class HistoryOptions:
    # A curve gets a point after these shares of the steps. Most of its fall comes early.
    curve_shares: tuple[float, ...] = (0.005, 0.015, 0.04, 0.1, 0.4, 0.8, 1.0)
    late_points: int = 3  # at the last so many of them, the training risk is estimated too

    # An estimate costs in proportion to its pairs of a point and a possible label. These counts
    # keep the estimates a small part of the training.
    pairs: int = 8192
    attack_cost: int = 8  # an attacked pair counts as so many
    network_cost: int = 8  # and so does a pair in a user's network
    least_points: int = 32


OPTIONS = HistoryOptions()


class RiskEstimate(NamedTuple):
    target: float
    surrogate: float


class CurvePoint(NamedTuple):
    step: int
    target_regret: float
    surrogate_regret: float


def affordable_pairs(
    hypothesis: HypothesisSet, gamma: float, options: HistoryOptions = OPTIONS
) -> int:
    """How many pairs of a point and a label an estimate may take during training."""
    pairs = options.pairs
    if gamma:
        pairs //= options.attack_cost
    if not hypothesis.batched:
        pairs //= options.network_cost
    return pairs


def points_for_pairs(pairs: int, p: np.ndarray, options: HistoryOptions = OPTIONS) -> int:
    """How many of the points with the label probabilities p [n, c] hold about so many pairs."""
    labels_per_point = np.count_nonzero(p) / len(p)
    return max(options.least_points, round(pairs / labels_per_point))


def estimates_on_own_rows(
    models: Stack, losses: Sequence[Loss], rows: Sequence[Distribution]
) -> list[RiskEstimate]:
    """The risks of each model on its own distribution. Those that share one are batched."""
    estimates = {}
    for distribution in dict.fromkeys(rows):
        cells = [cell for cell in range(len(models)) if rows[cell] is distribution]
        risks = estimated_risks(models[cells], [losses[cell] for cell in cells], distribution)
        for cell, (target, surrogate) in zip(cells, risks.tolist(), strict=True):
            estimates[cell] = RiskEstimate(target, surrogate)
    return [estimates[cell] for cell in range(len(models))]


class TrainingHistory:
    """It follows one trainer, whose cells each have a loss and some `training_rows`.

    All share the `test_rows`. The rows are in the trainer's dtype.
    """

    def __init__(
        self,
        trainer: Trainer,
        losses: Sequence[Loss],
        training_rows: Sequence[Distribution],
        test_rows: Distribution,
        options: HistoryOptions = OPTIONS,
    ) -> None:
        self.trainer = trainer
        self.losses = losses
        self.training_rows = training_rows
        self.test_rows = test_rows
        curve_steps = {math.ceil(share * trainer.steps) for share in options.curve_shares}
        self.curve_steps = sorted(curve_steps)
        self.late_steps = self.curve_steps[-options.late_points :]
        self._test_risks: dict[int, list[RiskEstimate]] = {}  # by step, and then by cell
        self._training_risks: dict[int, list[float]] = {}  # the same, at the late steps

    def record(self) -> None:
        """Take the estimates that are due. Call it after every step, or other change."""
        trainer = self.trainer
        if trainer.done in self.curve_steps:
            test_rows = [self.test_rows] * len(self.losses)
            estimates = estimates_on_own_rows(trainer.stack, self.losses, test_rows)
            self._test_risks[trainer.done] = estimates
        if trainer.done in self.late_steps:
            # Until the rate has fallen to 0, the iterates are noisier than their mean.
            models = trainer.stack if trainer.done == trainer.steps else trainer.averaged
            estimates = estimates_on_own_rows(models, self.losses, self.training_rows)
            self._training_risks[trainer.done] = [estimate.surrogate for estimate in estimates]

    def curve(self, cell: int, least: RiskEstimate) -> list[CurvePoint]:
        """A cell's risks on the test rows, less the `least` that any function has there."""
        points = []
        for step, estimates in self._test_risks.items():
            target_regret = estimates[cell].target - least.target
            surrogate_regret = estimates[cell].surrogate - least.surrogate
            # A brief attack can leave an estimate below the least true risk.
            points.append(CurvePoint(step, max(0.0, target_regret), max(0.0, surrogate_regret)))
        return points

    def late_training_risks(self, cell: int) -> list[float]:
        """A cell's surrogate risk on its training rows, at each of the `late_steps`."""
        return [risks[cell] for risks in self._training_risks.values()]

    def has_diverged(self, cell: int) -> bool:
        """Whether, after the last step, its training risk or any of its weights is not finite."""
        finite_weights = self.trainer.stack[cell].is_finite()
        return not (finite_weights and math.isfinite(self.late_training_risks(cell)[-1]))

    def saved(self) -> dict[str, Any]:
        """The estimates so far, as plain values that `restore` takes."""
        curve = [
            [step, [list(estimate) for estimate in estimates]]
            for step, estimates in self._test_risks.items()
        ]
        return {"curve": curve, "training": list(self._training_risks.items())}

    def restore(self, saved: dict[str, Any]) -> None:
        for step, estimates in saved["curve"]:
            self._test_risks[step] = [RiskEstimate(*estimate) for estimate in estimates]
        self._training_risks = dict(saved["training"])


def least_risks(distribution: Distribution, loss: Loss, rows: np.ndarray) -> RiskEstimate:
    """The means of the target's and the loss's C* over some rows, each by its upper end."""
    target = distribution.target_minimum.hi[rows].mean()
    surrogate = distribution.minimum(loss).hi[rows].mean()
    return RiskEstimate(float(target), float(surrogate))
