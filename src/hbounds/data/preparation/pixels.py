"""Telling that a table's features are the pixels of images, whatever file they came in."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.raw import Raw, Rows
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import is_numeric
from hbounds.hypotheses.images import ImageShape

FLAT_IMAGES = {
    shape.channels * shape.height * shape.width: shape
    for shape in (ImageShape(1, 28, 28), ImageShape(1, 32, 32), ImageShape(3, 32, 32))
}


def as_images(raw: Raw, spec: DatasetSpec) -> Raw:
    """With its `image` and `white`, and with whole pixel values as bytes."""
    count, source = raw.train.features.shape[1], raw.source
    image = ImageShape(*spec.shape) if spec.shape else source.image or FLAT_IMAGES.get(count)
    if spec.shape and math.prod(spec.shape) != count:
        raise InputError(f"shape: {list(spec.shape)} is not the {count:,} feature columns")
    parts = [part.features for part in raw.parts]
    if not image or math.prod(image[:3]) != count or not all(map(is_numeric, parts[0].dtypes)):
        return replace(raw, source=replace(source, image=None))
    white = source.white or _white(parts)
    if white is None and not (spec.shape or source.image):
        return raw  # as many columns as MNIST, by chance
    raw = replace(raw, source=replace(source, image=image, white=white))
    if white != 255 or all((part.dtypes == np.uint8).all() for part in parts):
        return raw
    return replace(raw, train=_as_bytes(raw.train), test=raw.test and _as_bytes(raw.test))


def _white(parts: list[pd.DataFrame]) -> float | None:
    """255 for whole numbers up to that, and 1 for them divided by 255; not for counts or bits."""
    values = [part.to_numpy(np.float32, na_value=np.nan) for part in parts]
    top = np.max([part.max() for part in values])
    white, slack = (255.0, 0.0) if top > 1 else (1.0, 0.05)
    levels = [part * np.float32(255 / white) for part in values]
    whole = all(part.min() >= 0 and np.abs(part - part.round()).max() <= slack for part in levels)
    graded = len(np.unique(levels[0][:1000])) > 2 or white == 255
    return white if whole and graded and white / 2 < top <= white else None


def _as_bytes(rows: Rows) -> Rows:
    frame = rows.features
    pixels = pd.DataFrame(frame.to_numpy(np.uint8), frame.index, frame.columns, copy=False)
    return replace(rows, features=pixels)
