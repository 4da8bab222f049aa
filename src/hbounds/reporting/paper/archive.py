"""`paper.zip`: every table and figure, with a document that shows them all."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

from hbounds.core.files import atomic
from hbounds.reporting.paper import latex

ARCHIVE = "paper.zip"


def write_archive(root: Path, tables: Iterable[str], figures: list[str], note: str) -> None:
    """It has no folders, so that each file's LaTeX finds its figure."""
    inputs = [root / "tables" / "paper" / f"{name}.tex" for name in tables]
    inputs += [root / "figures" / f"{name}.tex" for name in figures]
    files = [*inputs, *(root / "figures" / f"{name}.pdf" for name in figures)]
    contents = {file.name: file.read_bytes() for file in files}
    floats = (rf"\input{{{file.stem}}}" for file in inputs)
    contents["main.tex"] = latex.document(floats, note).encode()
    with atomic(root / ARCHIVE) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in contents.items():  # without a date, so that it is the same each time
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
