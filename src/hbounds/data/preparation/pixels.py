"""Recognizing that a table's features are the pixels of images, whatever file they came in."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.raw import RawData, Rows
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import is_numeric
from hbounds.hypotheses.images import ImageShape

# By the number of features: MNIST's shape, and CIFAR's in grey and in colour.
_USUAL_SHAPES = {
    784: ImageShape(1, 28, 28),
    1024: ImageShape(1, 32, 32),
    3072: ImageShape(3, 32, 32),
}
_LEVEL_TOLERANCE = 0.05  # in grey levels, for bytes that were divided by 255 and then rounded
_SAMPLE_ROWS = 1000  # that are searched for a grey between black and white


def recognize_images(raw: RawData, spec: DatasetSpec) -> RawData:
    """Set the source's `image` and `white` if the rows are images, and store 0 to 255 as bytes."""
    source = raw.source
    feature_count = raw.train.features.shape[1]
    if spec.shape and math.prod(spec.shape) != feature_count:
        raise InputError(
            f"shape: {list(spec.shape)} is not the {feature_count:,} feature columns; give sizes "
            "with that product, or `drop` the columns that are not pixels"
        )
    stated_shape = ImageShape(*spec.shape) if spec.shape else source.image
    image = stated_shape or _USUAL_SHAPES.get(feature_count)
    fills_image = image is not None and math.prod(image[:3]) == feature_count
    if not fills_image or not all(is_numeric(dtype) for dtype in raw.train.features.dtypes):
        return replace(raw, source=replace(source, image=None))

    frames = [part.features for part in raw.parts]
    white = source.white or _infer_white(frames)
    if white is None and stated_shape is None:
        return raw  # as many columns as MNIST, by chance
    raw = replace(raw, source=replace(source, image=image, white=white))
    if white != 255:
        return raw
    test = None if raw.test is None else _as_bytes(raw.test)
    return replace(raw, train=_as_bytes(raw.train), test=test)


def _infer_white(frames: list[pd.DataFrame]) -> float | None:
    """255 if the values are bytes, 1 if they are bytes divided by 255, and otherwise None.

    Some value must be over half of white, which rules out small counts. Values that are all 0 or 1
    are bits, and no pixels.
    """
    parts = [frame.to_numpy(np.float32, na_value=np.nan) for frame in frames]
    brightest = np.max([part.max() for part in parts])
    white = 255.0 if brightest > 1 else 1.0
    if not white / 2 < brightest <= white:
        return None
    tolerance = 0.0 if white == 255 else _LEVEL_TOLERANCE
    for part in parts:
        levels = part * np.float32(255 / white)
        if levels.min() < 0 or np.abs(levels - levels.round()).max() > tolerance:
            return None
    if white == 1 and len(np.unique(parts[0][:_SAMPLE_ROWS])) <= 2:
        return None
    return white


def _as_bytes(rows: Rows) -> Rows:
    frame = rows.features
    if (frame.dtypes == np.uint8).all():
        return rows
    pixels = pd.DataFrame(frame.to_numpy(np.uint8), frame.index, frame.columns, copy=False)
    return replace(rows, features=pixels)
