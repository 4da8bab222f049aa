"""Labelled rows as a source gives them, before they are split, encoded and scaled."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbounds.data.source import Source


@dataclass(frozen=True)
class Rows:
    """Feature columns, each numeric or text, and the label distribution p [n, c] of each row.

    Rows with the same number in `groups` [n] are not independent draws. `answers` [n, experts] are
    class indices.
    """

    features: pd.DataFrame
    p: np.ndarray
    groups: np.ndarray | None = None
    answers: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: np.ndarray | slice) -> "Rows":
        optional = (None if a is None else a[rows] for a in (self.groups, self.answers))
        return Rows(self.features.iloc[rows], self.p[rows], *optional)


@dataclass(frozen=True)
class Raw:
    train: Rows
    test: Rows | None  # None where the source has no split of its own
    source: Source
    label_source: str
    synthetic: str = "real"
    order_in_doubt: bool = False  # the classes are folders that sort otherwise as text
    folds: np.ndarray | None = None  # under cross-validation, the fold of each row

    @property
    def classes(self) -> tuple[str, ...]:
        return self.source.classes

    @property
    def parts(self) -> list[Rows]:
        return [self.train] if self.test is None else [self.train, self.test]


def numbered(count: int) -> tuple[str, ...]:
    """Names for columns or classes that have none: their indices."""
    return tuple(map(str, range(count)))


def as_frame(array: np.ndarray) -> pd.DataFrame:
    """An array [n, ...] as n rows, with images flattened."""
    flat = array.reshape(len(array), int(np.prod(array.shape[1:])))
    return pd.DataFrame(flat, columns=numbered(flat.shape[1]), copy=False)
