"""Which label to make the likeliest, and which to predict in its place.

If the loss treats the labels alike, one pair stands for all. Otherwise there are c(c − 1) pairs,
too many to search in full. Two rounds of rough estimates then pick the most promising.
"""

from dataclasses import dataclass
from itertools import permutations

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.calibration.distributions import ScanOptions, scan
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.score_space import ScoreSpace
from hbounds.losses.base import Loss


@dataclass(frozen=True)
class PairOptions:
    """How the pairs are ranked. Where no reason is given, the value was found by trial."""

    # They are compared at a small, a middling and a large target regret.
    target_regrets: tuple[float, ...] = (0.05, 0.3, 0.7)
    # The first round tries these leads of either label over the other,
    leads: tuple[float, ...] = (0.05, 0.1, 0.25, 0.5, 1, 2, 8)
    # with this score for the remaining labels, which takes them out of a usual loss.
    low_score: float = -16.0
    # A scan costs about c², so the second round scans this budget over c² pairs,
    scan_budget: int = 9000
    # but no fewer than these.
    least_scanned: int = 4
    # It keeps so many pairs for each of the target regrets.
    kept: int = 2


_PAIRS = PairOptions()
_ROUGH_SCAN = ScanOptions(precision=1e-3, steps=40, zooms=0)


def promising_spaces(oracle: RegretOracle, options: PairOptions = _PAIRS) -> list[ScoreSpace]:
    """A space for each pair that is worth a search. Its groups are the two labels and the rest."""
    classes = oracle.classes
    if treats_labels_alike(oracle.loss, classes):
        # The last label wins its ties, so it is the cheapest to predict.
        return [_space(oracle, likeliest=0, predicted=classes - 1, symmetric=True)]

    pairs = np.array(list(permutations(range(classes), 2)))
    scanned = max(options.least_scanned, options.scan_budget // classes**2)
    shortlist = pairs[_ranking(_two_label_regrets(oracle, pairs, options))[:scanned]]
    spaces = [
        _space(oracle, likeliest, predicted, symmetric=False)
        for likeliest, predicted in shortlist.tolist()
    ]

    t = np.array(options.target_regrets)
    scans = [scan(space, t, _ROUGH_SCAN.scaled(oracle.loss_scale)) for space in spaces]
    regrets = np.array([estimates.regret for estimates, _ in scans])
    kept: list[int] = []
    for column in range(len(t)):
        kept.extend(_ranking(regrets[:, column:])[: options.kept])
    return [spaces[index] for index in dict.fromkeys(kept)]


def treats_labels_alike(loss: Loss, classes: int) -> bool:
    """Whether permuting the scores permutes the losses, on random scores of several sizes."""
    sizes = np.geomspace(0.1, 5, 16)
    noise = np.random.default_rng(0).normal(size=(len(sizes), classes))
    scores = torch.from_numpy(noise * sizes[:, None])
    losses = loss.for_each_label(scores)
    rounding = 1e-13 * float(losses.nanmedian().abs())

    def commutes_with(order: list[int]) -> bool:
        permuted = loss.for_each_label(scores[:, order])
        return torch.allclose(permuted, losses[:, order], rtol=1e-9, atol=rounding, equal_nan=True)

    # These two generate every permutation.
    swap = [1, 0, *range(2, classes)]
    rotation = [*range(1, classes), 0]
    return commutes_with(swap) and commutes_with(rotation)


def _space(oracle: RegretOracle, likeliest: int, predicted: int, symmetric: bool) -> ScoreSpace:
    others = [label for label in range(oracle.classes) if label not in (likeliest, predicted)]
    return ScoreSpace(
        oracle.loss,
        oracle.box,
        labels=(likeliest, predicted, *others),
        sizes=(1, 1, len(others)) if others else (1, 1),
        symmetric=symmetric,
    )


def _ranking(regrets: Array) -> Array:
    """The rows of [pairs, t] in rising order of the first column. Later columns break ties."""
    return np.lexsort(regrets.T[::-1])


def _two_label_regrets(oracle: RegretOracle, pairs: Array, options: PairOptions) -> Array:
    """A rough least regret, [pairs, t], where only the pair has any probability."""
    t = np.array(options.target_regrets)
    weights = torch.from_numpy(np.stack([1 + t, 1 - t]) / 2)  # [2, t]
    labels = torch.from_numpy(pairs)
    rows = torch.arange(len(pairs))

    def risk_at(lead: float) -> Array:
        """The risk, [pairs, t], when the likeliest label leads the predicted one by so much."""
        scores = torch.full((len(pairs), oracle.classes), options.low_score, dtype=torch.float64)
        scores[rows, labels[:, 0]] = lead / 2
        scores[rows, labels[:, 1]] = -lead / 2
        for_both_labels = scores.clamp(-oracle.box, oracle.box)[:, None].expand(-1, 2, -1)
        with torch.no_grad():
            risk = oracle.loss(for_both_labels, labels) @ weights
        return risk.nan_to_num(nan=torch.inf).numpy()

    wrong_risk = np.min([risk_at(-lead) for lead in (0.0, *options.leads)], axis=0)
    right_risk = np.min([risk_at(lead) for lead in options.leads], axis=0)
    return wrong_risk - np.minimum(wrong_risk, right_risk)
