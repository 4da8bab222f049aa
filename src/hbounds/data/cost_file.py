"""Reading a target's table, such as a cost matrix, from a user's file."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data.limits import Limits
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec
from hbounds.targets.spec import TableReader


def table_reader(folder: Path = Path()) -> TableReader:
    """For files that are named from this `folder`."""
    return partial(_read_table, folder)


def _read_table(folder: Path, name: str | os.PathLike[str]) -> Any:
    """A data frame, with the file's first column as its index, and numbers where they parse."""
    from hbounds.data.readers.detection import read_file
    from hbounds.data.readers.table import decimal_mark
    from hbounds.data.values import as_numbers, as_text

    path = folder / Path(name).expanduser()
    if not path.is_file():
        raise InputError(f"{path} is not a file; name one, relative to the config file")
    table = read_file(str(path), DatasetSpec(header=True), Limits(), Remarks())[0]
    decimal = decimal_mark(table, list(table.columns[1:]))
    row_names = table.frame.iloc[:, 0].astype(str)
    cells = table.frame.iloc[:, 1:].astype(object).set_axis(row_names)
    for column in cells:
        numbers, _ = as_numbers(as_text(table.frame[column]), decimal)
        cells[column] = cells[column].where(np.isnan(numbers), numbers)
    return cells
