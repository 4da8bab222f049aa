"""Where the points' balls overlap: candidates for the sites of `meeting_points.py`.

Any site is valid for the points whose balls hold it, so the choices here affect only how tight the
lower ends are. In few dimensions the sites form a grid. Otherwise they are the midpoints of near
pairs of points with different labels.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from hbounds.attacks.threat import Threat

_FIXED_RADIUS = 1e-100  # of a feature that the adversary cannot move: only equal values are close
_JUST_BELOW_ONE = 1 - 1e-9  # times γ, so that rounding puts no site outside a ball


@dataclass(frozen=True)
class SiteOptions:
    """The settings of the choice of sites.

    Attributes:
        max_grid_dimensions: In more, a grid of an affordable size is coarser than the balls.
        grid_steps_per_radius: The finest that a grid gets. Found by trial.
        pairs_per_site: How many near pairs are ranked for each site, which caps the time.
        max_edges: The most pairs of a point and a site in its ball, which caps the memory.
    """

    max_grid_dimensions: int = 3
    grid_steps_per_radius: int = 8
    pairs_per_site: int = 20
    max_edges: int = 2**20


OPTIONS = SiteOptions()


@dataclass(frozen=True)
class Sites:
    """The `locations` of m sites, [m, d], and `in_ball`, [n, m], which is 1 where a ball holds one.

    The first n sites are the points themselves, each for its own use alone.
    """

    locations: np.ndarray
    in_ball: sparse.csr_array


def find_sites(x: np.ndarray, mass: np.ndarray, threat: Threat, budget: int) -> Sites:
    """The points x, [n, d], and up to `budget` sites that two or more of their balls share.

    The labels' `mass` is [n, c], and the threat must be on the CPU.
    """
    radii = np.ones(x.shape[1]) if threat.radii is None else threat.radii.numpy()
    movable = radii > 0
    radii = np.maximum(radii, _FIXED_RADIUS)
    gamma = threat.gamma * _JUST_BELOW_ONE
    tree = KDTree(x / radii)  # in these units every ball has the radius γ

    fixed_features_vary = np.ptp(x[:, ~movable], axis=0).any()
    if movable.sum() <= OPTIONS.max_grid_dimensions and not fixed_features_vary:
        max_per_axis = int(budget ** (1 / max(1, movable.sum())))
        shared = _grid(x, radii * gamma, max_per_axis)
    else:
        near_pairs = tree.query_pairs(2 * gamma, threat.norm, output_type="ndarray")
        shared = _midpoints(x, mass, near_pairs, budget)
    if threat.clip is not None:
        low, high = threat.clip.numpy()
        shared = np.where(movable, shared.clip(low, high), shared)

    balls = tree.query_ball_point(shared / radii, gamma, threat.norm, return_length=True)
    edge_count = max(1, balls[balls > 1].sum())
    stride = math.ceil(edge_count / OPTIONS.max_edges)
    shared = shared[balls > 1][::stride]

    edges = tree.sparse_distance_matrix(KDTree(shared / radii), gamma, threat.norm, "ndarray")
    in_ball = sparse.csr_array(
        (np.ones(len(edges)), (edges["i"], edges["j"])), shape=(len(x), len(shared))
    )
    return Sites(
        locations=np.concatenate([x, shared]),
        in_ball=sparse.hstack([sparse.eye_array(len(x)), in_ball], format="csr"),
    )


def _grid(x: np.ndarray, radii: np.ndarray, max_per_axis: int) -> np.ndarray:
    """A grid over the points' bounding box, for balls with these `radii` [d] along the axes."""
    axes = []
    for low, high, radius in zip(x.min(0), x.max(0), radii, strict=True):
        finest = 1 + math.ceil(OPTIONS.grid_steps_per_radius * (high - low) / radius)
        axes.append(np.linspace(low, high, min(finest, max_per_axis)))
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, x.shape[1])


def _midpoints(x: np.ndarray, mass: np.ndarray, pairs: np.ndarray, budget: int) -> np.ndarray:
    """The midpoints of those `pairs` of points, [k, 2], whose labels differ most."""
    max_pairs = OPTIONS.pairs_per_site * budget
    if len(pairs) > max_pairs:
        pairs = pairs[np.random.default_rng(0).permutation(len(pairs))[:max_pairs]]
    difference = np.abs(mass[pairs[:, 0]] - mass[pairs[:, 1]]).sum(-1)
    count = min(budget, int((difference > 0).sum()))
    chosen = pairs[np.argsort(-difference, kind="stable")[:count]]
    return (x[chosen[:, 0]] + x[chosen[:, 1]]) / 2
