"""Finding the columns that only number or name the rows, and so can give a sorted file away."""

import re

import pandas as pd

from hbounds.data.values import FEW_ROWS, counts_rows, is_numeric

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|unnamed)($|[\W_]))|[a-z]I[dD]$")
# What pandas, R and readr call an index that was saved without a name.
_SAVED = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|level_0|row\.?names|\.\.\.1")
_BARE_ID = re.compile(r"(?i:(.*[\W_])?id|index|idx)|.*[a-z]I[dD]")


def index_columns(frames: list[pd.DataFrame]) -> list[str]:
    """Of the training frame, with any test frame after it."""
    rows = sum(map(len, frames))
    return [
        str(name)
        for name, column in frames[0].items()
        if _SAVED.fullmatch(str(name)) or (is_numeric(column) and _numbers_rows(column, rows))
    ]


def _numbers_rows(column: pd.Series, rows: int) -> bool:
    if _BARE_ID.fullmatch(str(column.name)) and len(column) >= FEW_ROWS:
        return bool(column.is_unique and (column % 1 == 0).all())
    return counts_rows(column, rows)
