"""Writing tables so that a user's text stays text in a spreadsheet and in Markdown."""

import io
import re

import pandas as pd
from tabulate import tabulate


def as_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    guarded = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool", "boolean"]):
        risky = [v for v in frame[name].unique() if isinstance(v, str) and _is_formula(v)]
        guarded[name] = frame[name].replace({value: "'" + value for value in risky})
    return guarded.to_csv(index=False, header=header, lineterminator="\n")


def _is_formula(text: str) -> bool:
    """A signed number is none, and nor are signs without an operand, such as the class `+`."""
    harmless = re.fullmatch(r"[-+][\d.]+([eE][-+]?\d+)?|[-+=@/]+", text)
    return text.startswith(("=", "+", "-", "@", "\t", "\r")) and not harmless


def as_workbook(frames: dict[str, pd.DataFrame]) -> bytes:
    """A sheet for each table, in which every cell is text."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    book = Workbook(write_only=True)
    for name, frame in frames.items():
        sheet = book.create_sheet(name)
        for row in [frame.columns, *frame.to_numpy()]:
            cells = [WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", text)) for text in row]
            for cell in cells:
                cell.data_type = "s"
            sheet.append(cells)
    book.save(content := io.BytesIO())
    return content.getvalue()


def as_markdown(frame: pd.DataFrame) -> str:
    rows = frame.map(markdown_text).to_numpy()
    headings = [markdown_text(heading) for heading in frame.columns]
    return tabulate(rows, headings, "pipe", disable_numparse=True) + "\n"


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_<>|&$~]|\](?=[(\[])", r"\\\g<0>", text).replace("\n", " ")
