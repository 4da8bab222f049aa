"""A prepared dataset: what training and evaluation see, whatever it was read from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hbounds.data import strata
from hbounds.data.class_shares import class_weights, effective_share, shares_of
from hbounds.data.encoder import Encoder
from hbounds.hypotheses.images import ImageShape

# The arrays that `Points` may lack, in the order of its fields. Records store them by these names.
OPTIONAL_ARRAYS = ("groups", "unpooled", "answers", "right")


@dataclass(frozen=True)
class Points:
    """Scaled features x [n, d] and the label distribution p(y|x) [n, c] of n rows, in float64.

    Attributes:
        stored: x itself, or for images their bytes, which take an eighth of the memory.
        p: each row's label distribution.
        divisor: what turns stored bytes into x.
        groups: [n]. Rows with the same number are not independent draws.
        unpooled: [n, c], p as it was before identical points were given their mean (pooling).
            None if pooling changed nothing.
        answers: [n, experts], the class that each expert names.
        right: [n, experts], the chance that each expert is right, after pooling. None if pooling
            changed nothing.
    """

    stored: np.ndarray
    p: np.ndarray
    divisor: float = 1.0
    groups: np.ndarray | None = None
    unpooled: np.ndarray | None = None
    answers: np.ndarray | None = None
    right: np.ndarray | None = None

    @property
    def x(self) -> np.ndarray:
        if self.stored.dtype == np.uint8:
            return self.stored / self.divisor
        return self.stored

    @property
    def outcomes(self) -> np.ndarray:
        """What a target takes, [n, c + experts]: p, then the chance that each expert is right."""
        if self.right is not None:
            return np.hstack([self.p, self.right])
        return self._with_experts(self.p)

    @property
    def own_outcomes(self) -> np.ndarray:
        """The `outcomes` as they were before pooling: each row's own label and answers."""
        return self._with_experts(self.p if self.unpooled is None else self.unpooled)

    def weighted_outcomes(self, class_weights: np.ndarray) -> np.ndarray:
        """The `outcomes`, with each label counted so many times. Rows no longer sum to 1."""
        classes = self.p.shape[1]
        row_weights = self.p @ class_weights
        of_experts = self.outcomes[:, classes:] * row_weights[:, None]
        return np.hstack([self.p * class_weights, of_experts])

    def _with_experts(self, p: np.ndarray) -> np.ndarray:
        if self.answers is None:
            return p
        expert_is_right = np.take_along_axis(p, self.answers, axis=1)
        return np.hstack([p, expert_is_right])

    def __len__(self) -> int:
        return len(self.p)

    def __getitem__(self, rows: Any) -> "Points":
        selected = {}
        for name in ("stored", "p", *OPTIONAL_ARRAYS):
            array = getattr(self, name)
            if array is not None:
                selected[name] = array[rows]
        return replace(self, **selected)

    def sample(self, size: int | None) -> np.ndarray:
        """The sorted indices of `size` random rows, or of all. Every call gives the same ones."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return np.sort(shuffled[:size])


@dataclass(frozen=True)
class Description:
    """What a user is told about a dataset. It holds plain values, and is stored as JSON."""

    train_rows: int
    test_rows: int
    features: int
    classes: tuple[str, ...]
    counts: tuple[float, ...]  # rows of each class in both parts; with soft labels, expected rows
    label_source: str  # where p(y|x) comes from, in a few words
    synthetic: str  # "real", "semi-synthetic" or "synthetic"
    notes: tuple[str, ...] = ()  # what was dropped, imputed, encoded or scaled
    warnings: tuple[str, ...] = ()
    units: tuple[tuple[str, float], ...] = ()  # how far γ = 1 moves each column, in its own units
    shape: tuple[Any, ...] = ()  # the fields of an `ImageShape`, where the rows are images
    repeats: tuple[float, ...] = ()  # class weights, if some folds lack a class: `class_repeats`
    order_in_doubt: bool = False  # the classes are folders, which torchvision would sort otherwise
    # The `counts` of each part. Formats 1 to 3 did not keep them.
    train_counts: tuple[float, ...] = ()
    test_counts: tuple[float, ...] = ()
    shares_differ: bool = False  # between the parts, by more than chance

    @property
    def image(self) -> ImageShape | None:
        return ImageShape(*self.shape) if self.shape else None

    @property
    def expected_train_counts(self) -> np.ndarray:
        """The `train_counts`, or where they were not kept, the training part's share of all."""
        return np.array(self.train_counts or self.train_rows * shares_of(self.counts))

    @property
    def reference_weights(self) -> np.ndarray:
        """For each class, what gives the training part the evaluation part's shares, [c]."""
        if not self.shares_differ:
            return np.ones(len(self.classes))
        return class_weights(self.train_counts, wanted=self.test_counts)

    @property
    def effective_train_share(self) -> float:
        """The share of the training rows that they are worth under those weights."""
        if not self.shares_differ:
            return 1.0
        return effective_share(self.train_counts, self.reference_weights)


@dataclass(frozen=True)
class Dataset:
    """The parts for training, validation and evaluation (`test`), and the threat model.

    Attributes:
        radii: [d]. The adversary adds `radii * z` to x, with ‖z‖ ≤ γ. A fixed feature has 0.
        clip: [2, d], the least and the greatest value that the adversary may give each feature.
        encoder: turns raw rows into x.
        whole: only for a fold that has just been prepared. All rows of the file before scaling,
            and the indices of this fold's training rows among them, so that the folds can share
            one stored copy.
    """

    train: Points
    test: Points
    radii: np.ndarray
    clip: np.ndarray | None
    description: Description
    encoder: Encoder
    validation: Points | None = None
    whole: tuple[Points, np.ndarray] | None = None

    def with_training_rows(self, rows: Points, validation: float = 0.0) -> "Dataset":
        """A copy that trains on `rows`, less the share `validation` of each class.

        That share becomes the validation part. There is none if the rows are too few to spare one.
        """
        if validation:
            held_out = strata.validation_part(rows.p, rows.groups, validation)
            if held_out.any():
                return replace(self, train=rows[~held_out], validation=rows[held_out])
        return replace(self, train=rows)
