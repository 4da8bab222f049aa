"""A small convolutional network for square grey images, as a hypothesis set of kind `module`."""

import math

from torch import nn


def make(features: int, classes: int) -> nn.Module:
    """From flattened images, [n, features], to scores, [n, classes]."""
    side = math.isqrt(features)
    return nn.Sequential(
        nn.Unflatten(1, (1, side, side)),
        nn.Conv2d(1, 16, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * math.ceil(side / 2) ** 2, classes),
    )
