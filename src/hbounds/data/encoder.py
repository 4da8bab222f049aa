"""The fitted encoder, as plain values that can be stored.

`preparation/features.py` fits it, and `encoding.py` applies it. They are apart from this file so
that a training job need not import pandas.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from hbounds.data.source import Source
from hbounds.hypotheses.images import ImageShape

Category = bool | int | float | str


@dataclass(frozen=True)
class Numeric:
    """A column of numbers, in which a missing one takes the value `fill`."""

    name: str
    fill: float

    @property
    def size(self) -> int:
        return 1


@dataclass(frozen=True)
class Categorical:
    """A column that becomes one indicator for each of its categories.

    They are numbers or booleans where pandas would read them so, and otherwise their spellings.
    """

    name: str
    categories: tuple[Category, ...]

    @property
    def size(self) -> int:
        return len(self.categories)


Feature = Numeric | Categorical


@dataclass(frozen=True)
class Encoder:
    """How a raw row becomes x [d].

    The `features` turn its columns into d values, and x = (value − offset) / width.
    """

    source: Source
    features: tuple[Feature, ...]
    offset: tuple[float, ...] = ()
    width: tuple[float, ...] = ()

    @cached_property
    def numeric(self) -> list[Numeric]:
        return [feature for feature in self.features if isinstance(feature, Numeric)]

    @cached_property
    def categorical(self) -> list[Categorical]:
        return [feature for feature in self.features if isinstance(feature, Categorical)]

    @cached_property
    def column_names(self) -> np.ndarray:
        """For each coordinate of x, the name of the column that it comes from."""
        return np.array([feature.name for feature in self.features for _ in range(feature.size)])

    @cached_property
    def is_indicator(self) -> np.ndarray:
        """A mask of the coordinates of x that stand for a category."""
        return np.isin(self.column_names, [feature.name for feature in self.categorical])

    def scale_(self, x: np.ndarray) -> np.ndarray:
        """Scale the values [n, d] in place, since a dataset may fill most of the memory."""
        x -= self.offset
        x /= self.width
        return x

    def to_json(self) -> dict[str, Any]:
        return {
            **asdict(self.source),
            "features": [asdict(feature) for feature in self.features],
            "offset": self.offset,
            "width": self.width,
        }

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            source=_source_from_json(content),
            features=tuple(_feature_from_json(feature) for feature in content["features"]),
            offset=tuple(content["offset"]),
            width=tuple(content["width"]),
        )


def _source_from_json(content: Mapping[str, Any]) -> Source:
    """A field that the content lacks takes its default."""
    values: dict[str, Any] = {}
    for field in fields(Source):
        if field.name in content:
            value = content[field.name]
            values[field.name] = tuple(value) if isinstance(value, list) else value
    values["image"] = ImageShape(*values["image"]) if values.get("image") else None
    return Source(**values)


def _feature_from_json(content: Mapping[str, Any]) -> Feature:
    if "fill" in content:
        return Numeric(content["name"], content["fill"])
    return Categorical(content["name"], tuple(content["categories"]))
