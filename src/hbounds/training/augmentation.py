"""Random crops and flips of a batch of images."""

from collections.abc import Collection

import torch
from torch import Tensor

from hbounds.hypotheses.images import ImageShape

_SHIFTS_PER_SIDE = 8  # as in the usual recipe for CIFAR-10, which pads 32 pixels by 4


def augmented(
    x: Tensor, shape: ImageShape, kinds: Collection[str], generator: torch.Generator
) -> Tensor:
    """The flat images x [n, d], each changed at random.

    `crop` shifts an image by up to an eighth of each side, and fills the gap with zeros. `flip`
    mirrors it from left to right half the time.
    """
    count = len(x)

    def source_indices(side: int) -> Tensor:
        """For each image and each place along a side, the place that it is copied from."""
        most = max(1, side // _SHIFTS_PER_SIDE) if "crop" in kinds else 0
        shift = torch.randint(-most, most + 1, (count, 1), generator=generator, device=x.device)
        return torch.arange(side, device=x.device) + shift

    source_rows = source_indices(shape.height)
    source_columns = source_indices(shape.width)
    if "flip" in kinds:
        mirrored = torch.rand(count, 1, generator=generator, device=x.device) < 0.5
        source_columns = torch.where(mirrored, source_columns.flip(1), source_columns)

    images = shape.unflatten(x)  # [n, channels, height, width]
    images = _gathered(images, 2, source_rows[:, None, :, None])
    images = _gathered(images, 3, source_columns[:, None, None, :])
    return shape.flatten(images)


def _gathered(images: Tensor, axis: int, source: Tensor) -> Tensor:
    """The pixels at the `source` indices along an axis, and 0 where an index lies outside."""
    inside = source.clamp(0, images.shape[axis] - 1)
    pixels = images.gather(axis, inside.expand_as(images))
    return pixels * (inside == source)
