"""Which label to make the likeliest, and which to predict in its place."""

from itertools import permutations

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.calibration.distributions import Effort, scan
from hbounds.calibration.regret import RegretOracle
from hbounds.calibration.space import Space
from hbounds.losses.base import Loss

_TARGETS = np.array([0.05, 0.3, 0.7])
_LEADS = np.array([0, 0.05, 0.1, 0.25, 0.5, 1, 2, 8])


def leading_pairs(oracle: RegretOracle) -> list[Space]:
    """A space for each pair worth a search: one, unless the loss treats the labels unequally."""
    c = oracle.classes
    symmetric = treats_labels_alike(oracle.loss, c)

    def space(pair: list[int]) -> Space:
        labels = (*pair, *(y for y in range(c) if y not in pair))
        return Space(oracle.loss, oracle.box, labels, (), symmetric).regrouped(1, 1, c - 2)

    if symmetric:
        return [space([0, c - 1])]  # the last label wins its ties
    pairs = np.array(list(permutations(range(c), 2)))
    # A scan costs c² for each pair, so among many labels only a shortlist gets one.
    shortlist = pairs[_ranked(_two_label_regrets(oracle, pairs), 0)[: max(4, 9000 // c**2)]]
    spaces = [space(pair) for pair in shortlist.tolist()]
    rough = Effort(1e-3 * oracle.unit, steps=40, zooms=0)
    regret = np.array([scan(each, _TARGETS, rough)[0].regret for each in spaces])
    best = [index for first in range(len(_TARGETS)) for index in _ranked(regret, first)[:2]]
    return [spaces[index] for index in dict.fromkeys(best)]


def _ranked(regret: Array, first: int) -> Array:
    """The pairs by their regret at one t; where that is equal, the larger t decide."""
    return np.lexsort(regret[:, first:].T[::-1])


def _two_label_regrets(oracle: RegretOracle, pairs: Array) -> Array:
    """A rough regret, [pairs, targets], where only the pair has any probability."""
    leads = np.concatenate([-_LEADS, _LEADS[1:]])
    labels = torch.from_numpy(pairs)
    weights = torch.from_numpy(np.stack([1 + _TARGETS, 1 - _TARGETS]) / 2)
    risks = []
    for lead in leads:
        scores = torch.full((len(pairs), oracle.classes), -16.0, dtype=torch.float64)
        scores.scatter_(-1, labels[:, :1], lead / 2).scatter_(-1, labels[:, 1:], -lead / 2)
        scores = scores.clamp(-oracle.box, oracle.box)[:, None].expand(-1, 2, -1)
        with torch.no_grad():
            risks.append(oracle.loss(scores, labels) @ weights)
    risk = torch.stack(risks).nan_to_num(torch.inf).numpy()
    return risk[leads <= 0].min(0) - risk.min(0)


def treats_labels_alike(loss: Loss, classes: int) -> bool:
    """A swap and a rotation generate every permutation."""
    rng = np.random.default_rng(0)
    scores = torch.from_numpy(rng.normal(size=(16, classes)) * np.geomspace(0.1, 5, 16)[:, None])
    values = loss.for_each_label(scores)
    floor = 1e-13 * float(values.nanmedian().abs())
    return all(
        torch.allclose(loss.for_each_label(scores[:, order]), values[:, order], 1e-9, floor, True)
        for order in ([1, 0, *range(2, classes)], [*range(1, classes), 0])
    )
