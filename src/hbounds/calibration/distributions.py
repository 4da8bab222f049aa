"""The search over label distributions p, for the least surrogate regret at each target regret t.

Under the 0/1 target, t = p_0 − p_1, where label 0 is the likeliest and label 1 is predicted. Call
the total probability of the other labels `rest`. Then p_1 = (1 − t − rest)/2 and p_0 = p_1 + t.

`scan` and `zoom` search a family with one parameter: the labels of group 2 share `rest` equally,
and those of group 3 get nothing. At c = 3 that family is every distribution. `neighbours` leaves
it, for distributions that are unequal on the other labels.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray as Array

from hbounds.calibration.estimates import Estimates
from hbounds.calibration.score_space import ScoreSpace

_TINY = 1e-300  # added to a divisor that may be 0
_LARGEST_GRADIENT = 1e6  # so that one label's infinite loss does not decide a direction alone


@dataclass(frozen=True)
class ScanOptions:
    """How hard `scan` and `zoom` work."""

    # Of a risk, relative to t², which is how a smooth loss's regret grows.
    precision: float
    # Of one pattern search.
    steps: int
    # Each round brings the values of `rest` three times closer together.
    zooms: int
    # The values of `rest` that are scanned, as shares of its largest. They crowd towards 0, since
    # the worst cases lie near the simplex's faces.
    shares: tuple[float, ...] = (0, 0.002, 0.03, 0.15, 0.35, 0.6, 0.85, 1)

    def scaled(self, loss_scale: float) -> "ScanOptions":
        """The same options for a loss of this scale."""
        return replace(self, precision=self.precision * loss_scale)


@dataclass(frozen=True)
class NeighbourOptions:
    """How far `neighbours` strays. All were found by trial."""

    # The most that a step down the gradient changes a probability.
    longest_step: float = 0.05
    # The standard deviation of the noise on log p.
    noise: float = 0.4
    # A fresh draw is from a Dirichlet distribution with one of these: near the faces, or uniform.
    concentrations: tuple[float, ...] = (0.2, 1.0)


_NEIGHBOURS = NeighbourOptions()


def scan(space: ScoreSpace, t: Array, options: ScanOptions) -> tuple[Estimates, Array]:
    """For each t, the best of the scanned shares, and its position among them."""
    has_other_labels = space.groups > 2
    positions = np.arange(len(options.shares) if has_other_labels else 1, dtype=float)
    every_position = positions.repeat(len(t))
    estimates = _estimate(space, np.tile(t, len(positions)), every_position, options)
    best = _best_rows(estimates, t, options)
    return estimates[best], every_position[best]


def zoom(estimates: Estimates, positions: Array, options: ScanOptions) -> Estimates:
    """What `scan` gave, after closing in on the best share at fractional positions."""
    space = estimates.space
    if space.groups <= 2:
        return estimates
    t = estimates.t
    # Two on each side, at thirds of the last spacing.
    offsets = np.array([-1, 1, -2, 2])
    for level in range(1, options.zooms + 1):
        nearby = (positions + offsets[:, None] / 3**level).ravel()
        origins = np.tile(np.arange(len(t)), len(offsets))
        inside = (nearby > 0) & (nearby < len(options.shares) - 1)
        nearby = nearby[inside]
        origins = origins[inside]

        estimates += _estimate(space, t[origins], nearby, options, warm_start=estimates[origins])
        positions = np.concatenate([positions, nearby])
        best = _best_rows(estimates, t, options)
        estimates = estimates[best]
        positions = positions[best]
    return estimates


def neighbours(
    estimates: Estimates, rng: np.random.Generator, options: NeighbourOptions = _NEIGHBOURS
) -> Estimates:
    """Three new distributions for each row of ungrouped estimates, with its t and its scores.

    The first n are a step down the regret's gradient, the next n have noise, and the last n are
    drawn afresh.
    """
    p = estimates.weights
    rows, classes = p.shape
    concentration = rng.choice(options.concentrations)
    fresh = rng.dirichlet(np.full(classes, concentration), size=rows)
    downhill = p - rng.uniform(0, options.longest_step) * _regret_gradient(estimates)
    noisy = p * rng.lognormal(0, options.noise, size=p.shape)

    origins = estimates[np.tile(np.arange(rows), 3)]
    weights = _with_target_regret(np.concatenate([downhill, noisy, fresh]), origins.t)
    return Estimates.starting_at(
        origins.space, origins.t, weights, origins.wrong_scores, origins.best_scores
    )


def _regret_gradient(estimates: Estimates) -> Array:
    """The regret's gradient in the other labels' p at a fixed t, scaled to a largest entry of 1.

    By Danskin's theorem, the gradient of a least risk in p is the vector of its minimizer's losses.
    What another label gains, labels 0 and 1 give up in equal parts.
    """
    space = estimates.space
    gradient = space.losses(estimates.wrong_scores) - space.losses(estimates.best_scores)
    gradient = gradient.clip(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
    gradient = gradient - gradient[:, :2].mean(axis=-1, keepdims=True)
    gradient[:, :2] = 0
    return gradient / (np.abs(gradient).max(axis=-1, keepdims=True) + _TINY)


def _with_target_regret(p: Array, t: Array) -> Array:
    """Distributions with p_0 − p_1 = t, which keep the other labels' p as far as they can.

    Those are scaled down until p_1 ≥ 0, which is rest ≤ 1 − t, and until label 0 is the likeliest,
    which is rest + 2·(their largest) ≤ 1 + t.
    """
    others = p[:, 2:].clip(min=0)
    rest = others.sum(axis=-1)
    for_predicted = rest / (1 - t + _TINY)
    for_likeliest = (rest + 2 * others.max(axis=-1)) / (1 + t)
    divisor = np.maximum(for_predicted, for_likeliest).clip(min=1)
    others = np.where(t[:, None] < 1, others / divisor[:, None], 0.0)
    likeliest, predicted = _leading_pair(t, others.sum(axis=-1))
    return np.column_stack([likeliest, predicted, others])


def _leading_pair(t: Array, rest: Array) -> tuple[Array, Array]:
    """p_0 and p_1."""
    predicted = ((1 - t - rest) / 2).clip(min=0)
    return predicted + t, predicted


def _estimate(
    space: ScoreSpace,
    t: Array,
    positions: Array,
    options: ScanOptions,
    warm_start: Estimates | None = None,
) -> Estimates:
    """Estimates for the family's distributions at these t [n] and positions among the shares."""
    sharing_labels = space.sizes[2] if space.groups > 2 else 0
    # The two limits of `_with_target_regret`, for labels of equal probability.
    largest_rest = np.minimum(1 - t, (1 + t) * sharing_labels / (sharing_labels + 2))
    rest = largest_rest * np.interp(positions, np.arange(len(options.shares)), options.shares)
    likeliest, predicted = _leading_pair(t, rest)
    weights = np.column_stack([likeliest, predicted, rest, np.zeros_like(rest)])[:, : space.groups]

    estimates = Estimates.starting_at(
        space,
        t,
        weights,
        wrong_scores=space.grid_starts(weights, mispredict=True),
        best_scores=space.grid_starts(weights, mispredict=False),
    )
    if warm_start is not None:
        estimates = estimates.improved_by(warm_start.wrong_scores)
        estimates = estimates.improved_by(warm_start.best_scores)
    return estimates.descended(options.precision * t**2, options.steps)


def _best_rows(estimates: Estimates, t: Array, options: ScanOptions) -> Array:
    """For each t, the first row that has the least regret, as far as the precision can tell."""
    regret = np.where(estimates.t == t[:, None], estimates.regret, np.inf)  # [t, rows]
    # A regret is the difference of two risks, each of which has that precision.
    good_enough = regret.min(axis=-1) + 2 * options.precision * t**2
    return (regret <= good_enough[:, None]).argmax(axis=-1)
