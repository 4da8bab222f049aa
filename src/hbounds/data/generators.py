"""Synthetic distributions whose p(y|x) is known exactly.

A generator takes a `Layout`, a number of rows n and a random generator, and returns x [n, dim]
with p(y|x) [n, c]. To add one, write such a function and list it in `GENERATORS`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.dataset import Points


@dataclass(frozen=True)
class Layout:
    """The config's keys of a generator."""

    classes: int
    dim: int
    separation: float
    spread: tuple[float, ...] = ()  # each class's standard deviation; 1 if left out

    def centres(self) -> np.ndarray:
        """A point for each class, [c, dim], with neighbours `separation` apart.

        They lie on a circle in the first two coordinates, or in one dimension on the line.
        """
        indices = np.arange(self.classes)
        if self.dim == 1:
            centred = indices - (self.classes - 1) / 2
            return self.separation * centred[:, None]
        angles = 2 * np.pi * indices / self.classes
        radius = self.separation / (2 * np.sin(np.pi / self.classes))
        centres = np.zeros((self.classes, self.dim))
        centres[:, 0] = radius * np.cos(angles)
        centres[:, 1] = radius * np.sin(angles)
        return centres


def gaussian_mixture(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """Equally likely classes, with x | y ~ N(μ_y, σ_y² I).

    By Bayes' rule, p(y|x) ∝ σ_y^(−dim) exp(−‖x − μ_y‖² / 2σ_y²). The class boundaries are linear
    if the spreads σ_y are equal, and curved otherwise.
    """
    centres = layout.centres()
    spread = np.array(layout.spread or [1.0] * layout.classes)
    labels = rng.integers(layout.classes, size=size)
    noise = rng.standard_normal((size, layout.dim))
    x = centres[labels] + spread[labels, None] * noise

    # ‖x − μ‖² is expanded, so that no array is [n, c, dim].
    squared_norms = (x**2).sum(axis=1, keepdims=True)
    squared_distances = squared_norms - 2 * x @ centres.T + (centres**2).sum(axis=1)
    log_densities = -squared_distances / (2 * spread**2) - layout.dim * np.log(spread)
    return Points(x, _softmax(log_densities))


def realizable(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """x uniform on a cube around its class's centre, with a certain label.

    The cubes have the side `separation` / 2, so a linear model separates them.
    """
    labels = rng.integers(layout.classes, size=size)
    offsets = layout.separation / 4 * rng.uniform(-1, 1, (size, layout.dim))
    x = layout.centres()[labels] + offsets
    return Points(x, np.eye(layout.classes)[labels])


def no_majority(
    layout: Layout, size: int, rng: np.random.Generator, largest_probability: float = 0.45
) -> Points:
    """The Gaussian mixture, with labels so noisy that none has a probability of 1/2.

    p = w p_mixture + (1 − w) / c, with the weight w that makes `largest_probability` of a certain
    label. Where no label has a majority, equal scores minimize a max loss.
    """
    if layout.classes < 3:
        raise InputError("with 2 classes one always has a majority; set classes to 3 or more")
    mixture = gaussian_mixture(layout, size, rng)
    uniform = 1 / layout.classes
    weight = (largest_probability - uniform) / (1 - uniform)
    return Points(mixture.x, weight * mixture.p + (1 - weight) / layout.classes)


def rings(layout: Layout, size: int, rng: np.random.Generator) -> Points:
    """Concentric shells: ‖x‖ is uniform on [0, c], and class y is likeliest at ‖x‖ = y + 1/2.

    p(y|x) ∝ exp(−separation² (‖x‖ − y − 1/2)² / 2). No linear model follows the shells, so a
    linear set has a large minimizability gap.
    """
    direction = rng.standard_normal((size, layout.dim))
    radius = rng.uniform(0, layout.classes, (size, 1))
    x = radius * direction / np.linalg.norm(direction, axis=1, keepdims=True)
    distances = layout.separation * (radius - np.arange(layout.classes) - 0.5)
    return Points(x, _softmax(-(distances**2) / 2))


def islands(
    layout: Layout,
    size: int,
    rng: np.random.Generator,
    island_mass: float = 0.1,
    island_scale: float = 1e-3,
) -> Points:
    """The `realizable` cubes, each with a tiny island of the next class at its centre.

    The share `island_mass` of the rows lies on the islands, which are the cubes shrunk by
    `island_scale`. The best linear model misclassifies the islands and clears the other rows by a
    full margin. Its ρ-margin max loss then equals its error, so that loss's bound is nearly tight.
    """
    cubes = realizable(layout, size, rng)
    on_island = rng.random((size, 1)) < island_mass
    own_centres = cubes.p @ layout.centres()
    island_x = own_centres + island_scale * cubes.x
    next_class = np.roll(cubes.p, 1, axis=1)
    x = np.where(on_island, island_x, cubes.x)
    p = np.where(on_island, next_class, cubes.p)
    return Points(x, p)


def with_label_noise(points: Points, share: float) -> Points:
    return replace(points, p=noisy(points.p, share))


def noisy(p: np.ndarray, share: float) -> np.ndarray:
    """Symmetric label noise: p_y becomes (1 − share) p_y + share (1 − p_y) / (c − 1)."""
    classes = p.shape[-1]
    from_other_labels = (1 - p) / (classes - 1)
    return (1 - share) * p + share * from_other_labels


def _softmax(logits: np.ndarray) -> np.ndarray:
    """Over each row. Reading a config imports this file, and should not have to wait for SciPy."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


GENERATORS: dict[str, Callable[[Layout, int, np.random.Generator], Points]] = {
    "gaussian_mixture": gaussian_mixture,
    "realizable": realizable,
    "no_majority": no_majority,
    "rings": rings,
    "islands": islands,
}
