"""New rows through the fitted encoder, refused where they cannot mean what training's did."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.data.categories import spellings
from hbounds.data.columns.kinds import numbers_in_columns
from hbounds.data.encoder import Encoder
from hbounds.data.encoding import UNSEEN, places_in, unscaled
from hbounds.data.new_rows.columns import column_names
from hbounds.data.raw import as_frame
from hbounds.data.readers.table import Table, shown_mark
from hbounds.data.remarks import Remarks, counted, listed
from hbounds.data.source import Source
from hbounds.data.values import OTHER_MARK, matches, number_pattern
from hbounds.errors import InputError

_EXAMPLES = 4  # of a column's unseen values, in a message


def encode(encoder: Encoder, tables: Iterable[Table], remarks: Remarks) -> Iterator[np.ndarray]:
    """The features [n, d] of each batch of one input.

    Some refusals rest on all its rows, and come after the last batch.
    """
    census = _Census(encoder)
    names: tuple[str, ...] = ()
    decimal = ""
    for table in (batch for whole in tables for batch in whole.batches()):
        table = _as_trained_images(table, encoder.source)
        names = names or column_names(table, encoder)
        table = replace(table, frame=table.frame.set_axis(names, axis="columns"))
        decimal = decimal or _decimal_mark(table, encoder)
        frame = _typed(table, encoder, decimal)
        census.add(frame, table.origin)
        yield encoder.scale_(unscaled(encoder, frame))
    census.conclude(remarks)


def _as_trained_images(table: Table, source: Source) -> Table:
    """With each image's pixels in the order that the training rows had."""
    if not (table.image and source.image):
        return table
    if table.image[:3] != source.image[:3]:
        raise InputError(
            f"{table.origin}: the images are {list(table.image[:3])}; give [channels, height, "
            f"width] = {list(source.image[:3])}"
        )
    pixels = source.image.flatten(table.image.unflatten(table.frame.to_numpy()))
    return replace(table, frame=as_frame(pixels).set_axis(table.frame.index))


def _decimal_mark(table: Table, encoder: Encoder) -> str:
    """The training file's, unless the numbers show the other."""
    if table.decimal:
        return table.decimal
    source = encoder.source
    mark, doubt = shown_mark(table, [feature.name for feature in encoder.numeric], source.decimal)
    if doubt and table.separator not in (None, source.separator):
        raise InputError(
            f"{doubt} may have a fraction or grouped thousands, and this file is not saved as the "
            "training file was; name its decimal mark with --decimal"
        )
    return mark


def _typed(table: Table, encoder: Encoder, decimal: str) -> pd.DataFrame:
    """The encoder's columns, as numbers or as categories in the training file's decimal mark."""
    names = [feature.name for feature in encoder.numeric]
    numbers = numbers_in_columns(table, names, decimal, "mend or empty the cell")
    categories = {feature.name: table.frame[feature.name] for feature in encoder.categorical}
    if decimal != encoder.source.decimal:
        categories = {name: _in_other_mark(text, decimal) for name, text in categories.items()}
    frames = [pd.DataFrame(numbers, table.frame.index, names), *categories.values()]
    return pd.concat(frames, axis="columns")


def _in_other_mark(column: pd.Series, decimal: str) -> pd.Series:
    if not isinstance(column.dtype, pd.StringDtype):
        return column
    is_number = matches(column.str.strip(), number_pattern(decimal))
    return column.mask(is_number, column.str.translate(str.maketrans(OTHER_MARK)))


class _Census:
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
        """The margins pass dark images and noisy ones. Another scale is off by far more."""
        span = most - least
        too_bright = self.brightest > least + 4 * span
        centred = least >= 0 and self.darkest < -span / 4
        ceiling = max(1, most / 16) if self.fractional else 1
        too_dark = span >= 8 and 0 < self.brightest <= ceiling
        if too_bright or centred or too_dark:
            raise InputError(
                f"{self.origin}: the pixels run from {self.darkest:.4g} to {self.brightest:.4g}, "
                f"but the training images' from {least:.4g} to {most:.4g}; give them on that scale"
            )
