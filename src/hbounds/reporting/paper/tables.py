"""All the tables for a reader, and their files in `tables/paper/`."""

from dataclasses import dataclass

import pandas as pd

from hbounds.reporting.paper import appendix, display, formats, latex
from hbounds.reporting.paper.blocks import BlockTable
from hbounds.reporting.paper.brief_ranking import brief_ranking
from hbounds.reporting.paper.display import Readable
from hbounds.reporting.paper.main_table import main_table
from hbounds.reporting.paper.varied_table import varied_table
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.varied import varied_numbers


@dataclass(frozen=True)
class PaperTables:
    """The `long` ones have every row, and the others are short. Each number has a `varied` one."""

    main: list[BlockTable]
    varied: list[BlockTable]
    ranking: BlockTable | None
    long: dict[str, Readable]

    @classmethod
    def of(cls, sweep: Sweep) -> "PaperTables":
        main = [main_table(result) for result in sweep.main_results]
        varied = [varied_table(number) for number in varied_numbers(sweep)]
        return cls(main, varied, brief_ranking(sweep), display.for_reading(sweep.tables))

    @property
    def short(self) -> list[BlockTable]:
        ranking = [self.ranking] if self.ranking else []
        return [*self.main, *self.varied, *ranking]

    @property
    def names(self) -> list[str]:
        return [*(table.name for table in self.short), *self.long]


def paper_files(sweep: Sweep, tables: PaperTables, note: str) -> dict[str, str | bytes]:
    """By name. Each that has room for it starts with the `note`."""
    frames = {table.name: table.frame for table in tables.short}
    frames |= {name: table.frame for name, table in tables.long.items()}
    floats = {table.name: latex.table(table) for table in tables.short}
    for name, brief in display.for_reading(sweep.tables, ends=False).items():
        parts = appendix.parts(name, brief, sweep.plan.config.confidence)
        floats[name] = "".join(latex.table(part.in_blocks()) for part in parts)

    files: dict[str, str | bytes] = {}
    for name, frame in frames.items():
        files[f"{name}.csv"] = formats.as_csv(frame)
        files[f"{name}.md"] = f"{note}\n\n{formats.as_markdown(frame)}".lstrip()
        files[f"{name}.tex"] = (f"% {note}\n" if note else "") + floats[name]
    for table in tables.short:
        files[f"{table.name}.md"] = f"{files[f'{table.name}.md']!s}\n{_explained(table)}\n"
    if frames:
        files["all.tex"] = latex.document(latex.on_own_pages(floats.values()), note)
        files["all.xlsx"] = formats.as_workbook(_sheets(sweep, tables))
    return files


def _explained(table: BlockTable) -> str:
    return formats.markdown_text(f"{table.caption} {table.notes}".strip())


def _sheets(sweep: Sweep, tables: PaperTables) -> dict[str, pd.DataFrame]:
    """The main tables share a sheet, since a sheet's name has at most 31 characters."""
    sheets = {}
    if tables.main:
        titles = [result.title for result in sweep.main_results]
        stacked = pd.concat([table.frame for table in tables.main], keys=titles, names=["Table"])
        sheets["errors_and_bounds"] = stacked.reset_index("Table").fillna("")
    return sheets | {name: table.frame for name, table in tables.long.items()}
