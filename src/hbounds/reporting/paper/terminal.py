"""What a sweep prints at its end: the first main table, and the verdict."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tabulate import tabulate

from hbounds.data.remarks import counted
from hbounds.reporting.paper.blocks import Block, BlockTable
from hbounds.reporting.prose.findings import Finding

_WIDTH = 100
_MOST_ROWS = 28  # with the headings and the verdict, about 40 lines
_LINES_AROUND_TABLE = 8  # its caption, headings and notes


def closing_summary(
    main: list[BlockTable], findings: Iterable[Finding], varied: Sequence[BlockTable] = ()
) -> str:
    """The first table of a `varied` number follows the first `main` one, if both are short."""
    parts = ["\n".join(_table(main[0], others=len(main) - 1))] if main else []
    if varied and _rows(main[0]) + _rows(varied[0]) <= _MOST_ROWS - _LINES_AROUND_TABLE:
        parts.append("\n".join(_table(varied[0], others=len(varied) - 1)))
    return "\n\n".join([*parts, as_text(findings)])


def _rows(table: BlockTable) -> int:
    return sum(len(block.rows) for block in table.blocks)


def as_text(findings: Iterable[Finding]) -> str:
    lines = []
    for finding in findings:
        lines += textwrap.wrap(finding.text, _WIDTH, subsequent_indent="  ")
        if finding.command:
            lines.append(f"    {finding.command}")
    return "\n".join(lines) + "\n"


def _table(table: BlockTable, others: int) -> Iterator[str]:
    blocks = _first_rows(table.blocks)
    rows = [row for block in blocks for row in block.rows]
    headings = [column.heading for column in table.columns]
    alignment = ["right" if column.flush_right else "left" for column in table.columns]
    # As a row, the headings are not padded, and the table stays within 100 columns.
    text = tabulate([headings, *rows], colalign=alignment, disable_numparse=True)
    rule, heading, *body = text.splitlines()

    yield from textwrap.wrap(table.caption, _WIDTH)
    yield _upper_headings(table, rule)
    yield heading
    lines = iter(body)
    for block in blocks:
        yield f"── {block.heading} ".ljust(len(rule), "─")
        yield from (next(lines) for _ in block.rows)

    left_out = _rows(table) - len(rows)
    more = [f"{left_out} more rows"] if left_out else []
    more += [counted(others, "more such table")] if others else []
    ending = f" The report has {' and '.join(more)}." if more else ""
    yield from textwrap.wrap((table.notes + ending).strip(), _WIDTH)


def _first_rows(blocks: list[Block]) -> list[Block]:
    """The first block, cut short if need be, and as many whole ones as fit after it."""
    kept = [Block(blocks[0].heading, blocks[0].rows[:_MOST_ROWS])]
    for block in blocks[1:]:
        if sum(len(one.rows) for one in [*kept, block]) > _MOST_ROWS:
            break
        kept.append(block)
    return kept


def _upper_headings(table: BlockTable, rule: str) -> str:
    """Each ends above its last column. The `rule` has a run of dashes for each column."""
    runs = iter(rule.split())
    line = ""
    end = -2
    for group, count in table.groups:
        end += sum(len(next(runs)) + 2 for _ in range(count))
        line += f"  {group}".rjust(end - len(line))
    return line.rstrip()
