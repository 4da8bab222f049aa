"""New rows through the fitted encoder, refused where they cannot mean what training's did."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import NO_VALUE, canonical_forms
from hbounds.data.columns.kinds import read_numbers
from hbounds.data.encoder import Categorical, Encoder
from hbounds.data.encoding import unscaled_values
from hbounds.data.new_rows.columns import with_training_names
from hbounds.data.new_rows.statistics import InputStatistics
from hbounds.data.raw import as_frame
from hbounds.data.readers.table import Table, decimal_evidence, doubtful_marks
from hbounds.data.remarks import Remarks
from hbounds.data.source import Source
from hbounds.data.values import OTHER_MARK


def encode(encoder: Encoder, tables: Iterable[Table], remarks: Remarks) -> Iterator[np.ndarray]:
    """The features [n, d] of each batch of one input.

    Some refusals rest on all its rows, and so come after the last batch.
    """
    statistics = InputStatistics(encoder)
    for table in tables:
        for batch in table.batches():
            batch = _in_training_pixel_order(batch, encoder.source)
            batch = with_training_names(batch, encoder)
            frame = _typed_features(batch, encoder, remarks)
            statistics.add(frame, batch.origin)
            yield encoder.scale_(unscaled_values(encoder, frame))
    statistics.check(remarks)


def _in_training_pixel_order(table: Table, source: Source) -> Table:
    """The table with each image's channels first or last, as the training rows had them."""
    if table.image is None or source.image is None:
        return table
    if table.image[:3] != source.image[:3]:
        raise InputError(
            f"{table.origin}: the images are {list(table.image[:3])}; give [channels, height, "
            f"width] = {list(source.image[:3])}"
        )
    images = table.image.unflatten(table.frame.to_numpy())
    frame = as_frame(source.image.flatten(images))
    return replace(table, frame=frame.set_axis(table.frame.index))


def _typed_features(table: Table, encoder: Encoder, remarks: Remarks) -> pd.DataFrame:
    """The encoder's numeric columns as numbers, and then its categorical ones."""
    names = [feature.name for feature in encoder.numeric]
    decimal = table.decimal or _decimal_mark(table, names, encoder.source)
    cure = f"mend or empty the cell, or write every number with the decimal mark {decimal!r}"
    values = read_numbers(table, names, decimal, cure)
    numbers = pd.DataFrame(values, index=table.frame.index, columns=names)
    categories = [
        _restore_nulls(table.frame[feature.name], feature, remarks)
        for feature in encoder.categorical
    ]
    return pd.concat([numbers, *categories], axis="columns")


def _decimal_mark(table: Table, names: list[str], source: Source) -> str:
    """The training file's decimal mark, unless the numbers show the other."""
    usual = source.decimal
    saved_alike = table.separator in (None, source.separator)
    doubtful = {OTHER_MARK[usual]} if saved_alike else doubtful_marks(table, usual)
    evidence = decimal_evidence(table, names, doubtful)
    if saved_alike and evidence.ambiguous:  # a stray cell must not change what 1.250 always meant
        return usual
    cell = evidence.unsettled_cell(doubtful)
    if cell:
        raise InputError(
            f"{cell} may have a fraction or grouped thousands, and this file is not saved as the "
            "training file was; name its decimal mark with --decimal"
        )
    return evidence.likelier_mark(usual)


def _restore_nulls(column: pd.Series, feature: Categorical, remarks: Remarks) -> pd.Series:
    """pandas reads a category such as NA as a null. If training had just one such, restore it.

    An empty cell of a text file is not a null, and stays as it is.
    """
    if not column.hasnans:
        return column
    texts = [category for category in feature.categories if isinstance(category, str)]
    forms = canonical_forms(texts, ".")
    read_as_null = [text for text, form in zip(texts, forms, strict=True) if form == NO_VALUE]
    if len(read_as_null) == 1:
        return column.astype(object).fillna(read_as_null[0])
    if read_as_null:
        remarks.warnings.append(
            f"a null in column {feature.name!r} is taken as missing, but pandas also reads the "
            f"category {read_as_null[-1]!r} as null; read the file with `keep_default_na=False`"
        )
    return column
