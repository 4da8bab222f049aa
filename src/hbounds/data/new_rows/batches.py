"""New rows through the fitted encoder, refused where they cannot mean what training's did."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import NO_VALUE, canonical
from hbounds.data.columns.kinds import numbers_in_columns
from hbounds.data.encoder import Categorical, Encoder
from hbounds.data.encoding import unscaled
from hbounds.data.new_rows.census import Census
from hbounds.data.new_rows.columns import named_as_trained
from hbounds.data.raw import as_frame
from hbounds.data.readers.table import Table, doubtful_marks, marks_in
from hbounds.data.remarks import Remarks
from hbounds.data.source import Source
from hbounds.data.values import OTHER_MARK


def encode(encoder: Encoder, tables: Iterable[Table], remarks: Remarks) -> Iterator[np.ndarray]:
    """The features [n, d] of each batch of one input.

    Some refusals rest on all its rows, and come after the last batch.
    """
    census = Census(encoder)
    for table in (batch for whole in tables for batch in whole.batches()):
        table = named_as_trained(_as_trained_images(table, encoder.source), encoder)
        frame = _typed(table, encoder, remarks)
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


def _typed(table: Table, encoder: Encoder, remarks: Remarks) -> pd.DataFrame:
    """The encoder's numeric columns as numbers, and then its categorical ones."""
    names = [feature.name for feature in encoder.numeric]
    decimal = table.decimal or _decimal_mark(table, names, encoder.source)
    cure = f"mend or empty the cell, or write every number with the decimal mark {decimal!r}"
    numbers = pd.DataFrame(
        numbers_in_columns(table, names, decimal, cure), table.frame.index, names
    )
    categories = [
        _nulls_as_category(table.frame[one.name], one, remarks) for one in encoder.categorical
    ]
    return pd.concat([numbers, *categories], axis="columns")


def _decimal_mark(table: Table, names: list[str], source: Source) -> str:
    """The training file's, unless the numbers show the other."""
    usual, other = source.decimal, OTHER_MARK[source.decimal]
    saved_alike = table.separator in (None, source.separator)
    doubtful = {other} if saved_alike else doubtful_marks(table, usual)
    marks = marks_in(table, names, doubtful)
    if saved_alike and marks.either:  # a stray cell must not change what 1.250 has always meant
        return usual
    if cell := marks.doubt(doubtful):
        raise InputError(
            f"{cell} may have a fraction or grouped thousands, and this file is not saved as the "
            "training file was; name its decimal mark with --decimal"
        )
    return other if marks.only[other] > marks.only[usual] else usual


def _nulls_as_category(column: pd.Series, feature: Categorical, remarks: Remarks) -> pd.Series:
    """pandas reads a category such as NA as a null. If training had no other, that is what it was.

    An empty cell of a text file is no null.
    """
    if not column.hasnans:
        return column
    texts = [category for category in feature.categories if isinstance(category, str)]
    lost = [
        text for text, form in zip(texts, canonical(texts, "."), strict=True) if form == NO_VALUE
    ]
    if len(lost) > 1:
        remarks.warnings.append(
            f"a null in column {feature.name!r} is taken as missing, but pandas also makes one of "
            f"the category {lost[-1]!r}; read the file with `keep_default_na=False`"
        )
    return column.astype(object).fillna(lost[0]) if len(lost) == 1 else column
