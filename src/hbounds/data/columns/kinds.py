"""Deciding which columns hold numbers and which categories, and reading the numbers.

A column that is mostly numbers is never one-hot encoded because of a stray word, which would lose
its order without a sign. It is refused, with the cell.

Dates count as text, and so does a column of a few repeated values such as 1, 2, 3, more.
"""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype, is_scalar

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data.categories import spellings
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.data.values import (
    TEXT,
    as_numbers,
    as_text,
    is_numeric,
    matches,
    spellings_of_one_number,
    with_decimal_mark,
)

# Numbers that are not plain, such as 12%, $3.50, 4 kg, <5 and (7.1).
_QUANTITY = r"[-+<>≤≥~(']?\s*(?:[$€£¥]|[A-Z]{3} )?\s*[-+]?[0-9][0-9.,]*(?:\s*[%$€£¥)]|\s+\pL{1,3})?"
_DATE = r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}(?:[ T].*)?"
_FEW_VALUES = 12  # up to which a mix such as 1, 2, 3, more is a set of categories
_SAMPLE_ROWS = 100  # that are searched for lists and records
_CURE = "mend or empty the cell, set `decimal`, or list the column in `categorical` or `drop`"


def typed_features(
    tables: list[Table],
    names: list[str],
    categorical: list[str],
    decimal: str,
    kept: tuple[str, ...],
    remarks: Remarks,
) -> list[pd.DataFrame]:
    """Each table's columns `names`, as numbers or as categories. The first table decides which.

    The `kept` texts are categories although they look missing.
    """
    train = tables[0]
    converted: list[dict[str, object]] = [{} for _ in tables]
    for name in names:
        numbers = None if name in categorical else _numbers_or_none(train, name, decimal, remarks)
        if numbers is None:
            for table, columns in zip(tables, converted, strict=True):
                columns[name] = spellings(table.frame[name], decimal, kept).astype("category")
            _warn_of_dates(train.frame[name], remarks)
            continue
        for table, columns in zip(tables, converted, strict=True):
            if table is not train:
                numbers = read_numbers(table, [name], decimal, _CURE)[:, 0]
            if not is_numeric(table.frame[name]):  # otherwise it keeps its type, as bytes must
                columns[name] = numbers

    frames = []
    for table, columns in zip(tables, converted, strict=True):
        if columns:
            frames.append(
                pd.DataFrame({name: columns.get(name, table.frame[name]) for name in names})
            )
        else:  # which spares a copy of a large array
            frames.append(table.frame[names])
    return frames


def read_numbers(table: Table, names: list[str], decimal: str, cure: str) -> np.ndarray:
    """Columns that must hold finite numbers, as [n, columns], with NaN where one is missing."""
    frame = table.frame[names]
    if all(is_numeric_dtype(dtype) for dtype in frame.dtypes):
        numbers = frame.to_numpy(dtype=float, na_value=np.nan)
        is_wrong = np.isinf(numbers)
    else:
        # The columns are read end to end, since a batch of wide rows has many short ones.
        cells = pd.concat([_as_exact_text(column, decimal) for _, column in frame.items()])
        flat_numbers, is_word = as_numbers(as_text(cells), decimal)
        numbers = flat_numbers.reshape(len(names), -1).T
        is_wrong = is_word.reshape(len(names), -1).T | np.isinf(numbers)
    for index, name in enumerate(names):
        _refuse_wrong_cell(table, name, is_wrong[:, index], cure)
    return numbers


def _as_exact_text(column: pd.Series, decimal: str) -> pd.Series:
    """The column as text that reads back as exactly its numbers."""
    if is_numeric_dtype(column):
        column = pd.Series(column.to_numpy(dtype=float, na_value=np.nan))
    return with_decimal_mark(column, decimal).astype(TEXT)


def _refuse_wrong_cell(table: Table, name: str, is_wrong: np.ndarray, cure: str) -> None:
    if is_wrong.any():
        row = int(is_wrong.argmax())
        cell = str(table.frame[name].iloc[row])[:40]
        raise InputError(
            f"{table.place(row)}: column {name!r} is mostly numbers, but "
            f"{cell!r} is not a plain, finite one; {cure}"
        )


def _numbers_or_none(table: Table, name: str, decimal: str, remarks: Remarks) -> np.ndarray | None:
    """The column's numbers [n], or None if it holds categories."""
    column = table.frame[name]
    if is_numeric(column):
        return read_numbers(table, [name], decimal, _CURE)[:, 0]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    if column.dtype == object and not all(is_scalar(cell) for cell in column.iloc[:_SAMPLE_ROWS]):
        raise InputError(
            f"{table.origin}: column {name!r} holds lists or records; "
            "give each value a column of its own, or `drop` it"
        )

    text = as_text(with_decimal_mark(column, decimal))
    numbers, is_word = as_numbers(text, decimal)
    if is_word.any():
        if _is_mostly_words(text, numbers, is_word):
            return None
        repeats_header = table.has_names and (text == name).any()
        if not repeats_header and _is_a_few_categories(text, numbers, is_word):
            remarks.notes.append(f"{name!r} mixes a few numbers and words, so they are categories")
            return None
    _refuse_wrong_cell(table, name, is_word | np.isinf(numbers), _CURE)

    # A format with types stored these numbers as text, perhaps because they are codes.
    merged = spellings_of_one_number(text, numbers) if table.has_types else []
    if merged:
        remarks.warnings.append(
            f"column {name!r} is read as numbers, which merges {listed(merged, 4)}; if they are "
            "codes, list it in `categorical`"
        )
    return numbers


def _is_mostly_words(text: pd.Series, numbers: np.ndarray, is_word: np.ndarray) -> bool:
    """Whether at least half of the filled cells are words. A quantity like 12% is no word."""
    is_quantity = is_word & matches(text, _QUANTITY) & ~matches(text, _DATE)
    number_count = np.count_nonzero(~np.isnan(numbers) | is_quantity)
    word_count = np.count_nonzero(is_word & ~is_quantity)
    return bool(word_count >= number_count)


def _is_a_few_categories(text: pd.Series, numbers: np.ndarray, is_word: np.ndarray) -> bool:
    """Whether these are a few repeated words and whole numbers, as in 1, 2, 3, more."""
    counts = text.value_counts()
    are_few = len(counts) <= min(_FEW_VALUES, len(text) / 2)
    words_repeat = counts[text[is_word].unique()].min() > 1
    has_fractions = (np.nan_to_num(numbers) % 1).any()
    return bool(are_few and words_repeat and not has_fractions)


def _warn_of_dates(column: pd.Series, remarks: Remarks) -> None:
    if matches(as_text(column), _DATE).mean() > 0.5:
        remarks.warnings.append(
            f"column {column.name!r} holds dates, which are read as categories; `drop` it, "
            "or turn them into numbers"
        )
