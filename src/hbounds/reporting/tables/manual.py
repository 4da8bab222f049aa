"""docs/tables.md, from the declarations: `python -m hbounds.reporting.tables.manual`."""

import textwrap
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from hbounds.reporting.columns import Column, TableSpec, names
from hbounds.reporting.tables.catalog import TABLES
from hbounds.reporting.tables.cells import CELLS

_PAGE = Path(__file__).parents[4] / "docs" / "tables.md"
_WIDTH = 120
_INTRODUCTION = """\
# The tables' columns

<!-- Written by `python -m hbounds.reporting.tables.manual`. Edit src/hbounds/reporting/tables/. -->

Each table is in `tables/<name>.csv`, and with exact types in `tables/parquet/`. [columns.md](columns.md) defines the
quantities and the verdicts. H is the cell's hypothesis set, and the error is the target's risk. A value that does not
apply is empty."""  # noqa: E501


def page() -> str:
    return "\n\n".join([_INTRODUCTION, *map(_section, TABLES)]) + "\n"


def _section(table: TableSpec) -> str:
    """Only `cells.csv` explains its key, which the other tables borrow from."""
    text = table.meaning
    if table is not CELLS and table.key:
        text += f" It starts with {_listed(table.key)}."
    paragraph = textwrap.fill(text, _WIDTH, break_long_words=False, break_on_hyphens=False)
    parts = [f"## {table.name}.csv", paragraph]
    if table.columns:
        parts.append(_markdown_table(table.all_columns if table is CELLS else table.columns))
    return "\n\n".join(parts)


def _markdown_table(columns: Iterable[Column]) -> str:
    """Neighbours with one meaning, such as the two ends of an interval, share a line."""
    lines = ["| Column | Type | Meaning |", "|---|---|---|"]
    for _, neighbours in groupby(columns, lambda column: (column.type, column.meaning)):
        alike = list(neighbours)
        first = alike[0]
        meaning = first.meaning.replace("|", r"\|").replace("*", r"\*")
        if first.see:
            meaning += f" [More]({first.see})"
        lines.append(f"| {_listed(alike)} | {first.type.name.lower()} | {meaning} |")
    return "\n".join(lines)


def _listed(columns: Iterable[Column]) -> str:
    return ", ".join(f"`{name}`" for name in names(columns))


if __name__ == "__main__":
    _PAGE.write_text(page(), encoding="utf-8")
