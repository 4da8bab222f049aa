"""A dataset's shape: as it is once prepared, and as far as the config alone tells it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hbounds.config.grid import Cell, NamedDataset
from hbounds.data.generators import GENERATORS
from hbounds.data.spec import BUNDLED, GENERATED_EVAL_SIZE
from hbounds.hypotheses.size import Size
from hbounds.store.prepared import description_of

_MNIST = (70_000, 784, 10)  # its rows, features and classes, which stand for those of a download


@dataclass(frozen=True)
class Shape:
    """All that the estimates need to know of a dataset."""

    train_rows: int
    test_rows: int
    features: int
    classes: int
    labels_per_point: float  # how many have a positive probability, in the mean
    sizes: Mapping[str, Size] = field(default_factory=dict)  # of a user's networks, by label

    def size(self, cell: Cell) -> Size:
        """Of the cell's model, as measured in a trial or else as its set reckons it."""
        products = cell.set.products(self.features, self.classes)
        reckoned = Size(products, cell.set.width(self.classes), products)
        return self.sizes.get(cell.hypothesis.label, reckoned)

    @property
    def linear_weights(self) -> int:
        return self.features * self.classes


def prepared_shape(values: dict[str, Any]) -> Shape:
    """From a data record's values."""
    description = description_of(values)
    return Shape(
        train_rows=description.train_rows,
        test_rows=description.test_rows,
        features=description.features,
        classes=len(description.classes),
        labels_per_point=values["labels_per_point"],
    )


def stated_classes(dataset: NamedDataset) -> int | None:
    """Their number, unless only the data can tell it."""
    spec = dataset.spec
    if spec.source in GENERATORS:
        return spec.classes
    return BUNDLED[spec.source].classes if spec.source in BUNDLED else None


def guessed_shape(dataset: NamedDataset) -> Shape:
    """Without reading any data. It is right for a generator, and rough for a file."""
    spec = dataset.spec
    if spec.source == "witness":
        return Shape(train_rows=1, test_rows=1, features=1, classes=3, labels_per_point=3)
    if spec.source in GENERATORS:
        test_rows = spec.eval_size or GENERATED_EVAL_SIZE
        return Shape(spec.size, test_rows, spec.dim, spec.classes, spec.classes)

    rows, features, classes = _guessed_source(dataset)
    held_out_rows = math.ceil(rows * (1 / spec.folds if spec.folds else spec.test_size))
    has_soft_labels = spec.knows_p or spec.label_noise or spec.probabilities or spec.counts
    return Shape(
        train_rows=rows - held_out_rows,
        test_rows=min(held_out_rows, spec.eval_size or held_out_rows),
        features=features,
        classes=classes,
        labels_per_point=classes if has_soft_labels else 1,
    )


def _guessed_source(dataset: NamedDataset) -> tuple[int, int, int]:
    """Its rows, features and classes."""
    spec = dataset.spec
    if spec.source in BUNDLED:
        return BUNDLED[spec.source]
    if spec.needs_download:
        return _MNIST
    # Larger files have both more rows and wider ones. This is within a factor of about three for
    # iris, Adult, MNIST and CIFAR-10.
    side = math.sqrt(dataset.file_bytes)
    rows = max(100, round(8 * side))
    features = math.prod(spec.shape) if spec.shape else max(4, round(side / 8))
    return rows, features, 10 if rows > 1000 else 3
