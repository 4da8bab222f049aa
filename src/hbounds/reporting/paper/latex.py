"""Tables and figures for a paper. `tabulary` shares out the text width among the columns."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from typing import Any

import pandas as pd

from hbounds.reporting.paper import display
from hbounds.reporting.paper.display import KEY, TITLES, Readable
from hbounds.reporting.paper.escaping import escape
from hbounds.reporting.prose import wording
from hbounds.theory.expression import as_latex

_SHORT = {
    "Surrogate": "Surr.",
    "Distribution": "Distr.",
}
_MATHEMATICS = {"Γ(r)": r"$\Gamma(r)$", "C*": "$C^*$"}
_WIDE = "[A-Z\u2e80-\uffff]"  # characters that take the room of two
_LINE, _PAGE = 90, 50  # characters across and lines down, that surely fit on a page


def _wrapped(text: str) -> str:
    """A line may break after a name's punctuation and, failing that, anywhere in a long word."""
    pieces = wording.pieces(text.replace("± ", "±"))
    long = (p if len(p) > 9 or max(p, default="") > "\u2e7f" else [p] for p in pieces)  # or CJK
    broken = (r"\penalty99{}".join(map(escape, parts)) for parts in long)
    return r"\penalty50{}".join(broken).replace(r" \penalty50{}to \penalty50{}", "~to~")


def table(name: str, readable: Readable, confidence: float) -> str:
    """A loss family's is too wide for a page, so the population's columns have a table first."""
    frame = readable.frame[[column.heading for column in readable.columns if column.in_paper]]
    if name not in display.FAMILY_NAMES:
        return _floats(name, TITLES[name], frame)
    family = display.FAMILY_NAMES[name]
    keys = [column.heading for column in (*KEY, display.CHOSEN) if column.heading in frame]
    ahead = [column.heading for column in (*display.POPULATION, *display.POPULATION_RISKS)]
    population = frame.loc[frame[ahead].ne("").any(axis=1), keys + ahead].drop_duplicates()
    population.columns = keys + [h.removeprefix("Population ").capitalize() for h in ahead]
    first = (
        f"{family}: the population's estimation errors and risks, with {100 * confidence:g}% "
        "confidence intervals. Where the best-in-class fit interpolates, there is no estimate. "
    )
    second = f"{family}: errors, gaps and bounds on the evaluation points, with certain intervals. "
    if frame["Γ(r)"].str.contains("psi_inverse").any():
        second += "Ψ is the result's least surrogate regret at each target regret. "
    floats = _floats(f"{name}_population", first + display.MEANS, population)
    return floats + _floats(name, second + display.MEANS, frame.drop(columns=ahead))


def _floats(name: str, title: str, frame: pd.DataFrame) -> str:
    """One, or several if it is long. Rows of one setup come under one heading."""
    if frame.empty:  # as is the population's, where a single group of rows was evaluated
        return ""
    setup = [column.heading for column in KEY[:3] if column.heading in frame]
    body = frame.drop(columns=setup).replace({"Result": {"Theorem": "Thm."}}, regex=True)
    headings = [re.sub("|".join(_SHORT), lambda word: _SHORT[word[0]], h) for h in body]
    rows = list(zip(map(tuple, frame[setup].to_numpy()), body.to_numpy(), strict=True))
    pages = accumulate(_heights(body, frame[setup]))
    floats, caption = [], rf"\caption{{{escape(title)}}}\label{{tab:{name}}}"
    for page, part in groupby(zip(pages, rows, strict=True), lambda pair: pair[0] // _PAGE):
        lines = [
            r"\begin{table*}[htbp]" + caption,
            r"\smallskip\centering\scriptsize\setlength{\tabcolsep}{2pt}\tymin=30pt\tymax=80pt",
            rf"\begin{{tabulary}}{{\linewidth}}{{{'L' * len(headings)}}}\toprule",
            " & ".join(_MATHEMATICS.get(h) or _wrapped(h) for h in headings) + r" \\ \midrule",
            *_lines(headings, [row for _, row in part]),
            r"\bottomrule\end{tabulary}\end{table*}",
            r"\clearpage" if page % 12 == 11 else "",  # LaTeX holds back only so many floats
        ]
        floats.append("\n".join(lines))
        caption = rf"\centerline{{Table~\ref{{tab:{name}}}, continued.}}"
    return "".join(f"{one}\n" for one in floats)


def _heights(body: pd.DataFrame, setup: pd.DataFrame) -> pd.Series:
    """About how many lines each row takes, with any heading above it."""
    lengths = body.apply(lambda column: column.str.len() + column.str.count(_WIDE))
    widths = lengths.max().clip(8, 21)
    widths = (widths * min(1, _LINE / widths.sum())).clip(lower=7)
    headed = setup.ne(setup.shift()).any(axis=1)
    return (1 + 1.3 * lengths // widths).max(axis=1) + 2 * headed


def _lines(headings: list[str], rows: list[tuple[Any, Any]]) -> Iterator[str]:
    for setup, run in groupby(rows, lambda row: row[0]):
        if setup:
            title = _wrapped("{}, {}, γ = {}".format(*setup))
            box = rf"\rlap{{\parbox[t]{{0.97\linewidth}}{{\raggedright\itshape {title}\strut}}}}"
            yield rf"\addlinespace\multicolumn{{{len(headings)}}}{{l}}{{{box}}} \\"
        for _, texts in run:
            pairs = zip(headings, texts, strict=True)
            cells = (f"${as_latex(t)}$" if h == "Γ(r)" and t else _wrapped(t) for h, t in pairs)
            yield " & ".join(cells) + r" \\"


def figure(name: str, caption: str) -> str:
    size = r"width=\linewidth,height=0.8\textheight,keepaspectratio"
    graphic = rf"\centering\includegraphics[{size}]{{{name}.pdf}}"
    label = rf"\caption{{{escape(caption)}}}\label{{fig:{name}}}"
    return "\n".join([r"\begin{figure*}[htbp]", graphic, label, r"\end{figure*}", ""])


def document(floats: Iterable[str], note: str) -> str:
    """It shows them at a text width of 5.5 inches, with the packages that they need."""
    preamble = [
        r"\documentclass{article}",
        r"\usepackage[T1]{fontenc}",
        r"\usepackage{lmodern,booktabs,graphicx,tabulary}",
        r"\usepackage[textwidth=5.5in,textheight=9in]{geometry}",
        r"\begin{document}",
        escape(note),
    ]
    body = [rf"{text}\clearpage" for text in floats]
    return "\n".join([*preamble, *body, r"\end{document}", ""])
