"""The fitted encoder, as plain values. `encoding.py` applies it, with pandas, which jobs spare."""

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
    """x = (value − offset) / width, for the d values that the `features` make of a row."""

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
    def owners(self) -> np.ndarray:
        """For each coordinate of x, the name of the column that it comes from."""
        return np.array([feature.name for feature in self.features for _ in range(feature.size)])

    @cached_property
    def is_indicator(self) -> np.ndarray:
        """Marks the coordinates of x that stand for a category."""
        return np.isin(self.owners, [feature.name for feature in self.categorical])

    def scale_(self, x: np.ndarray) -> np.ndarray:
        """Unscaled values [n, d] become features, in place."""
        x -= self.offset
        x /= self.width
        return x

    def to_json(self) -> dict[str, Any]:
        features = [asdict(feature) for feature in self.features]
        scaling = {"offset": self.offset, "width": self.width}
        return asdict(self.source) | {"features": features} | scaling

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        given = {f.name: _frozen(content[f.name]) for f in fields(Source) if f.name in content}
        given["image"] = ImageShape(*given["image"]) if given.get("image") else None
        if given.get("white"):
            given.setdefault("pixel_range", (0, given["white"]))
        features = (
            Numeric(one["name"], one["fill"])
            if "fill" in one
            else Categorical(one["name"], tuple(one["categories"]))
            for one in content["features"]
        )
        scaling = tuple(content["offset"]), tuple(content["width"])
        return cls(Source(**given), tuple(features), *scaling)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
