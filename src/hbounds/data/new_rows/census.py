"""What is refused or noted of an input as a whole: its categories, and its pixels' scale."""

import math
from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import spellings
from hbounds.data.encoder import Encoder
from hbounds.data.encoding import UNSEEN, places_in
from hbounds.data.remarks import Remarks, counted, listed

_EXAMPLES = 4  # of a column's unseen values, in a message
# Dark images and noisy ones must pass. The usual scales, 1, 16 and 255, differ by 16 or more.
_MARGIN = 4  # by which pixels may outgrow the training range, or a share of it go below 0
_OTHER_SCALE = 16


class Census:
    """What is known of all the rows so far."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.origin = ""
        self.empty_rows = 0
        self.known: Counter[str] = Counter()
        self.unseen: Counter[str] = Counter()
        self.examples: dict[str, list[str]] = defaultdict(list)
        self.darkest = math.inf
        self.brightest = -math.inf
        self.fractional = False

    def add(self, frame: pd.DataFrame, origin: str) -> None:
        self.origin = origin
        decimal = self.encoder.source.decimal
        numbers = frame.iloc[:, : len(self.encoder.numeric)].to_numpy(dtype=float)
        filled = ~np.isnan(numbers).all(axis=1)
        for feature in self.encoder.categorical:
            column = frame[feature.name]
            present = spellings(column, decimal, map(str, feature.categories)).notna().to_numpy()
            is_known = places_in(feature, column, decimal) != UNSEEN
            self.known[feature.name] += int(np.sum(present & is_known))
            self.unseen[feature.name] += int(np.sum(present & ~is_known))
            examples = self.examples[feature.name]
            examples += map(str, column[present & ~is_known].unique()[: _EXAMPLES - len(examples)])
            filled |= present
        self.empty_rows += int(np.sum(~filled))
        if self.encoder.source.pixel_range and filled.any():
            self.darkest = min(self.darkest, np.nanmin(numbers))
            self.brightest = max(self.brightest, np.nanmax(numbers))
            self.fractional |= bool((numbers % 1 > 0).any())

    def conclude(self, remarks: Remarks) -> None:
        if trained := self.encoder.source.pixel_range:
            self._check_pixels(*trained)
        for feature in self.encoder.categorical:
            if not (count := self.unseen[feature.name]):
                continue
            examples = listed(map(repr, dict.fromkeys(self.examples[feature.name])))
            if count > 1 and not self.known[feature.name]:
                raise InputError(
                    f"{self.origin}: column {feature.name!r} holds {examples}, and none of the "
                    f"training categories {listed(map(repr, feature.categories))}; spell them "
                    "alike, or if all are new, empty the column"
                )
            remarks.notes.append(
                f"column {feature.name!r} has an unseen category in {counted(count, 'row')}, such "
                f"as {examples}; it sets none of the indicators"
            )
        if self.empty_rows:
            remarks.notes.append(f"every feature is missing in {counted(self.empty_rows, 'row')}")

    def _check_pixels(self, least: float, most: float) -> None:
        span = most - least
        too_bright = self.brightest > least + _MARGIN * span
        centred = least >= 0 and self.darkest < -span / _MARGIN
        # Standardized pixels reach about 3, but unlike a dark image's bytes they have fractions.
        dark = max(1, most / _OTHER_SCALE) if self.fractional else 1
        too_dark = span > _MARGIN and 0 < self.brightest <= dark
        if too_bright or centred or too_dark:
            raise InputError(
                f"{self.origin}: the pixels run from {self.darkest:.4g} to {self.brightest:.4g}, "
                f"but the training images' from {least:.4g} to {most:.4g}; give them on that scale"
            )
