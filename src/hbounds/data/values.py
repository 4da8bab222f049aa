"""What the text in a table's cell stands for: a number, a category or nothing."""

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

TEXT = "string[pyarrow]"
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# These also name categories, so they stand for a missing value only among numbers.
NO_NUMBER = ("-", "--", "–", "—", ".", "none", "\\n")


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def as_text(column: pd.Series) -> pd.Series:
    """Any column as trimmed text, missing where it says so. 3.0 is spelt 3, and TRUE true."""
    text = column.astype(TEXT).str.strip()
    if not isinstance(column.dtype, pd.StringDtype):
        text = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    lower = text.str.lower()
    return text.mask(lower.isin(("true", "false")), lower).mask(lower.isin(MISSING))


def number_pattern(decimal: str) -> str:
    mark = f"[{decimal}]"
    return rf"(?i)[-+−]?(?:(?:[0-9]+{mark}?[0-9]*|{mark}[0-9]+)(?:e[-+]?[0-9]+)?|inf|infinity)"


def as_numbers(text: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in a text column, NaN elsewhere, and a mask of the cells that hold words."""
    fits = text.str.fullmatch(number_pattern(decimal)).to_numpy(dtype=bool, na_value=False)
    plain = text.where(fits).str.replace(",", ".").str.replace("−", "-")
    numbers = plain.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
    words = ~fits & text.notna().to_numpy()
    if words.any():
        words &= ~text.str.lower().isin(NO_NUMBER).to_numpy()
    return numbers, words
