"""Which of the training file's columns each column of new rows is."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.columns.labels import SUM_TOLERANCE, are_counts
from hbounds.data.encoder import Categorical, Encoder
from hbounds.data.encoding import UNSEEN, places_in
from hbounds.data.readers.table import Table
from hbounds.data.remarks import counted, listed
from hbounds.data.source import Source
from hbounds.data.values import as_numbers, as_text, is_numeric


def named_as_trained(table: Table, encoder: Encoder) -> Table:
    """With the training file's names: its own if it has any, and otherwise by place."""
    if not table.named:
        names = _by_place(table, encoder.source)
        return replace(table, frame=_renamed(table, names))
    needed = [feature.name for feature in encoder.features]
    present = pd.Index(table.columns)
    if absent := [name for name in needed if name not in present]:
        raise InputError(
            f"{table.origin}: the rows lack the column {listed(map(repr, absent))}; "
            f"they have {listed(map(repr, present))}"
        )
    if repeated := sorted(set(needed) & set(present[present.duplicated()])):
        raise InputError(f"{table.origin} has the column {listed(repeated)} twice; keep one")
    return table


def _renamed(table: Table, names: tuple[str, ...]) -> pd.DataFrame:
    """Its first columns, under these names."""
    return table.frame.iloc[:, : len(names)].set_axis(names, axis="columns")


def _by_place(table: Table, source: Source) -> tuple[str, ...]:
    """The rows may have the label columns or not, and the dropped columns or not.

    An empty last column may be a feature or a label that is missing, or only a last separator.
    """
    count, wanted = len(table.columns), source.feature_columns
    filled = count
    while filled and _is_blank(table.frame.iloc[:, filled - 1]):
        filled -= 1
    left_out = [(), source.label_columns, source.dropped, source.label_columns + source.dropped]
    layouts = {tuple(n for n in source.columns if n not in aside) for aside in map(set, left_out)}
    wide_enough = sorted(names for names in layouts if filled <= len(names) <= count)
    cure = f"give {counted(len(wanted), 'value')}, for the columns {listed(wanted)}"
    cure += ", or name them" if source.is_named else ""
    if not wide_enough:
        raise InputError(f"{table.origin}: a row has {counted(count, 'value')}; {cure}")
    fitting = [names for names in wide_enough if _has_its_labels(table, names, source)]
    if not fitting:
        place = wide_enough[0].index(source.label_columns[0])
        raise InputError(
            f"{table.origin}: a row has {count} values, so column {place} would be the label, but "
            f"it holds {listed(table.frame.iloc[:3, place])}; the columns may be shifted, so {cure}"
        )
    if len({tuple(pd.Index(names).get_indexer(wanted)) for names in fitting}) > 1:
        either = " or ".join(f"({listed(names)})" for names in fitting)
        raise InputError(f"{table.origin}: a row's {count} values may be {either}; {cure}")
    return fitting[0]


def _is_blank(column: pd.Series) -> bool:
    """Whether every cell is empty text. Nulls, as Python gives them, are missing values instead."""
    return not is_numeric(column) and bool(column.astype(str).str.strip().eq("").all())


def _has_its_labels(table: Table, names: tuple[str, ...], source: Source) -> bool:
    """Whether any label columns of this layout are empty, or mostly hold labels."""
    frame = _renamed(table, names)
    texts = [as_text(frame[name]) for name in source.label_columns if name in names]
    if all(text.isna().all() for text in texts):
        return True
    if len(texts) > 1:
        weights = np.column_stack([as_numbers(text, source.decimal)[0] for text in texts])
        sums_to_one = np.abs(weights.sum(axis=1) - 1) <= SUM_TOLERANCE
        return bool((weights >= 0).all() and (are_counts(weights) or sums_to_one.all()))
    known = (label.removesuffix(".") for label in source.classes + source.other_labels)
    labels = Categorical("label", tuple(dict.fromkeys(known)))
    found = texts[0].dropna().str.removesuffix(".")  # some test files end each label so
    is_label = places_in(labels, found, source.decimal) != UNSEEN
    return bool(is_label.sum() > (~is_label).sum())
