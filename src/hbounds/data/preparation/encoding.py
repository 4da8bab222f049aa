"""Raw rows to scaled features, by the JSON `encoding` that a prepared dataset carries.

columns        all the source's columns, in order
label_columns  those of them that hold the labels
dropped        those that the config drops
classes        the class names, by index
white          for images, the value of the brightest possible pixel
decimal        the decimal mark of numbers that are given as text
features       {name, fill} for a numeric column, {name, categories} for a one-hot one
offset, width  [d] each: x = (value - offset) / width
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hbounds.data.raw import as_frame
from hbounds.data.remarks import listed
from hbounds.data.values import as_numbers, as_text, is_numeric
from hbounds.errors import InputError

Feature = dict[str, Any]

_BLOCK_VALUES = 4_000_000


def encode(encoding: dict[str, Any], rows: Any) -> np.ndarray:
    """Scaled features [n, d] for a DataFrame, a list of dicts, or an array or list of rows.

    A missing number takes the training median. An unseen category sets none of its indicators.
    """
    frame, features = as_columns(encoding, rows), encoding["features"]
    for name in (f["name"] for f in features if "fill" in f):
        if not is_numeric(frame[name]):
            frame[name] = _numbers(frame[name], encoding["decimal"])
    x = unscaled(features, frame)
    x -= encoding["offset"]
    x /= encoding["width"]
    return x


def as_columns(encoding: dict[str, Any], rows: Any) -> pd.DataFrame:
    """A frame of `rows` that is safe to assign to, under the source's column names."""
    frame = _named(encoding, rows)
    if absent := [f["name"] for f in encoding["features"] if f["name"] not in frame.columns]:
        raise InputError(
            f"the rows lack the column {listed(map(repr, absent))}; "
            f"they have {listed(map(repr, frame.columns))}"
        )
    return frame


def kept_columns(encoding: dict[str, Any]) -> list[str]:
    aside = {*encoding["label_columns"], *encoding["dropped"]}
    return [name for name in encoding["columns"] if name not in aside]


def is_named(encoding: dict[str, Any]) -> bool:
    """Whether the source's columns had names, and not just their places."""
    places = {name: str(place) for place, name in enumerate(encoding["columns"])}
    return any(places[name] != name for name in kept_columns(encoding))


def owners(features: list[Feature]) -> list[str]:
    """For each of the d coordinates of x, the name of the column that it comes from."""
    return [f["name"] for f in features for _ in f.get("categories", [None])]


def is_indicator(features: list[Feature]) -> np.ndarray:
    """Marks the coordinates of x that stand for a category."""
    return np.array(["categories" in f for f in features for _ in f.get("categories", [None])])


def unscaled(features: list[Feature], frame: pd.DataFrame) -> np.ndarray:
    """The imputed and one-hot encoded columns [n, d], in the source's units."""
    indicator = is_indicator(features)
    x = np.zeros((len(frame), len(indicator)))
    numeric = [f for f in features if "fill" in f]
    numbers, fill = frame[[f["name"] for f in numeric]], [f["fill"] for f in numeric]
    step = max(1, _BLOCK_VALUES // len(indicator))  # so that x is the only large array
    for start in range(0, len(x), step):
        block = numbers.iloc[start : start + step].to_numpy(dtype=float, na_value=np.nan)
        if len(infinite := np.argwhere(np.isinf(block))):
            name = numbers.columns[infinite[0, 1]]
            raise InputError(f"column {name!r} holds an infinite value; leave that cell empty")
        x[start : start + step, ~indicator] = np.where(np.isnan(block), fill, block)
    start = 0
    for feature in features:
        if "categories" in feature:
            text = as_text(frame[feature["name"]], feature["categories"]).fillna("")
            known = as_text(pd.Series(feature["categories"], dtype="category")).fillna("")
            codes = text.map(dict(zip(known, range(len(known)), strict=True))).fillna(-1)
            codes = codes.to_numpy(int)
            x[codes >= 0, start + codes[codes >= 0]] = 1
        start += len(feature.get("categories", [None]))
    return x


def _numbers(column: pd.Series, decimal: str) -> np.ndarray:
    text = as_text(column)
    numbers, words = as_numbers(text, decimal)
    # Python's own numbers among the text are spelt with a point, whatever the file's mark was.
    native = np.array([isinstance(value, Real) for value in column], dtype=bool)
    numbers = np.where(native, column.astype(object), numbers).astype(float)
    words &= ~native
    if words.any():
        row = int(words.argmax())
        raise InputError(
            f"column {column.name!r} is numeric, but row {row} holds {text.iloc[row]!r}; "
            "give a number, or None if it is missing"
        )
    return numbers


def _named(encoding: dict[str, Any], rows: Any) -> pd.DataFrame:
    if isinstance(rows, Mapping | pd.Series):
        columnar = all(np.ndim(value) == 1 for value in dict(rows).values())
        rows = pd.DataFrame(dict(rows) if columnar else [dict(rows)])
    elif isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        rows = pd.DataFrame(list(rows))
    if not isinstance(rows, pd.DataFrame):
        return _by_position(encoding, rows)
    names = [str(name).strip() for name in rows.columns]
    needed = {f["name"] for f in encoding["features"]}
    if list(rows.columns) == list(range(len(names))) and names != encoding["columns"]:
        return _by_position(encoding, rows.to_numpy())
    if repeated := needed.intersection(pd.Index(names)[pd.Index(names).duplicated()]):
        raise InputError(f"the rows have the column {listed(sorted(repeated))} twice; keep one")
    return rows.set_axis(names, axis="columns")


def _by_position(encoding: dict[str, Any], rows: Any) -> pd.DataFrame:
    columns, kept = encoding["columns"], kept_columns(encoding)
    unlabelled = [name for name in columns if name not in encoding["label_columns"]]
    layouts = {len(names): names for names in (columns, unlabelled, kept)}
    array = np.asarray(rows, dtype=object if isinstance(rows, list | tuple) else None)
    if array.ndim == 1 and array.dtype == object and any(np.ndim(row) for row in array):
        raise InputError(f"the rows differ in length; give each {len(kept)} values")
    frame = as_frame(np.atleast_2d(array) if array.size else np.empty((0, len(kept))))
    if frame.shape[1] not in layouts:
        raise InputError(
            f"a row has {frame.shape[1]} values; give {len(kept)}, for {listed(kept)}, "
            "or use a DataFrame with named columns"
        )
    return frame.set_axis(layouts[frame.shape[1]], axis="columns").infer_objects()
