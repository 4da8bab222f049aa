"""A lower end of R* under an adversary, for any set and any loss.

Each point's mass of each label is split among meeting points within its ball. Every model risks at
least the mean of C* of the labels that meet there. Any split is valid, so a good one is found by
mirror ascent. The idea is that of Bhagoji, Cullina and Mittal (2019).
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from hbounds.best_in_class.set_bound import DualCertificate
from hbounds.core.interval import Interval
from hbounds.core.score_range import ScoreRange
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.norms import BALLS
from hbounds.losses.base import Loss
from hbounds.losses.minimal_risk.solvers import saturation
from hbounds.losses.minimal_risk.tilted import Tilted, tilted_minimum
from hbounds.targets.base import ZERO_ONE
from hbounds.theory.minimal_risk import minimal_conditional_risk

_BLOCK = 2048  # points that may meet each other, which keeps time linear and memory flat
_MOST_EDGES, _MOST_TERMS = 2**20, 2**22
_STEPS, _RATE = 120, 3.5
_FIXED = 1e-100  # the radius of a fixed column, in which only equal values are close


@dataclass(frozen=True)
class Meeting:
    """The `mass` [m, c] of each label at m points, and the score range there.

    Each point sends its own to the places `within` [n, m] its ball, as they `pull` [m, c] on it.
    """

    mass: Tensor
    box: Tensor
    within: sparse.csr_array
    pull: np.ndarray

    def mixes(self) -> tuple[Tensor, Tensor]:
        total = self.mass.sum(-1)
        return total, (self.mass / total[:, None]).where(
            total[:, None] > 1e-200, 1 / len(self.mass.T)
        )

    def to_pairs(self, mass: Tensor, values: Tensor) -> Tensor:
        """Each point's `mass` times the mean over the places that it goes to, [m, c] -> [n, c]."""
        sums = self.within @ (self.pull * values.cpu().numpy())
        return mass * torch.as_tensor(sums / self._reached, device=mass.device)

    @cached_property
    def _reached(self) -> np.ndarray:
        return self.within @ self.pull


def surrogate_lower_end(on: Distribution, loss: Loss, points: int) -> float:
    ends, known = [-math.inf], loss.minimum_source != "numerical"
    weighted = on.weighted and not on.target.is_zero_one
    for meeting in on.once(_meetings, points, weighted) if known else ():
        total, p = meeting.mixes()
        ends.append(float(total @ minimal_conditional_risk(loss, p, meeting.box)[0]))
    return max(ends)


def dual_certificate(on: Distribution, loss: Loss, points: int) -> DualCertificate | None:
    """Those of the best scores at each meeting point of the smooth split. They cancel there."""
    meetings = on.once(_meetings, points, on.weighted and not on.target.is_zero_one)
    if not meetings or (below := loss.minorant()) is None:
        return None
    (total, p), (gap, cost) = meetings[0].mixes(), saturation(below, on.outputs)
    if p.numel() * on.outputs > _MOST_TERMS:
        return None
    found = tilted_minimum(below, p, 0 * p, 0 * p, (on.outputs - 1) * gap, _is_wide)
    multipliers = (found.multipliers / p[..., None]).where(p[..., None] > 1e-200, 0.0)
    sizes = float(total @ found.spare), float(total.sum()) * cost
    return DualCertificate(below, multipliers, partial(meetings[0].to_pairs, on.mass), *sizes)


def _is_wide(found: Tilted) -> Tensor:
    """A label that is alone needs multipliers of nearly 0, or no large multiple will serve."""
    return found.upper - found.lower > 1e-6


def target_lower_end(on: Distribution, points: int) -> float:
    """Under class weights, the target is the 0/1 loss of the weighted mass."""
    ends = [0.0]
    for meeting in on.once(_meetings, points, not on.target.is_zero_one):
        total, p = meeting.mixes()
        ranges = ScoreRange(Interval.exact(meeting.box), on.hypothesis.origin_range, True)
        ends.append(float(total @ ZERO_ONE.minimum(p, ranges).lo))
    return max(ends)


def _meetings(on: Distribution, budget: int, weighted: bool) -> list[Meeting]:
    """A split that suits smooth losses, and one that suits the 0/1 loss; none if nothing meets."""
    if not (budget and on.threat.gamma):
        return []
    x, p = on.x.cpu().numpy(), on.target.mass(on.p, weighted).cpu().numpy() / len(on.p)
    blocks = np.array_split(np.arange(len(x)), math.ceil(len(x) / _BLOCK))
    splits, sizes, graphs = [], [], []
    for rows in blocks:
        places, within = _places(on, x[rows], p[rows], budget)
        graphs.append(within)
        splits.append(_splits(within, p[rows]))
        sizes.append(BALLS[on.threat.norm].size(torch.from_numpy(places))[:, 0])
    box = on.range_at(torch.cat(sizes)).to(on.p)
    within, met = sparse.block_diag(graphs, "csr"), len(box) > len(x)
    joined = (np.concatenate(parts, 1) for parts in zip(*splits, strict=True))
    return [Meeting(on.p.new_tensor(mass), box, within, pull) for mass, pull in joined if met]


def _places(
    on: Distribution, x: np.ndarray, p: np.ndarray, budget: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """Meeting points [m, d], and which of them lie in each point's ball, [n, m].

    The first n are the points themselves, each for its own use.
    """
    threat = on.threat.to("cpu")
    radii = np.ones(x.shape[1]) if threat.radii is None else threat.radii.numpy()
    moving, radii = radii > 0, np.maximum(radii, _FIXED)
    gamma, tree = threat.gamma * (1 - 1e-9), KDTree(x / radii)
    if moving.sum() <= 3 and not np.ptp(x[:, ~moving], axis=0).any():
        axes = []
        for low, high, radius in zip(x.min(0), x.max(0), radii, strict=True):
            finest = 1 + math.ceil(8 * (high - low) / (radius * gamma))
            count = min(finest, int(budget ** (1 / max(1, moving.sum()))))
            axes.append(np.linspace(low, high, count))
        places = np.stack(np.meshgrid(*axes), -1).reshape(-1, x.shape[1])
    else:
        pairs = tree.query_pairs(2 * gamma, threat.norm, output_type="ndarray")
        if len(pairs) > 20 * budget:
            pairs = pairs[np.random.default_rng(0).permutation(len(pairs))[: 20 * budget]]
        unlike = np.abs(p[pairs[:, 0]] - p[pairs[:, 1]]).sum(-1)
        pairs = pairs[np.argsort(-unlike, kind="stable")[: min(budget, int((unlike > 0).sum()))]]
        places = (x[pairs[:, 0]] + x[pairs[:, 1]]) / 2
    if threat.clip is not None:
        places = np.where(moving, places.clip(*threat.clip.numpy()), places)
    counts = tree.query_ball_point(places / radii, gamma, threat.norm, return_length=True)
    places, counts = places[counts > 1], counts[counts > 1]
    places = places[:: math.ceil(max(1, counts.sum()) / _MOST_EDGES)]
    edges = tree.sparse_distance_matrix(KDTree(places / radii), gamma, threat.norm, "ndarray")
    within = sparse.csr_array(
        (np.ones(len(edges)), (edges["i"], edges["j"])), (len(x), len(places))
    )
    return np.concatenate([x, places]), sparse.hstack([sparse.eye_array(len(x)), within], "csr")


def _splits(within: sparse.csr_array, p: np.ndarray) -> list[np.ndarray]:
    """Each point sends its mass of a label to its places, in proportion to their `pull` on it.

    Ascent on 1 − ‖mix‖β raises the pull where a label is rare. At β = 2 that is the Gini index,
    and as β grows it tends to the 0/1 loss's C*.
    """
    back, log_pull, found = within.T.tocsr(), np.zeros((within.shape[1], p.shape[1])), []
    for powers in (np.full(_STEPS, 2.0), np.geomspace(2, 60, _STEPS)):
        for power in powers:
            pull = np.exp((log_pull - log_pull.max(0)).clip(min=-500))
            mass = pull * (back @ (p / (within @ pull)))
            mix = mass / mass.max(-1, keepdims=True).clip(min=1e-300)
            size = (mix**power).sum(-1, keepdims=True).clip(min=1) ** (1 / power)
            log_pull -= _RATE / power * (mix / size) ** (power - 1)
        found.append(np.stack([mass, pull]))
    return found
