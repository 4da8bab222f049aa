"""A sheet of an Excel workbook."""

import warnings
from dataclasses import replace
from typing import Any

import openpyxl
import pandas as pd

from hbounds.core.errors import InputError, unknown
from hbounds.data.limits import Limits
from hbounds.data.lookup import find
from hbounds.data.readers.layout import grid_batches
from hbounds.data.readers.streams import open_bytes
from hbounds.data.readers.table import Table, concatenated, decimal_mark, from_frame
from hbounds.data.remarks import Remarks, listed
from hbounds.data.spec import DatasetSpec

_UNCALCULATED = "=formula in "


def read_excel(
    path: str, spec: DatasetSpec, limits: Limits, remarks: Remarks, every_row: bool = False
) -> Table:
    """Of several sheets the largest is read, unless `every_row` is wanted."""
    with open_bytes(path) as stream, pd.ExcelFile(stream, engine="openpyxl") as book:
        if spec.sheet not in (None, *book.sheet_names):
            raise unknown("sheet", spec.sheet, book.sheet_names)
        names = [spec.sheet] if spec.sheet else book.sheet_names
        sheets = pd.read_excel(book, names, header=None, dtype=object, na_filter=False)
        name = max(sheets, key=lambda name: sheets[name].size)
        cells = _with_formulas(sheets[name], book.book[name], path)
    if sum(not sheet.empty for sheet in sheets.values()) > 1:
        if every_row:
            raise InputError(f"{path} has the sheets {listed(sheets)}; name one with --sheet")
        remarks.warnings.append(
            f"read {name!r}, the largest of the sheets {listed(sheets)}; `sheet` picks another"
        )
    # A sheet's margin is not a column of the table.
    cells = cells.loc[:, (cells != "").any().cummax()]
    # A number's point is no evidence of how the text was typed, so it takes the text's mark.
    texts = from_frame(cells.map(lambda cell: cell if isinstance(cell, str) else ""), path)
    mark = spec.decimal or decimal_mark(texts, list(texts.columns))

    def spelt(cell: object) -> str:
        text = str(cell).removesuffix(" 00:00:00")
        return text.replace(".", mark) if isinstance(cell, float) else text

    rows = ((i + 1, list(map(spelt, row))) for i, *row in cells.iloc[spec.skip or 0 :].itertuples())
    table = concatenated(grid_batches(rows, path, "row", spec, limits, remarks, every_row))
    for _, column in table.frame.drop(columns=find("drop", spec.drop, table.columns)).items():
        for cell in column[column.str.startswith(_UNCALCULATED)][:1]:
            raise InputError(
                f"{path}: the {cell[1:]} has no stored value; open the workbook in Excel or "
                "LibreOffice and save it, or `drop` that column"
            )
    return replace(table, decimal=mark)


def _with_formulas(cells: pd.DataFrame, stored: Any, path: str) -> pd.DataFrame:
    """A program may write a formula without its value, which would read as a blank."""
    with open_bytes(path) as stream, warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(stream, read_only=True)[stored.title]
        sheet.reset_dimensions()
        formulas = {cell.coordinate for row in sheet.rows for cell in row if cell.data_type == "f"}
    blank = (c for row in stored.rows for c in row if c.value is None and c.data_type == "n")
    lost = [c for c in blank if getattr(c, "coordinate", "") in formulas] if formulas else []
    if lost:
        rows, columns = max(c.row for c in lost), max(c.column for c in lost)
        shape = range(max(rows, len(cells))), range(max(columns, cells.shape[1]))
        cells = cells.reindex(index=shape[0], columns=shape[1], fill_value="").astype(object)
    for cell in lost:
        cells.iat[cell.row - 1, cell.column - 1] = _UNCALCULATED + cell.coordinate
    return cells
