"""Rows to predict that are given in Python: a data frame, dicts, an array, lists or images."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from hbounds.core.errors import InputError
from hbounds.data.new_rows.images import decoded_table
from hbounds.data.raw import as_frame, numbered
from hbounds.data.readers.table import Table
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec
from hbounds.hypotheses.images import ImageShape

_ORIGIN = "the input"


def as_table(rows: Any, spec: DatasetSpec, source: Source) -> Table:
    """One row or several, in any of those forms, as a table."""
    if isinstance(rows, str | Path):
        raise InputError(f"{rows!r} is a path; give the rows themselves, or use `hbounds predict`")
    items = rows if isinstance(rows, list | tuple) else [rows]
    if items and all(isinstance(item, Image.Image) for item in items):
        copies = [image.copy() for image in items]  # decoding closes them
        return decoded_table(copies, _ORIGIN, spec, source)

    frame = _as_frame_with_names(rows)
    if frame is None:
        return _from_array(rows, source)
    in_index_only = [name for name in frame.index.names if name not in frame]
    if any(name in source.feature_columns for name in in_index_only):
        frame = frame.reset_index()
    names = tuple(str(name).strip() for name in frame.columns)
    frame = frame.set_axis(names, axis="columns").reset_index(drop=True)
    return Table(frame, _ORIGIN, has_names=names != numbered(len(names)))


def _as_frame_with_names(rows: Any) -> pd.DataFrame | None:
    """The rows as a data frame if their form can name columns, and otherwise None."""
    if isinstance(rows, pd.DataFrame):
        return rows
    if isinstance(rows, np.ndarray) and rows.dtype.names:
        return pd.DataFrame(rows)
    if isinstance(rows, Mapping | pd.Series):
        values = dict(rows)
        holds_columns = all(np.ndim(value) == 1 for value in values.values())
        return pd.DataFrame(values if holds_columns else [values])
    if isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        return pd.DataFrame(list(rows))
    return None


def _from_array(rows: Any, source: Source) -> Table:
    feature_count = len(source.feature_columns)
    ragged = InputError(f"the rows differ in length; give each {feature_count} values")
    # In lists, one text would otherwise turn every number into text.
    may_mix_types = isinstance(rows, list | tuple) and not source.image
    try:
        array = np.asarray(rows, dtype=object if may_mix_types else None)
        holds_lists = array.dtype == object and array.ndim == 1 and any(map(np.ndim, array))
    except ValueError:
        raise ragged from None
    if holds_lists:
        raise ragged

    array = np.atleast_2d(array) if array.size else np.empty((0, feature_count))
    table = Table(as_frame(array).infer_objects(), _ORIGIN, has_names=False)
    if source.image and array.ndim > 2:
        return replace(table, image=_image_shape(array.shape[1:], source.image))
    return table


def _image_shape(row_shape: tuple[int, ...], trained: ImageShape) -> ImageShape:
    """Images may have their channels first, or last as Pillow gives them, or one and no axis."""
    channels_first = row_shape == (trained.channels, trained.height, trained.width)
    channels_last = row_shape == (trained.height, trained.width, trained.channels)
    if channels_last and (trained.interleaved or not channels_first):
        return trained._replace(interleaved=True)
    *channel_axes, height, width = row_shape
    return ImageShape(math.prod(channel_axes), height, width)
