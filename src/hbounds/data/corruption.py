"""What is done to the training rows alone: a long tail of classes, and noise in the labels."""

from dataclasses import dataclass

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.class_shares import Counts, shares_of
from hbounds.data.dataset import Points
from hbounds.data.generators import noisy

_ROUNDING = 1e-9  # so that a count of 49.999… is 50


@dataclass(frozen=True)
class Corruption:
    """A dataset's `imbalance` and `train_label_noise`. It is false if it changes nothing."""

    imbalance: float | None = None
    label_noise: float = 0.0

    def __bool__(self) -> bool:
        return self.imbalance is not None or self.label_noise > 0

    def kept(self, counts: Counts) -> np.ndarray:
        """How many of each class's rows are left to train on, [c].

        Class k keeps ⌊n·imbalance^(−k/(c − 1))⌋, with n as large as the rows allow. That is the
        profile of the long-tailed CIFAR sets (Cui and others, CVPR 2019).
        """
        if self.imbalance is None:
            return np.asarray(counts)
        profile = self.imbalance ** -np.linspace(0, 1, len(counts))
        largest = np.floor((counts / profile).min() + _ROUNDING)
        kept = np.floor(largest * profile + _ROUNDING)
        if not kept.all():
            raise InputError(
                f"imbalance: {self.imbalance:g} leaves the last class no training row, since the "
                f"first can keep only {largest:,.0f}; lower it, or give every class more rows"
            )
        return kept

    def priors(self, counts: Counts) -> tuple[float, ...]:
        """The class shares of the labels that training sees, in the mean over the noise."""
        shares = shares_of(self.kept(counts))
        return tuple(noisy(shares, self.label_noise).tolist())


NO_CORRUPTION = Corruption()


def thinned(rows: Points, counts: np.ndarray) -> Points:
    """The first so many rows of each class, in their order. The labels must be one-hot."""
    place_in_class = (rows.p.cumsum(axis=0) * rows.p).sum(axis=1)  # from 1
    return rows[place_in_class <= rows.p @ counts]
