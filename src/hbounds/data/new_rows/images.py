"""Images to predict: files, a folder of them, or Pillow's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.raw import as_frame
from hbounds.data.readers.table import BATCH_CELLS, Table
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec, files_under
from hbounds.hypotheses.images import ImageShape


def image_files(path: Path, remarks: Remarks) -> list[Path]:
    """The image that `path` is, or those in that folder. Only text files are left out."""
    suffixes = {s for s, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    suffixes -= {".h5", ".hdf"}  # which Pillow knows by name alone
    if not path.is_dir():
        return [path] if path.suffix.lower() in suffixes else []
    files = files_under(path)
    if not any(file.suffix.lower() in suffixes for file in files):
        return []
    texts = [file for file in files if file.suffix.lower() not in suffixes and _is_text(file)]
    if texts:
        names = listed((file.relative_to(path) for file in texts), 3)
        remarks.warnings.append(f"left out {counted(len(texts), 'text file')}: {names}")
    return sorted(set(files) - set(texts))


def _is_text(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"\0" not in stream.read(1024)


def read_images(files: list[Path], spec: DatasetSpec, source: Source) -> Iterator[Table]:
    size = max(1, BATCH_CELLS // len(source.columns))
    for start in range(0, len(files), size):
        batch = files[start : start + size]
        yield decoded_table(batch, str(batch[0]), spec, source)


def decoded_table(pictures: list[Any], origin: str, spec: DatasetSpec, source: Source) -> Table:
    """Of files or open images, scaled and cropped as the training images were."""
    from hbounds.data.readers.images import decoded  # its libraries take a second to import

    return image_table(decoded(pictures, pictures, spec, Limits(), Remarks()), origin, source)


def image_table(pixels: np.ndarray, origin: str, source: Source) -> Table:
    """Of decoded images [n, channels, height, width]. Grey ones are given the model's channels."""
    if not (source.image and source.white):
        raise InputError("the model was not trained on images; give a table or an array")
    if (pixels.dtype == np.uint8) != (source.white == 255):
        raise InputError(
            f"{origin} has another bit depth than the training images, in which white is "
            f"{source.white:g}; give an array of pixels on that scale"
        )
    if pixels.shape[1] == 1:
        pixels = pixels.repeat(source.image.channels, axis=1)
    return Table(as_frame(pixels), origin, named=False, image=ImageShape(*pixels.shape[1:]))
