"""Matching the columns of new rows to those of the training file, by name or by position."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.columns.labels import SUM_TOLERANCE, are_counts
from hbounds.data.encoder import Categorical, Encoder
from hbounds.data.encoding import UNSEEN, category_indices
from hbounds.data.readers.table import Table
from hbounds.data.remarks import counted
from hbounds.data.source import Source
from hbounds.data.values import as_numbers, as_text, is_numeric


def with_training_names(table: Table, encoder: Encoder) -> Table:
    """The table with a column for each feature, under the training file's name for it."""
    if not table.has_names:
        names = _names_by_position(table, encoder.source)
        return replace(table, frame=_first_columns_named(table, names))
    needed = [feature.name for feature in encoder.features]
    present = pd.Index(table.columns)
    absent = [repr(name) for name in needed if name not in present]
    if absent:
        raise InputError(
            f"{table.origin}: the rows lack the column {listed(absent)}, and have "
            f"{listed(repr(name) for name in present)}; name the columns as the training file did"
        )
    repeated = sorted(set(needed) & set(present[present.duplicated()]))
    if repeated:
        raise InputError(f"{table.origin} has the column {listed(repeated)} twice; keep one")
    return table


def _first_columns_named(table: Table, names: tuple[str, ...]) -> pd.DataFrame:
    return table.frame.iloc[:, : len(names)].set_axis(names, axis="columns")


def _names_by_position(table: Table, source: Source) -> tuple[str, ...]:
    """The names of unnamed columns. They are refused unless just one reading of them fits."""
    width = len(table.columns)
    features = source.feature_columns
    cure = f"give {counted(len(features), 'value')}, for the columns {listed(features)}"
    if source.has_names:
        cure += ", or name them"

    # An empty last column may be a missing feature or label, or come from a trailing separator.
    filled_width = width
    while filled_width > 0 and _is_blank(table.frame.iloc[:, filled_width - 1]):
        filled_width -= 1
    layouts = [names for names in _layouts(source) if filled_width <= len(names) <= width]
    if not layouts:
        raise InputError(f"{table.origin}: a row has {counted(width, 'value')}; {cure}")

    fitting = [names for names in layouts if _labels_fit(table, names, source)]
    if not fitting:
        position = layouts[0].index(source.label_columns[0])
        examples = listed(table.frame.iloc[:3, position])
        raise InputError(
            f"{table.origin}: a row has {width} values, so column {position} would be the label, "
            f"but it holds {examples}; the columns may be shifted, so {cure}"
        )
    feature_positions = {tuple(pd.Index(names).get_indexer(features)) for names in fitting}
    if len(feature_positions) > 1:
        readings = " or ".join(f"({listed(names)})" for names in fitting)
        raise InputError(f"{table.origin}: a row's {width} values may be {readings}; {cure}")
    return fitting[0]


def _layouts(source: Source) -> list[tuple[str, ...]]:
    """The training file's columns, with or without its labels and its dropped columns."""
    labels = set(source.label_columns)
    dropped = set(source.dropped)
    layouts = set()
    for left_out in (set(), labels, dropped, labels | dropped):
        layouts.add(tuple(name for name in source.columns if name not in left_out))
    return sorted(layouts)


def _is_blank(column: pd.Series) -> bool:
    """Whether every cell is empty text. Nulls, as Python gives them, are missing values instead."""
    return not is_numeric(column) and bool(column.astype(str).str.strip().eq("").all())


def _labels_fit(table: Table, names: tuple[str, ...], source: Source) -> bool:
    """Whether under these names any label columns are empty, or mostly hold labels."""
    frame = _first_columns_named(table, names)
    texts = [as_text(frame[name]) for name in source.label_columns if name in names]
    if all(text.isna().all() for text in texts):
        return True
    if len(texts) > 1:
        weights = np.column_stack([as_numbers(text, source.decimal)[0] for text in texts])
        sums_to_one = np.abs(weights.sum(axis=1) - 1) <= SUM_TOLERANCE
        return bool((weights >= 0).all() and (are_counts(weights) or sums_to_one.all()))

    # Some test files end each label with a full stop.
    known = [label.removesuffix(".") for label in source.classes + source.other_labels]
    labels = Categorical("label", tuple(dict.fromkeys(known)))
    cells = texts[0].dropna().str.removesuffix(".")
    is_label = category_indices(labels, cells, source.decimal) != UNSEEN
    return bool(is_label.mean() > 0.5)
