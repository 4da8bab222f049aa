"""Writing tables so that a user's text stays text in a spreadsheet, Markdown and LaTeX."""

import io
import re

import pandas as pd
from tabulate import tabulate

from hbounds.reporting.display import TITLES

_LATEX = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "&%$#_{}"},
        **{sign: "{" + sign + "}" for sign in "[]*-`'"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "},
        **{"γ": r"$\gamma$", "Γ": r"$\Gamma$", "ρ": r"$\rho$", "ℓ": r"$\ell$"},
        **{"±": r"$\pm$", "∞": r"$\infty$"},
    }
)
_PAGE_ROWS = 40


def as_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    guarded = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool", "boolean"]):
        risky = [v for v in frame[name].unique() if isinstance(v, str) and _is_formula(v)]
        guarded[name] = frame[name].replace({value: "'" + value for value in risky})
    return guarded.to_csv(index=False, lineterminator="\n")


def _is_formula(text: str) -> bool:
    return text.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"-[\d.]+", text)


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
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_<>|&$~]|\](?=[(\[])", r"\\\g<0>", text).replace("\n", " ")

    rows = frame.map(escape).to_numpy()
    return tabulate(rows, list(map(escape, frame.columns)), "pipe", disable_numparse=True) + "\n"


def as_latex(frame: pd.DataFrame) -> str:
    """A booktabs `tabular`, or a `longtable` if it would not fit on a page."""

    def escape(text: str) -> str:
        return text.translate(_LATEX)

    kind = "longtable" if len(frame) > _PAGE_ROWS else "tabular"
    lines = [" & ".join(map(escape, row)) + r" \\" for row in [frame.columns, *frame.to_numpy()]]
    head = [rf"\begin{{{kind}}}{{{'l' * frame.shape[1]}}}", r"\toprule", lines[0], r"\midrule"]
    head += [r"\endhead"] * (kind == "longtable")
    return "\n".join([*head, *lines[1:], r"\bottomrule", rf"\end{{{kind}}}", ""])


def latex_document(names: list[str], note: str) -> str:
    """A document that shows every table, and with it the packages that they need."""
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,booktabs,longtable}",
        r"\usepackage[a3paper,landscape,margin=1.5cm]{geometry}",
        r"\begin{document}\footnotesize",
        note.translate(_LATEX),
    ]
    body = [rf"\section*{{{TITLES[name].translate(_LATEX)}}}\input{{{name}}}" for name in names]
    return "\n".join([*preamble, *body, r"\end{document}", ""])
