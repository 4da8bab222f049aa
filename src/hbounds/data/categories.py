"""The one form in which categories are compared, however a file or a data frame spells them.

A category's spelling is its trimmed text. Its canonical form is what that text stands for: 045 and
45.0 are the number 45, TRUE is the boolean, and Oslo is oslo. To Python, True is also 1.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hbounds.data.encoder import Category
from hbounds.data.values import MISSING, TEXT, as_numbers, as_text, declared_names, with_mark

NO_VALUE = ""  # a missing value is a category of its own
_NONE = "None"  # pandas, and so MLflow's server, reads this text as a missing value
_BOOLEANS = {"true": True, "false": False}
_LARGEST_EXACT = 2**53  # longer numbers stay text, since a float would merge them


def spellings(column: pd.Series, decimal: str, kept: Iterable[str] = ()) -> pd.Series:
    """Each cell's text, or NA. The `kept` texts, and declared categories, are never missing."""
    kept = {*kept, *declared_names(column)}
    text = as_text(with_mark(column, decimal), kept)
    text = text.str.replace(rf"^(-?\d+)[{decimal}]0$", r"\1", regex=True)
    return text if _NONE in kept else text.mask(text.isin([_NONE]))


def canonical(texts: Iterable[str], decimal: str) -> list[Category]:
    """The canonical form of each spelling."""
    column = pd.Series(list(texts), dtype=TEXT)
    numbers, _ = as_numbers(column, decimal)
    return [_canonical(text, number) for text, number in zip(column, numbers.tolist(), strict=True)]


def _canonical(text: str, number: float) -> Category:
    if abs(number) < _LARGEST_EXACT:
        return int(number) if number.is_integer() else number
    folded = text.lower()
    if folded in MISSING or text == _NONE:
        return NO_VALUE
    return _BOOLEANS.get(folded, folded)


def category_codes(column: pd.Series, decimal: str) -> np.ndarray:
    """A number for each cell of a column of spellings, equal where their canonical forms are."""
    codes, distinct = pd.factorize(column.astype(TEXT).fillna(NO_VALUE))
    forms = np.array(canonical(distinct, decimal), dtype=object)
    return pd.factorize(forms)[0][codes]
