"""Labelled rows as a source gives them, before they are split, encoded and scaled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbounds.data.source import Source


@dataclass(frozen=True)
class Rows:
    """Feature columns, each numeric or text, and the label distribution p [n, c] of each row."""

    features: pd.DataFrame
    p: np.ndarray
    groups: np.ndarray | None = None  # [n]; rows with the same number are not independent draws
    answers: np.ndarray | None = None  # [n, experts], the class that each expert names

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        return Rows(
            features=self.features.iloc[rows],
            p=self.p[rows],
            groups=None if self.groups is None else self.groups[rows],
            answers=None if self.answers is None else self.answers[rows],
        )


@dataclass(frozen=True)
class RawData:
    """All the rows of a dataset, and what reading it decided."""

    train: Rows
    test: Rows | None  # None where the source has no split of its own
    source: Source
    label_source: str  # where p(y|x) comes from, in a few words
    is_synthetic: bool = False
    order_in_doubt: bool = False  # the classes are folders, which torchvision would sort otherwise
    folds: np.ndarray | None = None  # under cross-validation, the fold of each row

    @property
    def classes(self) -> tuple[str, ...]:
        return self.source.classes

    @property
    def parts(self) -> list[Rows]:
        return [self.train] if self.test is None else [self.train, self.test]


def numbered(count: int) -> tuple[str, ...]:
    """The names "0", "1", … for columns or classes that have none."""
    return tuple(str(index) for index in range(count))


def as_frame(array: np.ndarray) -> pd.DataFrame:
    """An array [n, ...] as n rows with numbered columns. Images are flattened."""
    width = int(np.prod(array.shape[1:]))
    flat = array.reshape(len(array), width)
    return pd.DataFrame(flat, columns=numbered(width), copy=False)
