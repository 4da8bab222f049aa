"""`paper.zip`: every table and figure, with a short document and its appendix."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from hbounds.core.files import atomic
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.paper import latex
from hbounds.reporting.paper.blocks import BlockTable
from hbounds.reporting.paper.setup import setup_paragraph
from hbounds.reporting.paper.tables import PaperTables
from hbounds.reporting.prose.findings import answer
from hbounds.reporting.sweep import Sweep

ARCHIVE = "paper.zip"


def write_archive(sweep: Sweep, tables: PaperTables, drawings: list[Drawing], note: str) -> None:
    """It has no folders, so that each file's LaTeX finds its figure."""
    root = sweep.plan.root
    files: list[Path] = [root / "tables" / "paper" / f"{name}.tex" for name in tables.names]
    for drawing in drawings:
        files += [root / "figures" / f"{drawing.name}.{kind}" for kind in ("tex", "pdf")]
    contents = {file.name: file.read_bytes() for file in files}

    leading = _leading_figures(drawings)
    others = [*tables.long, *(drawing.name for drawing in drawings if drawing not in leading)]
    contents["main.tex"] = latex.document(_main(sweep, tables, leading), note).encode()
    appendix = [r"\appendix", *latex.on_own_pages(map(_input, others))]
    contents["appendix.tex"] = latex.document(appendix, note).encode()

    with atomic(root / ARCHIVE) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in contents.items():  # without a date, so that it is the same each time
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _leading_figures(drawings: list[Drawing]) -> list[Drawing]:
    """The first main figure and learning curve, and those of each number that varies."""
    leading = []
    for section in (Section.MAIN, Section.LEARNING_CURVES):
        leading += [drawing for drawing in drawings if drawing.section is section][:1]
    return leading + [drawing for drawing in drawings if drawing.section is Section.VARIED]


def _main(sweep: Sweep, tables: PaperTables, figures: list[Drawing]) -> Iterator[str]:
    yield r"\section*{Experiments}"
    yield r"\paragraph{Set-up.}" + "\n" + latex.paragraph(setup_paragraph(sweep))
    results = [answer(sweep.tables).text]
    yield r"\paragraph{Results.}" + "\n" + latex.paragraph(" ".join(results))
    if tables.main:
        yield _pointers(tables.main, tables.ranking)
    names = [table.name for table in tables.main[:1]]
    names += [drawing.name for drawing in figures]
    names += [table.name for table in tables.short[1:]]
    for count, name in enumerate(names, start=1):
        yield _input(name) + (r"\clearpage" if count % latex.MOST_WAITING_FLOATS == 0 else "")


def _pointers(main: list[BlockTable], ranking: BlockTable | None) -> str:
    text = rf"Table~\ref{{tab:{main[0].name}}} holds"
    if len(main) > 1:
        text = rf"Tables~\ref{{tab:{main[0].name}}} to~\ref{{tab:{main[-1].name}}} hold"
    text += " the estimation errors against their bounds."
    if ranking:
        text += rf" Table~\ref{{tab:{ranking.name}}} ranks the losses."
    return text


def _input(name: str) -> str:
    return rf"\input{{{name}}}"
