"""The search over label distributions p, for the least regret at each target regret t."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.space import Space
from hbounds.calibration.trials import Trials

# Of the most that the other labels can take. The worst cases crowd towards the simplex's faces.
_SHARES = np.array([0, 0.002, 0.03, 0.15, 0.35, 0.6, 0.85, 1])
_ASIDE = np.array([-1, 1, -2, 2])


@dataclass(frozen=True)
class Effort:
    precision: float  # of a risk, relative to t²
    steps: int  # of one descent
    zooms: int


def scan(space: Space, t: Array, effort: Effort) -> tuple[Trials, Array]:
    """The best of a few shares for each t, and its place among them.

    Group 2 takes the share, group 3 has probability 0, and t fixes the rest. At c = 3 that is
    every distribution.
    """
    places = np.arange(len(_SHARES) if len(space.sizes) > 2 else 1, dtype=float)
    trials = _solved(space, np.tile(t, len(places)), places.repeat(len(t)), effort)
    rows = _winners(trials, t, effort)
    return trials[rows], places[rows // len(t)]


def zoom(trials: Trials, place: Array, effort: Effort) -> Trials:
    """Close in on the best share, three times nearer each round."""
    t = trials.t
    for level in range(1, effort.zooms + 1 if len(trials.space.sizes) > 2 else 0):
        places = (place + _ASIDE[:, None] / 3**level).ravel()
        inside = (places > 0) & (places < len(_SHARES) - 1)
        parents = np.tile(np.arange(len(t)), len(_ASIDE))[inside]
        children = _solved(trials.space, t[parents], places[inside], effort, trials[parents])
        rows = _winners(trials + children, t, effort)
        trials, place = (trials + children)[rows], np.concatenate([place, places[inside]])[rows]
    return trials


def neighbours(trials: Trials, rng: np.random.Generator) -> Trials:
    """Ungrouped distributions with the same t: downhill, jostled, and drawn afresh."""
    p, space = trials.weights, trials.space
    # Where both vectors are optimal, the regret's gradient in p is the gap between their losses.
    slope = (space.losses(trials.wrong) - space.losses(trials.best)).clip(-1e6, 1e6)
    slope[:, :2] = slope[:, :2].mean(-1, keepdims=True)
    slope -= slope[:, :1]
    slope /= np.abs(slope).max(-1, keepdims=True) + 1e-300
    sparse = rng.dirichlet(np.full(p.shape[-1], rng.choice([0.2, 1.0])), len(p))
    drawn = [p - rng.uniform(0, 0.05) * slope, p * rng.lognormal(0, 0.4, p.shape), sparse]
    copies = trials[np.tile(np.arange(len(p)), len(drawn))]
    weights = _with_gap(np.concatenate(drawn), copies.t)
    return Trials.of(space, copies.t, weights, copies.wrong, copies.best)


def _with_gap(p: Array, t: Array) -> Array:
    """Keep the other labels' probabilities, as far as label 0 can lead and label 1 trail by t."""
    rest = p[:, 2:].clip(min=0)
    total = rest.sum(-1)
    excess = np.maximum(total / (1 - t + 1e-300), (total + 2 * rest.max(-1)) / (1 + t))
    rest = rest / excess.clip(min=1)[:, None] * (t < 1)[:, None]
    return np.column_stack([*_leaders(t, rest.sum(-1)), rest])


def _leaders(t: Array, rest: Array) -> tuple[Array, Array]:
    predicted = ((1 - t - rest) / 2).clip(min=0)
    return predicted + t, predicted


def _solved(
    space: Space, t: Array, place: Array, effort: Effort, near: Trials | None = None
) -> Trials:
    others = sum(space.sizes[2:3])
    most = np.minimum(1 - t, (1 + t) * others / (others + 2))
    rest = most * np.interp(place, np.arange(len(_SHARES)), _SHARES)
    weights = np.column_stack([*_leaders(t, rest), rest, 0 * rest])[:, : len(space.sizes)]
    trials = Trials.of(space, t, weights, space.starts(weights, True), space.starts(weights, False))
    if near:
        trials = trials.offered(near.wrong).offered(near.best)
    return trials.descended(effort.precision * t**2, effort.steps).crossed()


def _winners(trials: Trials, t: Array, effort: Effort) -> Array:
    """For each t, the first row with the least regret, as far as the precision can tell."""
    regret = np.where(trials.t == t[:, None], trials.regret, np.inf)
    return (regret <= (regret.min(-1) + 2 * effort.precision * t**2)[:, None]).argmax(-1)
