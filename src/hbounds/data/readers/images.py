"""Images as bytes: a folder for each class, encoded files in a column, and CIFAR's batches."""

import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.lookup import find, likely_label
from hbounds.data.parts import parts_of
from hbounds.data.readers.arrays import from_array, joined
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.spec import DatasetSpec, files_under
from hbounds.hypotheses.images import ImageShape

_CIFAR_PIXELS = 3 * 32 * 32
_CIFAR_NAMES = ("batches.meta.txt", "fine_label_names.txt")
_LEVELS = ("outer", "inner")  # of the folders around an image


def read_folders(
    paths: list[Path], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """A table for each folder, or two for one that holds a training and a test part."""
    parts = [[path] for path in paths]
    nested = sorted({f.parent.name for f in paths[0].glob("[!._]*/[!.]*") if f.is_dir()})
    if len(paths) == 1 and (named := parts_of(nested, remarks)):
        parts = [[paths[0] / name for name in part.values()] for part in named]
    listings = [pd.concat([_listing(folder, remarks) for folder in part]) for part in parts]
    shared = listings[0].drop_duplicates(list(_LEVELS)).inner.value_counts().loc[lambda n: n > 1]
    if len(shared) > 1 and spec.label is None and spec.group is None:
        raise InputError(
            f"{paths[0]}: its folders each hold {listed(sorted(shared.index), 4)}, so either level "
            "may be the classes; add `label: outer` or `label: inner`"
        )
    files = [file for listing in listings for file in listing.file]
    pixels = np.split(decoded(files, files, spec, limits, remarks), [len(listings[0])])
    label = find("label", spec.label_columns or [int(spec.group == "outer")], _LEVELS)
    levels = (from_frame(listing[list(_LEVELS)], str(paths[0])) for listing in listings)
    pairs = zip(pixels, levels, strict=False)
    return [replace(_beside(*pair, label, spec, limits), unit="file") for pair in pairs]


def _listing(folder: Path, remarks: Remarks) -> pd.DataFrame:
    files, known = files_under(folder), Image.registered_extensions()
    pictures = [f for f in files if f.suffix.lower() in known and f.parent != folder]
    if not pictures:
        raise InputError(f"{folder} has no folders of images; give each class a folder in it")
    if others := sorted(set(files) - set(pictures)):
        names = listed((file.relative_to(folder) for file in others), 3)
        remarks.warnings.append(f"left out {counted(len(others), 'file')} of no class: {names}")
    around = [(*file.parent.relative_to(folder).parts, None)[:2] for file in pictures]
    return pd.DataFrame(around, columns=_LEVELS, dtype="category").assign(file=pictures)


def from_column(
    table: Table, encoded: list[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> Table:
    """The table as images with their labels, if one of the `encoded` columns holds images."""
    if (pixels := pixels_in(table, encoded, spec, limits, remarks)) is None:
        return table
    others = [name for name in table.columns if name not in (*encoded, *spec.drop, spec.group)]
    wanted = spec.label_columns or [likely_label(others or ["label"], table.declared, table.origin)]
    remarks.notes.append(f"images from column {encoded[0]!r}; other columns are not features")
    return _beside(pixels, table, find("label", wanted, table.columns), spec, limits)


def pixels_in(
    table: Table, encoded: list[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> np.ndarray | None:
    """An image is a file's bytes, alone or in a record with its path. Other bytes are none."""
    column = table.frame[encoded[0]] if encoded else ()
    cells: Any = [cell.get("bytes") if isinstance(cell, dict) else cell for cell in column]
    try:
        Image.open(io.BytesIO(cells[0]))
    except (OSError, IndexError):
        return None
    return decoded(cells, list(map(table.place, range(len(cells)))), spec, limits, remarks)


def _beside(
    pixels: np.ndarray, table: Table, labels: list[str], spec: DatasetSpec, limits: Limits
) -> Table:
    """Images [n, channels, height, width], with the table's `labels` and any group."""
    images = replace(from_array(pixels, table.origin, limits), image=ImageShape(*pixels.shape[1:]))
    if pixels.dtype != np.uint8:  # a file does not say how many of its bits the sensor filled
        images = replace(images, white=2.0 ** math.ceil(math.log2(np.nanmax(np.abs(pixels)) or 1)))
    kept = {"group": spec.group_columns, "target.defer.expert": spec.experts}
    for name in (n for key in kept for n in find(key, kept[key], table.source or table.columns)):
        images.frame[name] = table.frame[name].array
    whole = joined(images, replace(table, frame=table.frame[labels], named=True))
    return replace(whole, source=table.source or table.columns)


def decoded(
    sources: list[Any], names: list[Any], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> np.ndarray:
    """Files, their bytes or open images, as [n, channels, height, width]; grey if all are."""
    pictures, cure = list[np.ndarray](), "give a smaller `image_size`"
    limits.check_values(len(sources), math.prod(spec.image_size or ()), cure)
    for source, name in zip(sources, names, strict=True):
        try:
            if not isinstance(source, Image.Image):
                source = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
            with source:
                picture = _plain(ImageOps.exif_transpose(source), spec.image_size)
        except (OSError, ValueError, AttributeError, Image.DecompressionBombError) as error:
            raise InputError(f"{name} cannot be read as an image ({error}); remove it") from None
        if not pictures:
            limits.check_values(len(sources), picture.size, cure)
        elif picture.dtype != pictures[0].dtype:
            raise InputError(f"{names[0]} and {name} differ in their bit depth; save them alike")
        elif picture.shape[1:] != pictures[0].shape[1:]:
            first, this = ("{2} × {1}".format(*each.shape) for each in (pictures[0], picture))
            cure = "add `image_size`, as in `image_size: 32`"
            raise InputError(f"{names[0]} is {first} pixels, but {name} is {this}; {cure}")
        pictures.append(picture)
    if spec.image_size:
        remarks.notes.append("images scaled and cropped to {1} × {0}".format(*spec.image_size))
    shape = max(picture.shape for picture in pictures)
    return np.stack([np.broadcast_to(picture, shape) for picture in pictures])


def _plain(image: Any, size: tuple[int, int] | None) -> np.ndarray:
    if image.mode[0] in "IF":  # more than 8 bits, which a conversion would cut off
        image = Image.fromarray(np.asarray(image, np.float32))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert({"1": "L", "L": "L", "F": "F"}.get(image.mode, "RGB"))
    pixels = np.asarray(ImageOps.fit(image, size[::-1]) if size else image)
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def resized(table: Table, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    """Images that came as an array, at the spec's `image_size`."""
    if table.image and table.image[1:3] == spec.image_size:
        return table
    if not table.labels:
        raise InputError(f"image_size: {table.origin} holds no array of labelled images")
    pixels = resized_pixels(table, spec, limits, remarks)
    return replace(_beside(pixels, table, list(table.labels), spec, limits), source=())


def resized_pixels(table: Table, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> np.ndarray:
    if not ((shape := table.image) and table.white == 255 and shape.channels in (1, 3)):
        raise InputError(f"image_size: {table.origin} holds no array of grey or RGB bytes")
    rows = shape.unflatten(table.frame.iloc[:, : math.prod(shape[:3])].to_numpy(np.uint8))
    images = [Image.fromarray(i[0] if len(i) == 1 else i.transpose(1, 2, 0)) for i in rows]
    return decoded(images, [table.origin] * len(images), spec, limits, remarks)


def read_cifar(files: list[str], limits: Limits) -> Table:
    """Records of a label, or of CIFAR-100's coarse and fine ones, and then 3,072 pixels."""
    parts: list[np.ndarray] = []
    for file in files:
        with open_bytes(file) as stream, io.BytesIO() as read:
            while read.write(stream.read(2**24)):
                rows = sum(map(len, parts)) + read.tell() // (_CIFAR_PIXELS + 2)
                limits.check_values(rows, _CIFAR_PIXELS)
            content = np.frombuffer(read.getvalue(), np.uint8)
        width = next((w for w in (_CIFAR_PIXELS + 1, _CIFAR_PIXELS + 2) if not len(content) % w), 0)
        if not width or not len(content):
            raise InputError(f"{file} is not made of CIFAR's records of 3,073 or 3,074 bytes")
        parts.append(content.reshape(-1, width)[:, -_CIFAR_PIXELS - 1 :])
    records = np.concatenate(parts)
    labels = pd.Series(records[:, 0], name="label")
    for listing in filter(Path.is_file, (Path(files[0]).parent / name for name in _CIFAR_NAMES)):
        if labels.max() < len(names := listing.read_text("utf-8-sig").split()):
            labels = pd.Series(pd.Categorical.from_codes(labels, names, ordered=True), name="label")
            break
    table = replace(from_frame(labels.to_frame(), files[0]), declared=("label",))
    images = records[:, 1:].reshape(-1, 3, 32, 32)
    return replace(_beside(images, table, ["label"], DatasetSpec(), limits), source=())
