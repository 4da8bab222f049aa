"""Checks on an input as a whole: whether its categories are known, and its pixels' scale."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.categories import spellings
from hbounds.data.encoder import Categorical, Encoder
from hbounds.data.encoding import UNSEEN, category_indices
from hbounds.data.remarks import Remarks, counted

_EXAMPLES = 4  # of a column's unseen values, in a message


@dataclass(frozen=True)
class PixelThresholds:
    """When pixels are on another scale than training's. Dark images and noisy ones must pass."""

    scale_ratio: float = 16.0  # the least by which the usual scales, 1, 16 and 255, differ
    margin: float = 4.0  # halfway to that ratio, on a logarithmic scale


THRESHOLDS = PixelThresholds()


class InputStatistics:
    """Counts over the batches of one input. Call `add` for each, and `check` after the last."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.origin = ""
        self.empty_rows = 0
        # For each categorical column:
        self.known_counts: Counter[str] = Counter()
        self.unseen_counts: Counter[str] = Counter()
        self.unseen_examples: dict[str, list[str]] = defaultdict(list)
        # For images:
        self.darkest = math.inf
        self.brightest = -math.inf
        self.has_fractions = False

    def add(self, frame: pd.DataFrame, origin: str) -> None:
        """Count a batch, which has the encoder's numeric columns and then its categorical ones."""
        self.origin = origin
        numbers = frame.iloc[:, : len(self.encoder.numeric)].to_numpy(dtype=float)
        has_a_value = ~np.isnan(numbers).all(axis=1)
        for feature in self.encoder.categorical:
            has_a_value |= self._add_categories(feature, frame[feature.name])
        self.empty_rows += int(np.sum(~has_a_value))
        if self.encoder.source.pixel_range and has_a_value.any():
            self.darkest = min(self.darkest, np.nanmin(numbers))
            self.brightest = max(self.brightest, np.nanmax(numbers))
            self.has_fractions |= bool((numbers % 1 > 0).any())

    def check(self, remarks: Remarks) -> None:
        """Refuse an input whose predictions would be guesses, and note what else is odd."""
        if self.encoder.source.pixel_range:
            self._check_pixels(*self.encoder.source.pixel_range)
        for feature in self.encoder.categorical:
            self._check_categories(feature, remarks)
        if self.empty_rows:
            remarks.notes.append(f"every feature is missing in {counted(self.empty_rows, 'row')}")

    def _add_categories(self, feature: Categorical, column: pd.Series) -> np.ndarray:
        """Count the column's known and unseen values, and return a mask of its filled cells."""
        decimal = self.encoder.source.decimal
        kept = [str(category) for category in feature.categories]
        is_filled = spellings(column, decimal, kept).notna().to_numpy()
        is_known = category_indices(feature, column, decimal) != UNSEEN
        is_unseen = is_filled & ~is_known
        self.known_counts[feature.name] += int(np.sum(is_filled & is_known))
        self.unseen_counts[feature.name] += int(np.sum(is_unseen))

        examples = self.unseen_examples[feature.name]
        room = _EXAMPLES - len(examples)
        examples.extend(str(value) for value in column[is_unseen].unique()[:room])
        return is_filled

    def _check_categories(self, feature: Categorical, remarks: Remarks) -> None:
        unseen_count = self.unseen_counts[feature.name]
        if not unseen_count:
            return
        examples = listed(repr(text) for text in dict.fromkeys(self.unseen_examples[feature.name]))
        if unseen_count > 1 and not self.known_counts[feature.name]:
            categories = listed(repr(category) for category in feature.categories)
            raise InputError(
                f"{self.origin}: column {feature.name!r} holds {examples}, and none of the "
                f"training categories {categories}; spell them alike, or if all are new, empty "
                "the column"
            )
        remarks.notes.append(
            f"column {feature.name!r} has an unseen category in {counted(unseen_count, 'row')}, "
            f"such as {examples}; it is encoded as all zeros"
        )

    def _check_pixels(self, least: float, most: float) -> None:
        """Compare with the training images, which ran from `least` to `most`."""
        span = most - least
        too_bright = self.brightest > least + THRESHOLDS.margin * span
        centred_on_zero = least >= 0 and self.darkest < -span / THRESHOLDS.margin
        # Standardized pixels reach about 3, but unlike a dark image's bytes they have fractions.
        dark_limit = max(1, most / THRESHOLDS.scale_ratio) if self.has_fractions else 1
        too_dark = span > THRESHOLDS.margin and 0 < self.brightest <= dark_limit
        if too_bright or centred_on_zero or too_dark:
            raise InputError(
                f"{self.origin}: the pixels run from {self.darkest:.4g} to {self.brightest:.4g}, "
                f"but the training images' from {least:.4g} to {most:.4g}; give them on that scale"
            )
