"""A prepared dataset: what training and evaluation see, whatever it was read from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hbounds.data import strata
from hbounds.data.encoder import Encoder
from hbounds.hypotheses.images import ImageShape

OPTIONAL = ("groups", "unpooled", "answers", "right")  # the arrays that `Points` may lack


@dataclass(frozen=True)
class Points:
    """Scaled features x [n, d], and the label distribution p [n, c] at each. Both float64.

    Images are `stored` as bytes, which the `divisor` scales when x is asked for.
    Rows with the same number in `groups` [n] are not independent draws. `answers` [n, experts] are
    class indices, and `right` is their chance of being right where identical points were pooled.
    """

    stored: np.ndarray
    p: np.ndarray
    divisor: float = 1.0
    groups: np.ndarray | None = None
    unpooled: np.ndarray | None = None
    answers: np.ndarray | None = None
    right: np.ndarray | None = None

    @property
    def outcomes(self) -> np.ndarray:
        """What a target takes: p, and then the chance that each expert is right."""
        return self.own_outcomes if self.unpooled is None else self._with(self.p, self.right)

    @property
    def own_outcomes(self) -> np.ndarray:
        """Each row's own, from before identical points were given their mean."""
        return self._with(self.p if self.unpooled is None else self.unpooled, None)

    def _with(self, p: np.ndarray, right: np.ndarray | None) -> np.ndarray:
        if self.answers is None:
            return p
        return np.hstack([p, np.take_along_axis(p, self.answers, 1) if right is None else right])

    @property
    def x(self) -> np.ndarray:
        return self.stored / self.divisor if self.stored.dtype == np.uint8 else self.stored

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: Any) -> "Points":
        optional = (None if (a := getattr(self, name)) is None else a[rows] for name in OPTIONAL)
        return Points(self.stored[rows], self.p[rows], self.divisor, *optional)

    def sample(self, size: int | None) -> np.ndarray:
        """The rows of a fixed random subsample, in order; all of them if there are no more."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:size])


@dataclass(frozen=True)
class Description:
    """What a user is told of a dataset. Plain values, stored as JSON."""

    train_rows: int
    test_rows: int
    features: int
    classes: tuple[str, ...]
    counts: tuple[float, ...]  # over both parts; the expected count, with soft labels
    label_source: str  # where p(y|x) comes from, in a few words
    synthetic: str  # "real", "semi-synthetic" or "synthetic"
    notes: tuple[str, ...] = ()  # what was dropped, imputed, encoded or scaled
    warnings: tuple[str, ...] = ()
    units: tuple[tuple[str, float], ...] = ()  # how far γ = 1 moves each column, in its own units
    shape: tuple[Any, ...] = ()  # the fields of an `ImageShape`, where the rows are images
    # Where some folds lack a class: all rows over those of the folds that hold each class.
    repeats: tuple[float, ...] = ()
    order_in_doubt: bool = False  # the classes are folders that sort otherwise as text

    @property
    def image(self) -> ImageShape | None:
        return ImageShape(*self.shape) if self.shape else None


@dataclass(frozen=True)
class Dataset:
    """The parts for training, validation and evaluation (`test`), and the adversary's radii.

    An adversary adds `radii * z` to x, with ‖z‖ ≤ γ; `radii` is [d], and 0 for a fixed column.
    `clip`, if any, is [2, d]: the least and greatest value of each scaled feature.
    The `encoder` turns raw rows into x. A fold that is newly prepared also
    has the `whole` file's rows before scaling, and the places of its training rows among them.
    """

    train: Points
    test: Points
    radii: np.ndarray
    clip: np.ndarray | None
    description: Description
    encoder: Encoder
    validation: Points | None = None
    whole: tuple[Points, np.ndarray] | None = None

    def parted(self, rows: Points, validation: float = 0.0) -> "Dataset":
        """With these training `rows`, of which that share of each class is held out."""
        if validation and (held := strata.validation_part(rows.p, rows.groups, validation)).any():
            return replace(self, train=rows[~held], validation=rows[held])
        return replace(self, train=rows)
