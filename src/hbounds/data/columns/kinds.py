"""Deciding which text columns hold numbers, and reading them."""

import numpy as np
import pandas as pd

from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.data.values import (
    OTHER_MARK,
    as_numbers,
    as_text,
    is_numeric,
    matches,
    number_pattern,
)
from hbounds.errors import InputError

# 12%, $3.50, 4 kg, <5 and (7.1): one-hot encoding these would quietly lose their order.
_QUANTITY = r"[-+<>≤≥~(']?\s*(?:[$€£¥]|[A-Z]{3} )?\s*[-+]?[0-9][0-9.,]*(?:\s*[%$€£¥)]|\s+\pL{1,3})?"
_DATE = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[ T].*)?"


def decimal_mark(table: Table, names: list[str]) -> str:
    """The mark that these columns' numbers show. One that only 1,234 shows is not guessed."""
    texts = [as_text(column) for name in names if not is_numeric(column := table.frame[name])]
    if not any(text.str.contains(",", regex=False).any() for text in texts):
        return "."
    only = {".": 0, ",": 0}
    doubt = None
    for text in texts:
        fits = {mark: matches(text, number_pattern(mark)) for mark in only}
        for mark in only:
            only[mark] += int((fits[mark] & ~fits[OTHER_MARK[mark]]).sum())
        either = fits["."] & fits[","] & matches(text, ".*,.*")
        if doubt is None and either.any():
            doubt = f"{table.place(row := int(either.argmax()))}: {text.iloc[row]!r}"
    if doubt and not any(only.values()):
        raise InputError(
            f'{doubt} may have a decimal comma or grouped thousands; add `decimal: ","` '
            'for the first, or `decimal: "."` for the second'
        )
    return "," if only[","] > only["."] else "."


def numbers_in(table: Table, name: str, decimal: str, cure: str) -> np.ndarray:
    """A column that must hold finite numbers, with NaN where one is missing."""
    column = table.frame[name]
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.to_numpy(dtype=float, na_value=np.nan)
        words = np.zeros(len(column), dtype=bool)
    else:
        numbers, words = as_numbers(as_text(column), decimal)
    _refuse(table, name, words | np.isinf(numbers), cure)
    return numbers


def _refuse(table: Table, name: str, wrong: np.ndarray, cure: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.place(row)}: column {name!r} is mostly numbers, but "
            f"{str(table.frame[name].iloc[row])[:40]!r} is not a plain, finite one; {cure}"
        )


def typed(
    tables: list[Table], names: list[str], categorical: list[str], decimal: str, remarks: Remarks
) -> list[pd.DataFrame]:
    """Each table's columns `names`, as numbers or as text. The first table decides which."""
    cure = "mend or empty the cell, set `decimal`, or list the column in `categorical` or `drop`"
    changed: list[dict[str, object]] = [{} for _ in tables]
    for name in names:
        numbers = None if name in categorical else _if_numeric(tables[0], name, decimal, cure)
        for table, columns in zip(tables, changed, strict=True):
            if numbers is None:
                columns[name] = as_text(table.frame[name])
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
        pd.DataFrame({name: columns.get(name, table.frame[name]) for name in names})
        if columns
        else table.frame[names]
        for table, columns in zip(tables, changed, strict=True)
    ]


def _if_numeric(table: Table, name: str, decimal: str, cure: str) -> np.ndarray | None:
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
    text = as_text(column)
    numbers, words = as_numbers(text, decimal)
    if words.any():
        quantities = words & matches(text, _QUANTITY) & ~matches(text, _DATE)
        if (~np.isnan(numbers) | quantities).sum() <= (words & ~quantities).sum():
            return None
    _refuse(table, name, words | np.isinf(numbers), cure)
    return numbers
