"""Convolutional networks, as hypothesis sets of kind `module`."""

import math

from torch import Tensor, nn


def make(features: int, classes: int) -> nn.Module:
    """Without a `shape` argument, a network gets flat rows: here those of square grey images."""
    side = math.isqrt(features)
    return nn.Sequential(
        nn.Unflatten(1, (1, side, side)),
        nn.Conv2d(1, 16, kernel_size=3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * math.ceil(side / 2) ** 2, classes),
    )


def _layer(before: int, after: int, stride: int, size: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)
    )


def small(features: int, classes: int, shape: tuple[int, int, int]) -> nn.Module:
    """Two layers with batch norm, each of which halves the image's sides."""
    channels, height, width = shape
    return nn.Sequential(
        _layer(channels, 8, 2),
        nn.ReLU(),
        _layer(8, 16, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * math.ceil(height / 4) * math.ceil(width / 4), classes),
    )


def plain(features: int, classes: int, shape: tuple[int, int, int]) -> nn.Module:
    """Two 4 × 4 convolutions of stride 2 and 100 units, as Wong and Kolter (2018) certify."""
    channels, height, width = shape
    return nn.Sequential(
        nn.Conv2d(channels, 16, kernel_size=4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=4, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (height // 4) * (width // 4), 100),
        nn.ReLU(),
        nn.Linear(100, classes),
    )


class _Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.path = nn.Sequential(_layer(before, after, stride), nn.ReLU(), _layer(after, after, 1))
        self.skip = _layer(before, after, stride, size=1) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.skip(x)).relu()


def resnet18(features: int, classes: int, shape: tuple[int, int, int]) -> nn.Module:
    """ResNet-18 (He and others, 2016), with the 3 × 3 first layer that is usual for CIFAR."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    return nn.Sequential(
        _layer(shape[0], 64, 1),
        nn.ReLU(),
        *map(_Residual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(512, classes),
    )
