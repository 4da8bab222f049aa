"""What the text in a table's cell stands for: a number, a word or a missing value."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_bool_dtype, is_numeric_dtype

TEXT = "string[pyarrow]"
MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "<na>")
# These also name categories, so they stand for a missing value only among numbers.
MISSING_AMONG_NUMBERS = ("-", "--", "–", "—", ".", "none", "\\n")
FEW_ROWS = 20  # among fewer, distinct values are no sign of an id
OTHER_MARK = {".": ",", ",": "."}  # for each decimal mark, the one that may group thousands

_ALWAYS_MISSING = {"", "?"}
_NO_BREAK_SPACES = " *[\u00a0\u202f][ \u00a0\u202f]*"
_THOUSANDS_MARKS = " \u00a0\u202f'’"  # beside either decimal mark


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def declared_categories(column: pd.Series) -> set[str]:
    """The categories that the column's file lists, where the format has such a list."""
    categories = getattr(column.dtype, "categories", ())
    return {name.strip() for name in categories if isinstance(name, str)}


def with_decimal_mark(column: pd.Series, decimal: str) -> pd.Series:
    """The column with any floats spelt with this decimal mark, since Python prints a point."""
    if decimal == "." or isinstance(column.dtype, pd.StringDtype):
        return column
    is_float = np.array([isinstance(cell, float | np.floating) for cell in column], dtype=bool)
    text = column.astype(TEXT)
    return text.mask(is_float, text.str.replace(".", decimal))


def as_text(column: pd.Series, kept: Collection[str] = ()) -> pd.Series:
    """Any column as trimmed text, with NA for a missing value. 3.0 is spelt 3, and TRUE true.

    The `kept` texts, and the column's declared categories, are not missing even if they read NA.
    """
    kept = {*kept, *declared_categories(column)}
    text = column.astype(TEXT).str.strip()
    if text.str.contains(r"[^\x00-\x7f]").any():
        text = text.str.normalize("NFC")  # an accent may be a character of its own
        text = text.str.replace(_NO_BREAK_SPACES, " ", regex=True)
    if infer_dtype(column) != "string":  # before pandas 3, text may be of the type `object`
        # Where both 1 and 1.0 are declared, they are two categories.
        distinct_codes = {f"{name}.0" for name in kept} & kept
        shortened = text.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
        text = shortened.mask(text.isin(distinct_codes), text)

    lower = text.str.lower()
    is_boolean = lower.isin(("true", "false"))
    is_missing = lower.isin(MISSING) & ~text.isin(kept - _ALWAYS_MISSING)
    return text.mask(is_boolean, lower).mask(is_missing)


def number_pattern(decimal: str) -> str:
    """A regular expression for a number with this decimal mark, and perhaps grouped thousands."""
    thousands = f"[{OTHER_MARK[decimal]}{_THOUSANDS_MARKS}]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{thousands}[0-9]{{3}})+)"
    digits = f"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    exponent = "(?:[eE][-+]?[0-9]+)"
    return f"(?:[-+−]?(?:{digits}{exponent}?|(?i:inf|infinity)))"


def matches(text: pd.Series, pattern: str) -> np.ndarray:
    """A mask of the cells that match the whole pattern. A missing one does not."""
    return text.str.fullmatch(f"(?:{pattern})").to_numpy(dtype=bool, na_value=False)


def as_numbers(text: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in a text column, NaN elsewhere, and a mask of the cells that hold words."""
    is_number = matches(text, number_pattern(decimal))
    plain = text.where(is_number)
    plain = plain.str.replace(f"[{OTHER_MARK[decimal]}{_THOUSANDS_MARKS}]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("−", "-")
    numbers = plain.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)

    is_missing = text.isna() | text.str.lower().isin(MISSING_AMONG_NUMBERS)
    is_word = ~is_number & ~is_missing.to_numpy()
    return numbers, is_word


def spellings_of_one_number(text: pd.Series, numbers: np.ndarray) -> list[str]:
    """The texts that stand for the same number as another does, like 250.1 and 250.10."""
    pairs = pd.DataFrame({"text": text.to_numpy(), "number": numbers})
    pairs = pairs.dropna().drop_duplicates()
    shares_its_number = pairs.number.duplicated(keep=False)
    return sorted(pairs.text[shares_its_number])


def counts_rows(column: pd.Series, rows: int) -> bool:
    """Whether these are distinct whole numbers that span at most twice the number of `rows`."""
    if len(column) < FEW_ROWS:
        return False
    span = float(column.max()) - float(column.min())
    if not len(column) - 1 <= span <= 2 * rows:
        return False
    is_whole = np.mod(column, 1) == 0
    return bool(is_whole.all() and column.is_unique)
