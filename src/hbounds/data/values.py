"""What the text in a table's cell stands for: a number, a category or nothing."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

TEXT = "string[pyarrow]"
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# These also name categories, so they stand for a missing value only among numbers.
NO_NUMBER = ("-", "--", "–", "—", ".", "none", "\\n")
FEW_ROWS = 20  # among fewer, distinct values are no sign of an id
OTHER_MARK = {".": ",", ",": "."}
_HARD_SPACE = " *[\u00a0\u202f][ \u00a0\u202f]*"
_GROUP_MARKS = " \u00a0\u202f'’"


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def declared_names(column: pd.Series) -> set[str]:
    """The categories that its file lists, where the format has such a list."""
    return {
        name.strip() for name in getattr(column.dtype, "categories", ()) if isinstance(name, str)
    }


def with_mark(column: pd.Series, decimal: str) -> pd.Series:
    """Python's own numbers print with a point, so beside decimal commas they are spelt out."""
    if decimal == "." or isinstance(column.dtype, pd.StringDtype):
        return column
    is_number = [isinstance(cell, float | np.floating) for cell in column]
    text = column.astype(TEXT)
    return text.mask(np.array(is_number, dtype=bool), text.str.replace(".", decimal))


def as_text(column: pd.Series, kept: Collection[str] = ()) -> pd.Series:
    """Any column as trimmed text, missing where it says so. 3.0 is spelt 3, and TRUE true.

    The `kept` texts, and a column's declared categories, stand for themselves even if they are NA.
    """
    kept = {*kept, *declared_names(column)}
    text = column.astype(TEXT).str.strip()
    if text.str.contains(r"[^\x00-\x7f]").any():  # an accent may be a character of its own
        text = text.str.normalize("NFC").str.replace(_HARD_SPACE, " ", regex=True)
    if not isinstance(column.dtype, pd.StringDtype):
        whole = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        text = whole.mask(text.isin({f"{name}.0" for name in kept} & kept), text)
    lower = text.str.lower()
    return text.mask(lower.isin(("true", "false")), lower).mask(
        lower.isin(MISSING) & ~text.isin(kept - {"", "?"})
    )


def number_pattern(decimal: str) -> str:
    """A number with this decimal mark. Its thousands may be grouped, by the other mark too."""
    mark, group = f"[{decimal}]", f"[{OTHER_MARK[decimal]}{_GROUP_MARKS}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+)"
    digits = f"(?:{whole}(?:{mark}[0-9]*)?|{mark}[0-9]+)"
    return f"(?:[-+−]?(?:{digits}(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity)))"


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool, na_value=False)


def as_numbers(text: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in a text column, NaN elsewhere, and a mask of the cells that hold words."""
    fits = matches(text, number_pattern(decimal))
    plain = text.where(fits).str.replace(f"[{OTHER_MARK[decimal]}{_GROUP_MARKS}]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("−", "-")
    numbers = plain.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
    words = ~fits & text.notna().to_numpy()
    if words.any():
        words &= ~text.str.lower().isin(NO_NUMBER).to_numpy()
    return numbers, words


def respelt(text: pd.Series, numbers: np.ndarray) -> list[str]:
    """The texts that stand for the same number as another does, like 250.1 and 250.10."""
    pairs = pd.DataFrame({"text": text.to_numpy(), "number": numbers}).dropna().drop_duplicates()
    return sorted(pairs.text[pairs.number.duplicated(keep=False)])


def counts_rows(column: pd.Series, rows: int) -> bool:
    """Whether these are distinct whole numbers, packed about as tightly as row numbers."""
    if len(column) < FEW_ROWS:
        return False
    span = float(column.max()) - float(column.min())
    dense = len(column) - 1 <= span <= 2 * rows
    return bool(dense and (np.mod(column, 1) == 0).all() and column.is_unique)
