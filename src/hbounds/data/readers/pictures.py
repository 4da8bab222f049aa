"""Images as bytes: a folder for each class, encoded files in a column, and CIFAR's batches."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from hbounds.data.entry import DatasetSpec, files_under
from hbounds.data.limits import Limits
from hbounds.data.readers.arrays import from_array, joined
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, from_frame
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.errors import InputError
from hbounds.hypotheses.images import ImageShape

_CIFAR_PIXELS = 3 * 32 * 32
_CIFAR_NAMES = ("batches.meta.txt", "fine_label_names.txt")


def read_folders(
    paths: list[str], spec: DatasetSpec, limits: Limits, remarks: Remarks
) -> list[Table]:
    """A table for each folder, or two for one that holds a training and a test part."""
    folders = list(map(Path, paths))
    if batches := sorted(f for f in folders[0].glob("*.bin") if not f.name.startswith(".")):
        parts = [[f for f in batches if ("test" in f.name) == is_test] for is_test in (False, True)]
        return [read_cifar(part, limits) for part in parts if part]
    inside = {child.name.lower(): child for child in folders[0].iterdir() if child.is_dir()}
    held_out = next(
        (inside[n] for n in ("test", "val", "valid", "validation") if n in inside), None
    )
    if len(folders) == 1 and "train" in inside and held_out:
        folders = [inside["train"], held_out]
    known, listings = Image.registered_extensions(), []
    for folder in folders:
        files = files_under(folder)
        pictures = [f for f in files if f.suffix.lower() in known and f.parent != folder]
        if not pictures:
            raise InputError(f"{folder} has no folders of images; give each class a folder in it")
        if others := sorted(set(files) - set(pictures)):
            names = listed((file.relative_to(folder) for file in others), 3)
            remarks.warnings.append(
                f"left out {counted(len(others), 'file')} of no class's images: {names}"
            )
        listings.append(pictures)
    every = [file for pictures in listings for file in pictures]
    pixels = decoded(every, list(map(str, every)), spec, limits, remarks)
    tables = []
    for folder, files, part in zip(
        folders, listings, np.split(pixels, [len(listings[0])]), strict=False
    ):
        names = pd.Categorical([file.relative_to(folder).parts[0] for file in files])
        labels = from_frame(pd.DataFrame({"label": names}), str(folder))
        tables.append(joined(planar(part, str(folder), limits), labels))
    return tables


def is_image(content: object) -> bool:
    try:
        return isinstance(content, bytes) and bool(Image.open(io.BytesIO(content)).format)
    except OSError:
        return False


def planar(pixels: np.ndarray, origin: str, limits: Limits) -> Table:
    """Bytes [n, channels, height, width] as a table."""
    return replace(from_array(pixels, origin, limits), image=ImageShape(*pixels.shape[1:]))


def decoded(
    sources: Sequence[Any],
    names: Sequence[str],
    spec: DatasetSpec,
    limits: Limits,
    remarks: Remarks,
) -> np.ndarray:
    """Files, their bytes or open images, as [n, channels, height, width]; grey if all are."""
    pictures: list[np.ndarray] = []
    for source, name in zip(sources, names, strict=True):
        try:
            opened = (
                source
                if isinstance(source, Image.Image)
                else Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
            )
            with opened:
                picture = _plain(ImageOps.exif_transpose(opened), spec.image_size)
        except (OSError, ValueError, AttributeError, Image.DecompressionBombError) as error:
            raise InputError(f"{name} cannot be read as an image ({error}); remove it") from None
        if not pictures:
            limits.check_values(len(sources), picture.size, "give a smaller `image_size`")
        elif picture.shape[1:] != pictures[0].shape[1:]:
            sizes = ["{1} × {0}".format(*each.shape[1:]) for each in (pictures[0], picture)]
            raise InputError(
                f"{names[0]} is {sizes[0]} pixels, but {name} is {sizes[1]}; add `image_size`, "
                "as in `image_size: 32`"
            )
        pictures.append(picture)
    if spec.image_size:
        remarks.notes.append(
            "images scaled and cropped about their centre to {1} × {0}".format(*spec.image_size)
        )
    shape = max(picture.shape for picture in pictures)
    return np.stack([np.broadcast_to(picture, shape) for picture in pictures])


def _plain(image: Any, size: tuple[int, int] | None) -> np.ndarray:
    if image.mode.startswith("I"):  # 16 bits, which a conversion would cut off at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if image.mode in ("1", "L", "F") else "RGB")
    pixels = np.asarray(ImageOps.fit(image, size[::-1]) if size else image)
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def resized(table: Table, spec: DatasetSpec, limits: Limits, remarks: Remarks) -> Table:
    """Images that came as an array, at the spec's `image_size`."""
    if (
        not table.image
        or table.white != 255
        or table.image.channels not in (1, 3)
        or not table.labels
    ):
        raise InputError(
            f"image_size: {table.origin} holds no array of grey or RGB bytes; remove it"
        )
    rows = table.frame.drop(columns=list(table.labels)).to_numpy(np.uint8)
    images = [
        Image.fromarray(i[0] if len(i) == 1 else i.transpose(1, 2, 0))
        for i in table.image.unflatten(rows)
    ]
    pixels = decoded(images, [table.origin] * len(images), spec, limits, remarks)
    labels = from_frame(table.frame[list(table.labels)], table.origin)
    return joined(planar(pixels, table.origin, limits), labels)


def read_cifar(files: Sequence[Path], limits: Limits) -> Table:
    """Records of a label, or of CIFAR-100's coarse and fine ones, and then 3,072 pixels."""
    parts = []
    for file in files:
        with open_bytes(str(file)) as stream:
            content = np.frombuffer(stream.read(), np.uint8)
        width = next((w for w in (_CIFAR_PIXELS + 1, _CIFAR_PIXELS + 2) if not len(content) % w), 0)
        if not width or not len(content):
            raise InputError(f"{file} is not made of CIFAR's records of 3,073 or 3,074 bytes")
        parts.append(content.reshape(-1, width)[:, -_CIFAR_PIXELS - 1 :])
    records = np.concatenate(parts)
    labels = pd.Series(records[:, 0], name="label")
    for listing in filter(Path.is_file, (files[0].parent / name for name in _CIFAR_NAMES)):
        if labels.max() < len(names := listing.read_text().split()):
            # The order of the names is that of the scores of a network trained elsewhere.
            labels = pd.Series(pd.Categorical.from_codes(labels, names, ordered=True), name="label")
            break
    pixels = planar(records[:, 1:].reshape(-1, 3, 32, 32), str(files[0]), limits)
    return joined(pixels, from_frame(labels.to_frame(), str(files[0])))
