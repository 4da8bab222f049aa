"""An array as a table, and the formats that hold a single array: NPY and IDX."""

import math
import struct
from dataclasses import replace
from typing import IO

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.raw import as_frame
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.hypotheses.images import ImageShape

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

_FLAT_IMAGE_SIZES = (28 * 28, 32 * 32, 32 * 32 * 3)
_MOST_CHANNELS = 4  # RGBA


def from_array(array: np.ndarray, origin: str, limits: Limits) -> Table:
    """An array [n, ...] as a table of n rows."""
    if array.ndim == 0 or array.size == 0 or array.dtype.kind == "c":
        raise InputError(f"{origin} holds no rows of real numbers; save an array [rows, columns]")
    if array.dtype.names:
        return from_frame(pd.DataFrame(array), origin)
    limits.check_values(len(array), array[0].size)

    # pandas cannot work with byte strings, a foreign byte order or 16-bit floats.
    if array.dtype.kind == "S":
        array = np.char.decode(array)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype == np.float16:
        array = array.astype(np.float32)
    table = from_frame(as_frame(array), origin)
    return replace(table, has_names=False, white=_white(array), image=_image_shape(array.shape[1:]))


def _image_shape(row_shape: tuple[int, ...]) -> ImageShape | None:
    """A row of two or three axes is an image. Its channels come first, unless they must be last."""
    match row_shape:
        case (height, width):
            return ImageShape(1, height, width)
        case (height, width, channels) if channels <= _MOST_CHANNELS < height:
            return ImageShape(channels, height, width, interleaved=True)
        case (channels, height, width):
            return ImageShape(channels, height, width)
    return None


def _white(array: np.ndarray) -> float | None:
    """The value of a white pixel, if the array holds images of bytes or of floats in [0, 1]."""
    has_image_axes = array.ndim > 2
    if array.dtype == np.uint8 and (has_image_axes or array[0].size in _FLAT_IMAGE_SIZES):
        return 255.0
    if has_image_axes and array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        return 1.0
    return None


def with_labels(features: Table, labels: Table, name: str = "label") -> Table:
    """The `features`, followed by one column of labels or by one column for each class.

    Label columns without names are called `name`, or "`name` 0", "`name` 1" and so on.
    """
    if len(features.frame) != len(labels.frame):
        raise InputError(
            f"{features.origin} has {len(features.frame):,} rows, but {labels.origin} has "
            f"{len(labels.frame):,}; give one label for each row"
        )
    if labels.has_names:
        names = labels.columns
    elif len(labels.columns) == 1:
        names = (name,)
    else:
        names = tuple(f"{name} {index}" for index in labels.columns)
    shared = set(names) & set(features.columns)
    if shared:
        raise InputError(
            f"{features.origin} and its labels both have a column {listed(shared)}; rename one"
        )
    label_frame = labels.frame.set_axis(names, axis="columns").set_axis(features.frame.index)
    frame = pd.concat([features.frame, label_frame], axis="columns")
    return replace(features, frame=frame, label_columns=names, class_columns=labels.class_columns)


def check_npy_size(stream: IO[bytes], limits: Limits) -> None:
    """Refuse an array in NumPy's format that is past the limits, from its header alone."""
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    # A record counts once for each field, and a text once for each 8 bytes.
    field_count = len(dtype.names) if dtype.names else 1
    values_per_item = max(field_count, dtype.itemsize // 8)
    limits.check_values(math.prod(shape[:1]), math.prod(shape[1:]) * values_per_item)


def read_npy(path: str, limits: Limits) -> Table:
    with open_bytes(path) as stream:
        check_npy_size(stream, limits)
        stream.seek(0)
        array = np.lib.format.read_array(stream, allow_pickle=False)
    return from_array(array, path, limits)


def read_idx(path: str, limits: Limits) -> Table:
    """MNIST's format: two zero bytes, a type, the number of axes, their sizes and the values."""
    with open_bytes(path) as stream:
        zeros, type_code, axis_count = struct.unpack(">HBB", stream.read(4))
        if zeros != 0 or type_code not in IDX_TYPES or axis_count == 0:
            raise ValueError("it does not start as an IDX file does")
        shape = struct.unpack(f">{axis_count}I", stream.read(4 * axis_count))
        limits.check_values(shape[0], math.prod(shape[1:]))
        dtype = np.dtype(IDX_TYPES[type_code])
        # With one byte more, a file that is longer than its header says fails to reshape.
        content = stream.read(math.prod(shape) * dtype.itemsize + 1)
    array = np.frombuffer(content, dtype).reshape(shape)
    return from_array(array, path, limits)
