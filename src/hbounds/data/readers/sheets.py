"""A sheet of an Excel workbook.

Its cells are turned into text and read as a text file's are, since a sheet has the same titles and
headers, and may hold numbers that were typed as text.
"""

import warnings
from dataclasses import replace
from typing import Any

import openpyxl
import pandas as pd

from hbounds.core.errors import InputError, unknown
from hbounds.core.listing import listed
from hbounds.data.limits import Limits
from hbounds.data.lookup import find_columns
from hbounds.data.readers.header import TextLine
from hbounds.data.readers.layout import table_batches
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, concatenated, decimal_mark, from_frame
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec

_UNCALCULATED = "=formula in "  # with its coordinate, the text of a formula that has no value


def read_excel(
    path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks, every_row: bool = False
) -> Table:
    """The spec's `sheet`, or else the largest. If `every_row` is wanted, several are refused."""
    cells = _read_cells(path, spec, remarks, every_row)
    is_past_margin = (cells != "").any().cummax()
    cells = cells.loc[:, is_past_margin]

    # A stored number is no evidence of how the text was typed, so it takes the text's mark.
    texts = from_frame(cells.map(lambda cell: cell if isinstance(cell, str) else ""), path)
    decimal = spec.decimal or decimal_mark(texts, list(texts.columns))
    lines = (
        TextLine(index + 1, [_as_text(cell, decimal) for cell in row])
        for index, *row in cells.iloc[spec.skip or 0 :].itertuples()
    )
    table = concatenated(table_batches(lines, path, "row", spec, limits, remarks, every_row))
    _refuse_uncalculated(table, spec)
    return replace(table, decimal=decimal)


def _read_cells(path: str, spec: DatasetSpec, remarks: Remarks, every_row: bool) -> pd.DataFrame:
    with open_bytes(path) as stream, pd.ExcelFile(stream, engine="openpyxl") as book:
        if spec.sheet is not None and spec.sheet not in book.sheet_names:
            raise unknown("sheet", spec.sheet, book.sheet_names)
        names = [spec.sheet] if spec.sheet else book.sheet_names
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
        largest = max(sheets, key=lambda name: sheets[name].size)
        uncalculated = _uncalculated_cells(book.book[largest], path)

    filled_sheets = [name for name, sheet in sheets.items() if not sheet.empty]
    if len(filled_sheets) > 1:
        if every_row:
            raise InputError(f"{path} has the sheets {listed(sheets)}; name one with --sheet")
        remarks.warnings.append(
            f"read {largest!r}, the largest of the sheets {listed(sheets)}; `sheet` picks another"
        )
    return _with_uncalculated(sheets[largest], uncalculated)


def _uncalculated_cells(sheet: Any, path: str) -> list[Any]:
    """The formulas that a program wrote without a value, and that would read as blanks.

    openpyxl gives either the stored values, as in `sheet`, or the formulas, so it reads again.
    """
    with open_bytes(path) as stream, warnings.catch_warnings(action="ignore"):
        with_formulas = openpyxl.load_workbook(stream, read_only=True)[sheet.title]
        with_formulas.reset_dimensions()
        formulas = {
            cell.coordinate for row in with_formulas.rows for cell in row if cell.data_type == "f"
        }
    if not formulas:
        return []
    cells = (cell for row in sheet.rows for cell in row)
    blanks = (cell for cell in cells if cell.value is None and cell.data_type == "n")
    return [cell for cell in blanks if getattr(cell, "coordinate", None) in formulas]


def _with_uncalculated(cells: pd.DataFrame, uncalculated: list[Any]) -> pd.DataFrame:
    """The cells with a marker for each such formula, which matters only if its column is used."""
    if not uncalculated:
        return cells
    # pandas leaves out last rows and columns that seem to be blank.
    row_count = max(len(cells), *(cell.row for cell in uncalculated))
    column_count = max(cells.shape[1], *(cell.column for cell in uncalculated))
    cells = cells.reindex(index=range(row_count), columns=range(column_count), fill_value="")
    cells = cells.astype(object)
    for cell in uncalculated:
        cells.iat[cell.row - 1, cell.column - 1] = _UNCALCULATED + cell.coordinate
    return cells


def _as_text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return str(cell).replace(".", decimal)
    return str(cell).removesuffix(" 00:00:00")  # a date is stored with a time


def _refuse_uncalculated(table: Table, spec: DatasetSpec) -> None:
    used = table.frame.drop(columns=find_columns("drop", spec.drop, table.columns))
    for _, column in used.items():
        markers = column[column.str.startswith(_UNCALCULATED)]
        if len(markers):
            coordinate = markers.iloc[0].removeprefix(_UNCALCULATED)
            raise InputError(
                f"{table.origin}: the formula in {coordinate} has no stored value; open the "
                "workbook in Excel or LibreOffice and save it, or `drop` that column"
            )
