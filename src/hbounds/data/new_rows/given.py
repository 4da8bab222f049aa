"""Rows that are given in Python: a data frame, dicts, an array, lists or images."""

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
    if isinstance(rows, str | Path):
        raise InputError(f"{rows!r} is a path; give the rows themselves, or use `hbounds predict`")
    if pictures := _pictures(rows):
        return decoded_table(pictures, _ORIGIN, spec, source)
    if isinstance(rows, np.ndarray) and rows.dtype.names:
        rows = pd.DataFrame(rows)
    if isinstance(rows, Mapping | pd.Series):
        columnar = all(np.ndim(value) == 1 for value in dict(rows).values())
        rows = pd.DataFrame(dict(rows) if columnar else [dict(rows)])
    elif isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        rows = pd.DataFrame(list(rows))
    if not isinstance(rows, pd.DataFrame):
        return _from_array(rows, source)
    if any(name in source.feature_columns and name not in rows for name in rows.index.names):
        rows = rows.reset_index()
    names = tuple(str(name).strip() for name in rows.columns)
    frame = rows.set_axis(names, axis="columns").reset_index(drop=True)
    return Table(frame, _ORIGIN, named=names != numbered(len(names)))


def _pictures(rows: Any) -> list[Image.Image]:
    """Copies of Pillow's images, since decoding closes them."""
    given = rows if isinstance(rows, list | tuple) else [rows]
    if not all(isinstance(one, Image.Image) for one in given):
        return []
    return [picture.copy() for picture in given]


def _from_array(rows: Any, source: Source) -> Table:
    count = len(source.feature_columns)
    # Among lists, a text would otherwise turn every number into text.
    mixed = isinstance(rows, list | tuple) and not source.image
    try:
        array = np.asarray(rows, dtype=object if mixed else None)
        ragged = array.ndim == 1 and array.dtype == object and any(np.ndim(row) for row in array)
    except ValueError:
        ragged = True
    if ragged:
        raise InputError(f"the rows differ in length; give each {count} values")
    array = np.atleast_2d(array) if array.size else np.empty((0, count))
    table = Table(as_frame(array).infer_objects(), _ORIGIN, named=False)
    if source.image and array.ndim > 2:
        return replace(table, image=_image_shape(array.shape[1:], source.image))
    return table


def _image_shape(axes: tuple[int, ...], trained: ImageShape) -> ImageShape:
    """Images may have their channels first, or last as Pillow gives them, or one and no axis."""
    channels_first = axes == trained[:3]
    channels_last = axes == (trained.height, trained.width, trained.channels)
    if channels_last and (trained.interleaved or not channels_first):
        return trained._replace(interleaved=True)
    return ImageShape(int(np.prod(axes[:-2])), axes[-2], axes[-1])
