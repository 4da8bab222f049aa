"""Images to predict: a file, a folder of them, or Pillow's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.raw import as_frame
from hbounds.data.readers.decoding import ImageSource, decode_images
from hbounds.data.readers.table import BATCH_CELLS, Table
from hbounds.data.remarks import Remarks, counted
from hbounds.data.source import Source
from hbounds.data.spec import DatasetSpec, files_under
from hbounds.hypotheses.images import ImageShape


def image_files(path: Path, remarks: Remarks) -> list[Path]:
    """The image that `path` is, or those in that folder; [] if it is neither.

    Of a folder with images only text files are left out, so that any other file is predicted or
    refused.
    """
    suffixes = _image_suffixes()
    if not path.is_dir():
        return [path] if path.suffix.lower() in suffixes else []
    files = files_under(path)
    others = [file for file in files if file.suffix.lower() not in suffixes]
    if len(others) == len(files):
        return []
    texts = [file for file in others if _is_text(file)]
    if texts:
        names = listed((file.relative_to(path) for file in texts), 3)
        remarks.warnings.append(f"left out {counted(len(texts), 'text file')}: {names}")
    return sorted(set(files) - set(texts))


def _image_suffixes() -> set[str]:
    formats = Image.registered_extensions()
    readable = {suffix for suffix, name in formats.items() if name in Image.OPEN}
    return readable - {".h5", ".hdf"}  # which Pillow recognizes, but cannot decode


def _is_text(file: Path) -> bool:
    with file.open("rb") as stream:
        return b"\0" not in stream.read(1024)


def read_images(files: list[Path], spec: DatasetSpec, source: Source) -> Iterator[Table]:
    """The images' pixels, some at a time."""
    batch_size = max(1, BATCH_CELLS // len(source.columns))
    for start in range(0, len(files), batch_size):
        batch = files[start : start + batch_size]
        yield decoded_table(batch, str(batch[0]), spec, source)


def decoded_table(
    images: Sequence[ImageSource], origin: str, spec: DatasetSpec, source: Source
) -> Table:
    """A table of files or open images, scaled and cropped as the training images were."""
    pixels = decode_images(images, images, spec.image_size, Limits(), Remarks())
    return image_table(pixels, origin, source)


def image_table(pixels: np.ndarray, origin: str, source: Source) -> Table:
    """A table of `pixels` [n, channels, height, width]. Grey ones get the model's channels."""
    if not source.image or not source.white:
        raise InputError("the model was not trained on images; give a table or an array")
    are_bytes = pixels.dtype == np.uint8
    trained_on_bytes = source.white == 255
    if are_bytes != trained_on_bytes:
        raise InputError(
            f"{origin} has another bit depth than the training images, in which white is "
            f"{source.white:g}; give an array of pixels on that scale"
        )
    if pixels.shape[1] == 1:
        pixels = pixels.repeat(source.image.channels, axis=1)
    return Table(as_frame(pixels), origin, has_names=False, image=ImageShape(*pixels.shape[1:]))
