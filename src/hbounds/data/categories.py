"""How categories are compared, however a file or a data frame spells them.

A category's *spelling* is its trimmed text. Its *canonical form* is what that text stands for: 045
and 45.0 are the number 45, TRUE is the boolean, and Oslo is oslo. To Python, True is also 1.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hbounds.data.encoder import Category
from hbounds.data.values import (
    MISSING,
    TEXT,
    as_numbers,
    as_text,
    declared_categories,
    with_decimal_mark,
)

NO_VALUE = ""  # the category of a missing value
_NONE = "None"  # pandas, and so MLflow's server, reads this text as a missing value
_BOOLEANS = {"true": True, "false": False}
_LARGEST_EXACT = 2**53  # longer numbers stay text, since a float would merge them


def spellings(column: pd.Series, decimal: str, kept: Iterable[str] = ()) -> pd.Series:
    """Each cell's spelling, or NA. The `kept` texts and declared categories are never missing."""
    kept = {*kept, *declared_categories(column)}
    text = as_text(with_decimal_mark(column, decimal), kept)
    # A column of whole numbers with a gap is saved as floats, so 1.0 is always spelt 1.
    text = text.str.replace(rf"^(-?\d+)[{decimal}]0$", r"\1", regex=True)
    if _NONE in kept:
        return text
    return text.mask(text.isin([_NONE]))


def canonical_forms(texts: Iterable[str], decimal: str) -> list[Category]:
    """The canonical form of each spelling."""
    column = pd.Series(list(texts), dtype=TEXT)
    numbers, _ = as_numbers(column, decimal)
    pairs = zip(column, numbers.tolist(), strict=True)
    return [_canonical_form(text, number) for text, number in pairs]


def _canonical_form(text: str, number: float) -> Category:
    """`number` is the text's value, or NaN if it has none."""
    if abs(number) < _LARGEST_EXACT:
        return int(number) if number.is_integer() else number
    lower = text.lower()
    if lower in MISSING or text == _NONE:
        return NO_VALUE
    return _BOOLEANS.get(lower, lower)


def category_codes(column: pd.Series, decimal: str) -> np.ndarray:
    """An integer for each cell of a column of spellings, equal where their canonical forms are."""
    spelling_codes, distinct = pd.factorize(column.astype(TEXT).fillna(NO_VALUE))
    forms = np.array(canonical_forms(distinct, decimal), dtype=object)
    form_codes, _ = pd.factorize(forms)
    return form_codes[spelling_codes]
