"""The binary version of CIFAR-10 and CIFAR-100.

Each record is a label byte, or CIFAR-100's coarse and fine ones, and then 3 × 32 × 32 pixels.
"""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.readers.arrays import from_array, with_labels
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, from_frame

_PIXELS = 3 * 32 * 32
_RECORD_SIZES = (1 + _PIXELS, 2 + _PIXELS)
_CLASS_NAME_FILES = ("batches.meta.txt", "fine_label_names.txt")
_CHUNK_BYTES = 2**24  # read between two checks of the limits, since a file may be gzipped


def record_size(file_size: int) -> int | None:
    """The size of CIFAR's records that a file of this many bytes would have, if any fits."""
    return next((size for size in _RECORD_SIZES if file_size % size == 0), None)


def read_cifar(files: list[str], limits: Limits) -> Table:
    """One table of these batches. CIFAR-100 gives its fine labels."""
    batches: list[np.ndarray] = []
    for file in files:
        rows_before = sum(len(batch) for batch in batches)
        batches.append(_read_records(file, rows_before, limits))
    records = np.concatenate(batches)

    images = from_array(records[:, 1:].reshape(-1, 3, 32, 32), files[0], limits)
    named_labels = _with_class_names(records[:, 0], Path(files[0]).parent)
    labels = from_frame(pd.DataFrame({"label": named_labels}), files[0])
    return with_labels(images, replace(labels, class_columns=("label",)))


def _read_records(file: str, rows_before: int, limits: Limits) -> np.ndarray:
    """Each record's last label and its pixels, [n, 1 + 3072]."""
    with open_bytes(file) as stream, io.BytesIO() as buffer:
        while chunk := stream.read(_CHUNK_BYTES):
            buffer.write(chunk)
            limits.check_values(rows_before + buffer.tell() // max(_RECORD_SIZES), _PIXELS)
        content = buffer.getvalue()
    size = record_size(len(content))
    if not content or size is None:
        raise InputError(
            f"{file} is not made of CIFAR's records of 3,073 or 3,074 bytes; download it again, "
            "or take it out of the folder"
        )
    records = np.frombuffer(content, np.uint8).reshape(-1, size)
    return records[:, -(1 + _PIXELS) :]


def _with_class_names(labels: np.ndarray, folder: Path) -> np.ndarray | pd.Categorical:
    """The labels by name, if the folder has a list that names them all."""
    for file_name in _CLASS_NAME_FILES:
        listing = folder / file_name
        if listing.is_file():
            names = listing.read_text("utf-8-sig").split()
            if labels.max() < len(names):
                return pd.Categorical.from_codes(labels, names, ordered=True)
    return labels
