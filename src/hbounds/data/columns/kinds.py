"""Deciding which text columns hold numbers, and reading them."""

import numpy as np
import pandas as pd

from hbounds.core.errors import InputError
from hbounds.data.categories import spellings
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks, listed
from hbounds.data.values import TEXT, as_numbers, as_text, is_numeric, matches, respelt, with_mark

# 12%, $3.50, 4 kg, <5 and (7.1): one-hot encoding these would quietly lose their order.
_QUANTITY = r"[-+<>≤≥~(']?\s*(?:[$€£¥]|[A-Z]{3} )?\s*[-+]?[0-9][0-9.,]*(?:\s*[%$€£¥)]|\s+\pL{1,3})?"
_FEW_VALUES = 12  # as in 1, 2, 3, more
_DATE = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[ T].*)?"


def numbers_in(table: Table, name: str, decimal: str, cure: str) -> np.ndarray:
    """A column that must hold finite numbers, with NaN where one is missing."""
    return numbers_in_columns(table, [name], decimal, cure)[:, 0]


def numbers_in_columns(table: Table, names: list[str], decimal: str, cure: str) -> np.ndarray:
    """As `numbers_in`, [n, columns]. Their cells are read as one column, which is much faster."""
    frame = table.frame[names]
    if all(map(pd.api.types.is_numeric_dtype, frame.dtypes)):
        numbers = frame.to_numpy(dtype=float, na_value=np.nan)
        wrong = np.isinf(numbers)
    else:
        cells = pd.concat([_cells(column, decimal) for _, column in frame.items()])
        numbers, words = (a.reshape(len(names), -1).T for a in as_numbers(as_text(cells), decimal))
        wrong = words | np.isinf(numbers)
    for place in np.flatnonzero(wrong.any(axis=0)):
        _refuse(table, names[place], wrong[:, place], cure)
    return numbers


def _cells(column: pd.Series, decimal: str) -> pd.Series:
    """A column as text that reads back as exactly its numbers."""
    if pd.api.types.is_numeric_dtype(column):
        column = pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    return with_mark(column, decimal).astype(TEXT)


def _refuse(table: Table, name: str, wrong: np.ndarray, cure: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.place(row)}: column {name!r} is mostly numbers, but "
            f"{str(table.frame[name].iloc[row])[:40]!r} is not a plain, finite one; {cure}"
        )


def typed(
    tables: list[Table],
    names: list[str],
    categorical: list[str],
    decimal: str,
    remarks: Remarks,
    kept: tuple[str, ...] = (),
) -> list[pd.DataFrame]:
    """Each table's columns `names`, as numbers or as text. The first table decides which."""
    cure = "mend or empty the cell, set `decimal`, or list the column in `categorical` or `drop`"
    changed: list[dict[str, object]] = [{} for _ in tables]
    for name in names:
        numbers = (
            None if name in categorical else _if_numeric(tables[0], name, decimal, cure, remarks)
        )
        for table, columns in zip(tables, changed, strict=True):
            if numbers is None:
                columns[name] = spellings(table.frame[name], decimal, kept).astype("category")
                continue
            values = numbers if table is tables[0] else numbers_in(table, name, decimal, cure)
            if not is_numeric(table.frame[name]):  # pixels stay bytes until they are encoded
                columns[name] = values
        if numbers is None and matches(as_text(tables[0].frame[name]), _DATE).mean() > 0.5:
            remarks.warnings.append(
                f"column {name!r} holds dates, which are read as categories; `drop` it, "
                "or turn them into numbers"
            )
    return [
        pd.DataFrame({n: columns.get(n, frame[n]) for n in names}) if columns else frame[names]
        for frame, columns in zip((table.frame for table in tables), changed, strict=True)
    ]


def _if_numeric(
    table: Table, name: str, decimal: str, cure: str, remarks: Remarks
) -> np.ndarray | None:
    column = table.frame[name]
    if is_numeric(column):
        return numbers_in(table, name, decimal, cure)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype == object and not all(map(pd.api.types.is_scalar, column.iloc[:100])):
        raise InputError(
            f"{table.origin}: column {name!r} holds lists or records; "
            "give each value a column of its own, or `drop` it"
        )
    text = as_text(with_mark(column, decimal))
    numbers, words = as_numbers(text, decimal)
    if words.any():
        quantities = words & matches(text, _QUANTITY) & ~matches(text, _DATE)
        if (~np.isnan(numbers) | quantities).sum() <= (words & ~quantities).sum():
            return None
        counts = text.value_counts()
        recurs = counts[text[words].unique()].min() > 1 and len(text) >= 2 * len(counts)
        repeated_header = table.named and name in counts
        few = len(counts) <= _FEW_VALUES and not repeated_header
        if few and recurs and not (np.nan_to_num(numbers) % 1).any():
            remarks.notes.append(f"{name!r} mixes a few numbers and words, so they are categories")
            return None
    _refuse(table, name, words | np.isinf(numbers), cure)
    if table.typed and (alike := respelt(text, numbers)):
        remarks.warnings.append(
            f"column {name!r} is read as numbers, which merges {listed(alike, 4)}; if they are "
            "codes, list it in `categorical`"
        )
    return numbers
