"""Tables, figures and documents in LaTeX.

A table's lines are broken here, between words, so that its height is known and TeX breaks no word.
A table that is still wider than the line is scaled down to it.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from hbounds.reporting.paper.blocks import VACUOUS, BlockTable, DisplayColumn
from hbounds.reporting.paper.escaping import escape
from hbounds.theory.expression import as_latex

_PACKAGES = r"\usepackage{booktabs,graphicx,xcolor}"
_MATHEMATICS = {"Γ(r)": r"$\Gamma(r)$", "C*": "$C^*$"}
# In characters. A cell takes an estimate with its spread, or an interval, on a line.
_HEADING_WIDTH = 12
_CELL_WIDTH = 20
_BLOCK_HEADING_WIDTH = 90
_LONGEST_WORD = 16
_PAGE_LINES = 56  # that fit under a caption, on a page 9 inches high
MOST_WAITING_FLOATS = 12  # LaTeX holds back only so many
_UNBROKEN = r"\[.*?\]|\(\S+ to \S+\)|\S+ ± \S+|Theorem \d+"


@dataclass(frozen=True)
class Line:
    """A row or a heading in LaTeX, with the lines of text that it takes."""

    latex: str
    height: float


def table(source: BlockTable) -> str:
    """One float, or several if it is long."""
    caption = rf"\caption{{{_breakable(source.caption)}}}\label{{tab:{source.name}}}"
    continued = rf"\centerline{{Table~\ref{{tab:{source.name}}}, continued.}}"
    floats = [f"% Needs {_PACKAGES}. For one column of two, write table in place of table*."]
    for page, body in enumerate(_pages(source)):
        floats.append(_float(source, continued if page else caption, body))
        if page % MOST_WAITING_FLOATS == MOST_WAITING_FLOATS - 1:
            floats.append(r"\clearpage")
    return "\n".join([*floats, ""])


def _float(source: BlockTable, caption: str, body: list[Line]) -> str:
    alignment = "".join("r" if column.flush_right else "l" for column in source.columns)
    notes = rf"\par\smallskip{{\scriptsize\raggedright {escape(source.notes)}\par}}"
    lines = [
        r"\begin{table*}[htbp]",
        caption,
        r"\smallskip\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}\toprule",
        *_headings(source),
        *(line.latex for line in body),
        r"\bottomrule\end{tabular}}",
        *([notes] if source.notes else []),
        r"\end{table*}",
    ]
    return "\n".join(lines)


def _headings(source: BlockTable) -> Iterator[str]:
    groups = []
    rules = []
    first = 1
    for group, count in source.groups:
        groups.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{first}-{first + count - 1}}}")
        first += count
    if rules:
        yield " & ".join(groups) + r" \\ " + "".join(rules)

    headings = []
    for column in source.columns:
        lines = _lines(column.heading, _HEADING_WIDTH)
        headings.append(_MATHEMATICS.get(column.heading) or _stacked(lines))
    yield " & ".join(headings) + r" \\"


def _pages(source: BlockTable) -> list[list[Line]]:
    """A block that does not fit starts a page. One that is longer repeats its heading."""
    pages: list[list[Line]] = [[]]
    for block in source.blocks:
        heading = _block_heading(block.heading, len(source.columns))
        rows = [_row(texts, source.columns) for texts in block.rows]
        if pages[-1] and _height([*pages[-1], heading, *rows]) > _PAGE_LINES:
            pages.append([])
        pages[-1].append(heading)
        for row in rows:
            if _height([*pages[-1], row]) > _PAGE_LINES:
                pages.append([heading])
            pages[-1].append(row)
    return pages


def _height(lines: list[Line]) -> float:
    return sum(line.height for line in lines)


def _block_heading(text: str, columns: int) -> Line:
    if not text:
        return Line(r"\midrule", 0.5)
    lines = _lines(text, _BLOCK_HEADING_WIDTH)
    cell = rf"\multicolumn{{{columns}}}{{@{{}}l}}{{\itshape {_stacked(lines)}}}"
    return Line(rf"\midrule {cell} \\", len(lines) + 0.5)


def _row(texts: list[str], columns: list[DisplayColumn]) -> Line:
    cells = []
    height = 1
    for text, column in zip(texts, columns, strict=True):
        if column.heading == "Γ(r)" and text:
            cells.append(f"${as_latex(text)}$")
        elif column.flush_right and text.endswith(VACUOUS):
            number = escape(text.removesuffix(VACUOUS))
            cells.append(rf"\textcolor{{gray}}{{{number}\rlap{{\dag}}}}")
        else:
            lines = _lines(text, _CELL_WIDTH)
            cells.append(_stacked(lines))
            height = max(height, len(lines))
    return Line(" & ".join(cells) + r" \\", height)


def _lines(text: str, width: int) -> list[str]:
    """Broken at spaces, but not within an interval."""
    tied = re.sub(_UNBROKEN, lambda phrase: phrase[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
    lines = textwrap.wrap(tied, width, break_long_words=False, break_on_hyphens=False)
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]


def _stacked(lines: list[str]) -> str:
    text = r" \\ ".join(map(escape, lines))
    return rf"\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\end{{tabular}}" if lines[1:] else text


def figure(name: str, caption: str) -> str:
    size = r"width=\linewidth,height=0.8\textheight,keepaspectratio"
    graphic = rf"\centering\includegraphics[{size}]{{{name}.pdf}}"
    label = rf"\caption{{{_breakable(caption)}}}\label{{fig:{name}}}"
    return "\n".join([r"\begin{figure*}[htbp]", graphic, label, r"\end{figure*}", ""])


def _breakable(text: str) -> str:
    """Running text. A line may also break after a name's punctuation, and in a very long word."""
    words = []
    for word in text.split():
        pieces = re.split(r"(?<=[/_:,=])(?=\D)", word)
        parts = [part for piece in pieces for part in textwrap.wrap(piece, _LONGEST_WORD)]
        words.append(r"\allowbreak{}".join(map(escape, parts)))
    return " ".join(words)


def paragraph(text: str) -> str:
    return textwrap.fill(_breakable(text), 100, break_long_words=False, break_on_hyphens=False)


def document(parts: Iterable[str], note: str) -> str:
    """At a text width of 5.5 inches, with the packages that the tables and figures need."""
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern}",
        _PACKAGES,
        r"\usepackage[textwidth=5.5in,textheight=9in]{geometry}",
        r"\sloppy",
        r"\begin{document}",
        escape(note),
    ]
    return "\n\n".join(["\n".join(preamble), *parts, "\\end{document}\n"])


def on_own_pages(floats: Iterable[str]) -> list[str]:
    """Each starts a page, so that any number of them can follow each other."""
    return [rf"{text}\clearpage" for text in floats]
