"""Tables of labelled images: from a folder for each class, a column of files, or an array.

With two levels of folders, `label: outer` or `label: inner` names the classes, and `group` may name
the other level. Bytes are divided by 255. A 16-bit or float image keeps its values, and is divided
by the power of 2 at or above the largest of them.
"""

import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.lookup import find_columns, likely_label
from hbounds.data.parts import train_and_test_names
from hbounds.data.readers.arrays import from_array, with_labels
from hbounds.data.readers.decoding import decode_images
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec, files_under
from hbounds.hypotheses.images import ImageShape

_LEVELS = ["outer", "inner"]  # the columns for an image's folders, as in outer/inner/image.png


def read_image_folders(
    folders: list[Path], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """A table for each folder, or two for a single one that holds a training and a test part."""
    listings = []
    for part in _folders_by_part(folders, remarks):
        listings.append(pd.concat([_list_images(folder, remarks) for folder in part]))
    if spec.label is None and spec.group is None:
        _require_one_level_of_classes(listings[0], folders[0])

    # The parts are decoded together, so that they agree in size and channels.
    files = [file for listing in listings for file in listing.file]
    pixels = decode_images(files, files, spec.image_size, limits, remarks)
    pixels_by_part = np.split(pixels, [len(listings[0])])

    default_label = "inner" if spec.group == "outer" else "outer"
    label_columns = find_columns("label", spec.label_columns or [default_label], _LEVELS)
    tables = []
    for listing, part_pixels in zip(listings, pixels_by_part, strict=False):
        levels = from_frame(listing[_LEVELS], str(folders[0]))
        table = labelled_images(part_pixels, levels, label_columns, spec, limits)
        tables.append(replace(table, unit="file"))
    return tables


def _folders_by_part(folders: list[Path], remarks: Remarks) -> list[list[Path]]:
    """The folders of each part. Subfolders like train/ are parts if they hold further folders."""
    if len(folders) == 1:
        (root,) = folders
        nested = {path.parent.name for path in root.glob("[!._]*/[!.]*") if path.is_dir()}
        parts = train_and_test_names(sorted(nested), remarks)
        if parts:
            return [[root / name for name in part.values()] for part in parts]
    return [[folder] for folder in folders]


def _list_images(folder: Path, remarks: Remarks) -> pd.DataFrame:
    """A row for each image in its subfolders, with the columns `outer`, `inner` and `file`."""
    files = files_under(folder)
    suffixes = Image.registered_extensions()
    images = [file for file in files if file.suffix.lower() in suffixes and file.parent != folder]
    if not images:
        raise InputError(f"{folder} has no folders of images; give each class a folder in it")
    others = [file.relative_to(folder) for file in sorted(set(files) - set(images))]
    if others:
        remarks.warnings.append(
            f"left out {counted(len(others), 'file')} of no class: {listed(others, 3)}"
        )
    levels = []
    for file in images:
        outer, *deeper = file.parent.relative_to(folder).parts
        levels.append((outer, deeper[0] if deeper else None))
    return pd.DataFrame(levels, columns=_LEVELS, dtype="category").assign(file=images)


def _require_one_level_of_classes(listing: pd.DataFrame, folder: Path) -> None:
    """Inner folders that recur, as in art/cat and photo/cat, may be the classes too."""
    outer_counts = listing.drop_duplicates(_LEVELS).inner.value_counts()
    recurring = sorted(outer_counts[outer_counts > 1].index)
    if len(recurring) > 1:
        raise InputError(
            f"{folder}: its folders each hold {listed(recurring, 4)}, so either level "
            "may be the classes; add `label: outer` or `label: inner`"
        )


def with_decoded_images(
    table: Table, binary_columns: list[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    """Pixels and labels if the first of the `binary_columns` holds images, or else the table."""
    pixels = decode_column(table, binary_columns, spec, limits, remarks)
    if pixels is None:
        return table
    wanted = spec.label_columns
    if not wanted:
        not_labels = {*binary_columns, *spec.drop, spec.group}
        candidates = [name for name in table.columns if name not in not_labels]
        wanted = (likely_label(candidates or ["label"], table.class_columns, table.origin),)
    label_columns = find_columns("label", wanted, table.columns)
    remarks.notes.append(
        f"images from column {binary_columns[0]!r}; other columns are not features"
    )
    return labelled_images(pixels, table, label_columns, spec, limits)


def decode_column(
    table: Table, binary_columns: list[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> np.ndarray | None:
    """The pixels in the first of the `binary_columns`, or None if it holds no images.

    A cell is an image file's bytes, alone or in a record with its path, as Hugging Face has it.
    """
    if not binary_columns or table.frame.empty:
        return None
    column = table.frame[binary_columns[0]]
    cells: list[Any] = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in column]
    try:
        Image.open(io.BytesIO(cells[0] or b""))
    except OSError:
        return None
    places = [table.place(row) for row in range(len(cells))]
    return decode_images(cells, places, spec.image_size, limits, remarks)


def labelled_images(
    pixels: np.ndarray, table: Table, label_columns: list[str], spec: DatasetSpec, limits: Limits
) -> Table:
    """A table of `pixels` [n, channels, height, width], with the labels of the given `table`.

    Its columns of groups and of experts' answers come along too.
    """
    images = from_array(pixels, table.origin, limits)
    images = replace(images, image=ImageShape(*pixels.shape[1:]))
    if pixels.dtype != np.uint8:
        # A file does not say how many of its bits the sensor filled.
        brightest = np.nanmax(np.abs(pixels)) or 1
        images = replace(images, white=2.0 ** math.ceil(math.log2(brightest)))

    groups = find_columns("group", spec.group_columns, table.file_columns)
    experts = find_columns("target.defer.expert", spec.experts, table.file_columns)
    for name in groups + experts:
        images.frame[name] = table.frame[name].array
    labels = replace(table.select(label_columns), has_names=True)
    return replace(with_labels(images, labels), replaced_columns=table.file_columns)


def resized_table(table: Table, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    """Labelled images that came as an array, at the spec's `image_size`."""
    if table.image and (table.image.height, table.image.width) == spec.image_size:
        return table
    if not table.label_columns:
        raise InputError(
            f"image_size: {table.origin} holds no array of labelled images; remove `image_size`"
        )
    pixels = resized_pixels(table, spec, limits, remarks)
    resized = labelled_images(pixels, table, list(table.label_columns), spec, limits)
    return replace(resized, replaced_columns=())


def resized_pixels(table: Table, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> np.ndarray:
    """The table's images at the spec's `image_size`, as [n, channels, height, width]."""
    shape = table.image
    if shape is None or table.white != 255 or shape.channels not in (1, 3):
        raise InputError(
            f"image_size: {table.origin} holds no array of grey or RGB bytes; remove `image_size`, "
            "or save the images as such an array"
        )
    pixel_count = shape.channels * shape.height * shape.width
    pictures = shape.unflatten(table.frame.iloc[:, :pixel_count].to_numpy(np.uint8))
    if shape.channels == 1:
        images = [Image.fromarray(picture[0]) for picture in pictures]
    else:
        images = [Image.fromarray(picture.transpose(1, 2, 0)) for picture in pictures]
    return decode_images(images, [table.origin] * len(images), spec.image_size, limits, remarks)
