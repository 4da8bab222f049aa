"""A file of rows to predict, read by the same rules as a dataset's own."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from hbounds.data.columns.kinds import numbers_in
from hbounds.data.entry import DatasetSpec, files_under
from hbounds.data.limits import Limits
from hbounds.data.preparation.encoding import as_columns, is_named
from hbounds.data.readers.detection import read_file
from hbounds.data.readers.images import decoded
from hbounds.data.readers.table import decimal_mark
from hbounds.data.remarks import Remarks
from hbounds.errors import InputError, under


def pictures_at(path: Path) -> list[Path]:
    """The image files in a folder, or the one that it is."""
    known = Image.registered_extensions()
    files = files_under(path) if path.is_dir() else [path]
    return [file for file in files if known.get(file.suffix.lower()) in Image.OPEN]


def read_pictures(files: list[Path], spec: DatasetSpec, encoding: dict[str, Any]) -> np.ndarray:
    if not (encoding["image"] and encoding["white"] == 255):
        raise InputError("the model was not trained on 8-bit images; give a table or an array")
    pixels = decoded(files, files, spec, Limits(), Remarks())
    if pixels.dtype != np.uint8:
        raise InputError(f"{files[0]} has more than 8 bits, unlike the training images; convert it")
    return pixels.repeat(encoding["image"][0], 1) if pixels.shape[1] == 1 else pixels


def read_rows(path: Path, spec: DatasetSpec, encoding: dict[str, Any]) -> pd.DataFrame | np.ndarray:
    """What `encode` takes, or images. Labels that the file has are passed over."""
    if not path.is_file():
        raise InputError(f"{path} is no file, nor a folder of images; name one")
    numeric = [feature["name"] for feature in encoding["features"] if "fill" in feature]
    names = tuple(f["name"] for f in encoding["features"]) if is_named(encoding) else ()
    header = None if names or numeric else bool(spec.header)
    reading = DatasetSpec(sep=spec.sep, encoding=spec.encoding, header=header, keep_columns=names)
    table, *others = read_file(str(path), reading, Limits(), Remarks())
    if others:
        raise InputError(f"{path} has a training and a test part; save the rows to predict alone")
    frame = table.frame.drop(columns=list(table.labels))
    if table.image and encoding["image"]:
        return table.image.unflatten(frame.to_numpy())
    if not (table.named and names):
        frame = frame.set_axis(range(frame.shape[1]), axis="columns")
    with under(str(path)):
        table = replace(table, frame=as_columns(encoding, frame).set_axis(frame.index))
    decimal = spec.decimal or decimal_mark(table, numeric)
    numbers = {name: numbers_in(table, name, decimal, "mend or empty the cell") for name in numeric}
    others_too = {name: table.frame[name] for name in table.columns if name not in numbers}
    return pd.DataFrame(numbers | others_too, frame.index)
