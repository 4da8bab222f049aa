"""Synthetic distributions whose p(y|x) is known exactly."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.dataset import Points


@dataclass(frozen=True)
class Layout:
    classes: int
    dim: int
    separation: float
    spread: tuple[float, ...] = ()  # each class's standard deviation

    def centres(self) -> np.ndarray:
        """A point for each class, [c, dim], with neighbours `separation` apart on a circle."""
        if self.dim == 1:
            return self.separation * (np.arange(self.classes) - (self.classes - 1) / 2)[:, None]
        angles = 2 * np.pi * np.arange(self.classes) / self.classes
        radius = self.separation / (2 * np.sin(np.pi / self.classes))
        circle = radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return np.pad(circle, ((0, 0), (0, self.dim - 2)))


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def gaussian_mixture(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """Equally likely round Gaussians, one for each class. Unequal spreads bend the boundaries."""
    centres, spread = layout.centres(), np.array(layout.spread or [1.0] * layout.classes)
    labels = rng.integers(layout.classes, size=size)
    x = centres[labels] + spread[labels, None] * rng.standard_normal((size, layout.dim))
    squares = (x**2).sum(axis=1, keepdims=True) - 2 * x @ centres.T + (centres**2).sum(axis=1)
    return Points(x, _softmax(-squares / (2 * spread**2) - layout.dim * np.log(spread)))


def realizable(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """Disjoint cubes with certain labels, which a linear model separates."""
    labels = rng.integers(layout.classes, size=size)
    offsets = layout.separation / 4 * rng.uniform(-1, 1, (size, layout.dim))
    return Points(layout.centres()[labels] + offsets, np.eye(layout.classes)[labels])


def no_majority(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """A mixture blurred until no label reaches 0.45, so that equal scores minimize a max loss."""
    if layout.classes < 3:
        raise InputError("with 2 classes one always has a majority; set classes to 3 or more")
    points = gaussian_mixture(layout, size, rng)
    kept = (0.45 - 1 / layout.classes) / (1 - 1 / layout.classes)
    return Points(points.x, kept * points.p + (1 - kept) / layout.classes)


def rings(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """Concentric shells. No linear model follows them, so a linear set has a large gap."""
    direction = rng.standard_normal((size, layout.dim))
    radius = rng.uniform(0, layout.classes, (size, 1))
    x = radius * direction / np.linalg.norm(direction, axis=1, keepdims=True)
    distance = layout.separation * (radius - np.arange(layout.classes) - 0.5)
    return Points(x, _softmax(-(distance**2) / 2))


def islands(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """The realizable cubes, where a tenth of the mass lies on a speck inside the wrong cube.

    A linear model gives up the specks and clears the rest by a full margin. There a ρ-margin
    max loss equals the error, so its bound is nearly tight.
    """
    points = realizable(layout, size, rng)
    speck = rng.random(size) < 0.1
    x = np.where(speck[:, None], points.p @ layout.centres() + 1e-3 * points.x, points.x)
    return Points(x, np.where(speck[:, None], np.roll(points.p, 1, axis=1), points.p))


def noisy(points: Points, share: float) -> Points:
    """Spread `share` of each label's mass evenly over the other labels."""
    others = (1 - points.p) / (points.p.shape[1] - 1)
    return replace(points, p=(1 - share) * points.p + share * others)


GENERATORS: dict[str, Callable[[Layout, int, np.random.Generator], Points]] = {
    function.__name__: function
    for function in (gaussian_mixture, realizable, no_majority, rings, islands)
}
