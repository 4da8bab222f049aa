"""Tables and figures for a paper. A table's columns share out the text width, so it always fits."""

import re
import unicodedata
from itertools import groupby

import numpy as np
import pandas as pd

from hbounds.reporting.display import KEY, TITLES, Readable
from hbounds.theory.expression import as_latex

_GREEK = {
    letter: rf"$\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_ESCAPES = str.maketrans(
    {
        **{sign: "\\" + sign for sign in "&%$#_{}"},
        **{sign: "{" + sign + "}" for sign in "[]*-`'"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "},
        **{"Γ": r"$\Gamma$", "Λ": r"$\Lambda$", "Φ": r"$\Phi$", "Ψ": r"$\Psi$", "ℓ": r"$\ell$"},
        **{"±": r"$\pm$", "∞": r"$\infty$", "≈": r"${\approx}$", "−": "$-$", "→": r"$\to$"},
        **{"½": r"$\frac12$", "²": "$^2$", "≤": r"$\le$", "≥": r"$\ge$", **_GREEK},
    }
)
_MATHEMATICS = {"Γ(r)": r"$\Gamma(r)$", "C*": "$C^*$"}
_WIDTH, _PADDING = 397.0, 4.0  # points: 5.5 inches, and the space between two columns
_SIGNS = {
    " .,:;il'": 2.4,
    "[]()fjrst": 3.3,
    "0123456789/acegoz": 4.05,
    "bdhknpquvxy": 4.5,
    "w≈±_%": 6.6,
    "mABCDEFGHIJKLNOPQRSTUVXYZ": 6.7,
}
_FLOAT_LINES = 24  # rows, past which a table may not fit on a page


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def _points(word: str) -> float:
    """At least its width in \\scriptsize."""
    return sum(next((w for signs, w in _SIGNS.items() if sign in signs), 8.5) for sign in word)


def _pieces(text: str) -> list[str]:
    """The parts between which a line may break, each with any space that follows it."""
    return re.findall(r"[^ /_:,]*[/_:,]* *", text.replace("± ", "±"))


def _wrapped(text: str, width: float) -> str:
    """A piece that is too long for its column may break anywhere."""
    parts = []
    for piece in filter(None, _pieces(text)):
        fits = _points(piece.strip()) <= width
        parts += [escape(piece) if fits else r"\penalty99{}".join(map(escape, piece))]
        parts += [r"\penalty50{}"] * (not piece.endswith(" "))
    return "".join(parts).removesuffix(r"\penalty50{}")


def _widths(body: pd.DataFrame) -> np.ndarray:
    """Each column's longest piece fits; the rest goes to those that would otherwise wrap."""
    texts = [list(body[heading].unique()) for heading in body]
    least = [
        max(_points(p.strip()) for t in (h, *ts) for p in _pieces(t))
        for h, ts in zip(body, texts, strict=True)
    ]
    widths, room = np.minimum(least, 56.0), _WIDTH - _PADDING * len(least)
    wanted = np.clip([max(map(_points, column)) for column in texts] - widths, 1, 50)
    widths += wanted * max(0.0, room - widths.sum()) / wanted.sum()
    return widths * room / widths.sum()


def table(name: str, readable: Readable) -> str:
    """A float, or a `longtable` if it is long. Rows of one setup come under one heading."""
    frame = readable.frame[[column.heading for column in readable.columns if column.in_paper]]
    setup = [column.heading for column in KEY[:3] if column.heading in frame]
    body = frame.drop(columns=setup).replace({"Result": {"Theorem": "Thm."}}, regex=True)
    body = body.rename(
        columns=lambda h: h.replace("Surrogate", "Surr.").replace("Distribution", "Distr.")
    )
    widths = _widths(body)
    shares = (widths + _PADDING) / _WIDTH

    def line(cells: list[str]) -> str:
        return " & ".join(rf"\raggedright {cell}" for cell in cells) + r" \tabularnewline"

    def cell(heading: str, text: str, width: float) -> str:
        return f"${as_latex(text)}$" if heading == "Γ(r)" and text else _wrapped(text, width)

    lines = []
    rows = zip(map(tuple, frame[setup].to_numpy()), body.to_numpy(), strict=True)
    for key, run in groupby(rows, lambda row: row[0]):
        if key:
            title = _wrapped("{}, {}, γ = {}".format(*key), _WIDTH / 2)
            across = rf"\multicolumn{{{len(widths)}}}{{@{{}}p{{0.98\linewidth}}@{{}}}}"
            lines += [
                r"\addlinespace",
                rf"{across}{{\raggedright\itshape {title}}} \tabularnewline",
            ]
        lines += [line(list(map(cell, body.columns, row, widths))) for _, row in run]

    kinds = "".join(
        rf"p{{\dimexpr{share - 1e-4:.4f}\linewidth-{_PADDING:g}pt}}" for share in shares
    )
    headings = [_MATHEMATICS.get(h) or _wrapped(h, w) for h, w in zip(body, widths, strict=True)]
    head = [r"\toprule", line(headings), r"\midrule"]
    caption = rf"\caption{{{escape(TITLES[name])}}}\label{{tab:{name}}}"
    style = rf"\scriptsize\setlength{{\tabcolsep}}{{{_PADDING / 2:g}pt}}"
    if len(lines) <= _FLOAT_LINES:
        start = [
            r"\begin{table}[htbp]",
            caption,
            r"\smallskip\centering" + style,
            rf"\begin{{tabular}}{{{kinds}}}",
        ]
        return "\n".join(
            [*start, *head, *lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        )
    start = [
        r"\begingroup\setlength{\LTcapwidth}{\linewidth}" + style,
        r"\renewcommand{\tablename}{\normalsize Table}",  # or the caption is as small as the cells
        rf"\begin{{longtable}}{{{kinds}}}",
        caption + r"\tabularnewline",
    ]
    start += [*head, r"\endfirsthead", *head, r"\endhead"]
    return "\n".join([*start, *lines, r"\bottomrule", r"\end{longtable}", r"\endgroup", ""])


def figure(name: str, caption: str) -> str:
    graphic = rf"\centering\includegraphics[width=\linewidth]{{{name}.pdf}}"
    label = rf"\caption{{{escape(caption)}}}\label{{fig:{name}}}"
    return "\n".join([r"\begin{figure}[htbp]", graphic, label, r"\end{figure}", ""])


def document(names: list[str], note: str) -> str:
    """It shows every table at a text width of 5.5 inches, with the packages that they need."""
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,booktabs,longtable}",
        r"\usepackage[textwidth=5.5in,textheight=9in]{geometry}",
        r"\begin{document}",
        escape(note),
    ]
    body = [rf"\input{{{name}}}\clearpage" for name in names]
    return "\n".join([*preamble, *body, r"\end{document}", ""])
