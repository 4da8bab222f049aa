"""The data and the training samples of earlier formats."""

from typing import Any

from hbounds.config.grid import Cell
from hbounds.data.dataset import Dataset, Points


def present_data_values(values: dict[str, Any]) -> dict[str, Any]:
    """A data record's values, with what an earlier format left out or kept elsewhere.

    Formats 1 to 3 kept what they knew of images beside the encoding, and not in it.
    """
    divisor = values.get("divisor", 1.0)
    stored_as_bytes = divisor != 1
    images = {
        "white": 255 if stored_as_bytes else None,
        "image": values["description"].get("shape"),
    }
    return values | {"divisor": divisor, "encoding": present_encoding(images | values["encoding"])}


def present_encoding(encoding: dict[str, Any]) -> dict[str, Any]:
    """That of a record or of an export. Formats 1 to 3 did not keep the range of the pixels."""
    if encoding.get("white"):
        return {"pixel_range": (0, encoding["white"])} | encoding
    return encoding


def training_rows(cell: Cell, data: Dataset) -> Points:
    """Those of a stored cell. In revision 1, every seed took the first rows, with their p(y|x)."""
    if cell.revision == 1:
        return data.train[: cell.train_size]
    return cell.sample(data)
