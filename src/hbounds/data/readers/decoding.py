"""Decoding image files with Pillow, into one array of pixels."""

import io
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.remarks import Remarks

ImageSource = Path | bytes | Image.Image

_TOO_LARGE_CURE = "give a smaller `image_size`"


def decode_images(
    sources: Sequence[ImageSource],
    names: Sequence[object],
    size: tuple[int, int] | None,
    limits: Limits,
    remarks: Remarks,
) -> np.ndarray:
    """The pixels [n, channels, height, width] of files, their bytes or open images.

    They are scaled and cropped to any `size`, which is (height, width), and are grey if all are.
    Messages call them by their `names`.
    """
    limits.check_values(len(sources), math.prod(size or ()), _TOO_LARGE_CURE)
    pictures: list[np.ndarray] = []
    for source, name in zip(sources, names, strict=True):
        picture = _decode(source, name, size)
        if pictures:
            _require_alike(pictures[0], names[0], picture, name)
        else:
            limits.check_values(len(sources), picture.size, _TOO_LARGE_CURE)
        pictures.append(picture)
    if size:
        remarks.notes.append(f"images scaled and cropped to {_width_by_height(pictures[0])}")
    shape = max(picture.shape for picture in pictures)  # only the channels can differ
    return np.stack([np.broadcast_to(picture, shape) for picture in pictures])


def _decode(source: ImageSource, name: object, size: tuple[int, int] | None) -> np.ndarray:
    """One image, upright, as [channels, height, width]. It is closed afterwards."""
    try:
        with _open(source) as opened:
            image = _grey_or_rgb(ImageOps.exif_transpose(opened))
            if size:
                height, width = size
                image = ImageOps.fit(image, (width, height))
            pixels = np.asarray(image)
    # A cell without an image is None, for which Pillow raises AttributeError.
    except (OSError, ValueError, AttributeError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} cannot be read as an image ({error}); remove it") from None
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _open(source: ImageSource) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, bytes):
        return Image.open(io.BytesIO(source))
    return Image.open(source)


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    """The image as grey bytes, RGB bytes or grey floats, on white where it is transparent."""
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which a conversion would cut off
        return Image.fromarray(np.asarray(image, np.float32))
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")


def _require_alike(first: np.ndarray, first_name: object, other: np.ndarray, name: object) -> None:
    if other.dtype != first.dtype:
        raise InputError(f"{first_name} and {name} differ in their bit depth; save them alike")
    if other.shape[1:] != first.shape[1:]:
        raise InputError(
            f"{first_name} is {_width_by_height(first)} pixels, but {name} is "
            f"{_width_by_height(other)}; add `image_size`, as in `image_size: 32`"
        )


def _width_by_height(picture: np.ndarray) -> str:
    _, height, width = picture.shape
    return f"{width} × {height}"
