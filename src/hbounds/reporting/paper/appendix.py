"""The long tables, cut to the width of a page."""

from itertools import groupby

from hbounds.reporting.paper import display
from hbounds.reporting.paper.blocks import Block, BlockTable, DisplayColumn
from hbounds.reporting.paper.display import KEY, TITLES, Readable

_SETUP = [column.heading for column in KEY[:3]]


def paper_tables(name: str, readable: Readable, confidence: float) -> list[BlockTable]:
    """A loss family's table becomes three. Any other stays one."""
    if name not in display.FAMILY_NAMES:
        return [_in_blocks(name, TITLES[name], readable, readable.columns)]
    family = display.FAMILY_NAMES[name]
    loss = [column for column in readable.columns if column in (display.LOSS, display.CHOSEN)]

    def part(suffix: str, caption: str, group: str) -> BlockTable:
        columns = [column for column in readable.columns if column.part == group]
        caption = f"{family}: {caption} {display.MEANS}"
        return _in_blocks(name + suffix, caption, readable, loss + columns)

    bounds = "bounds on the target's estimation error, with certain intervals."
    if readable.frame["Γ(r)"].str.contains("psi_inverse").any():
        bounds += " Ψ is the result's least surrogate regret at each target regret."
    population = (
        f"estimation errors and risks on new data, with {100 * confidence:g}% confidence "
        "intervals. Where an estimate cannot be trusted, there is only the interval."
    )
    errors = "estimation errors and gaps on the evaluation points, with certain intervals."
    parts = [
        part("_population", population, display.OF_POPULATION),
        part("_errors", errors, display.OF_ERRORS),
        part("", bounds, display.OF_BOUNDS),
    ]
    return [table for table in parts if table.blocks]


def _in_blocks(
    name: str, caption: str, readable: Readable, columns: list[DisplayColumn]
) -> BlockTable:
    """The rows of one setup come under one heading. Repeated and empty rows are left out."""
    setup = [heading for heading in _SETUP if heading in readable.frame]
    columns = [column for column in columns if column.heading not in setup]
    headings = [column.heading for column in columns]
    frame = readable.frame[setup + headings].drop_duplicates()
    frame = frame[frame[headings[1:]].ne("").any(axis=1)]

    blocks = []
    for key, rows in groupby(frame.to_numpy().tolist(), lambda row: row[: len(setup)]):
        heading = "{}, {}, γ = {}".format(*key) if key else ""
        blocks.append(Block(heading, [row[len(setup) :] for row in rows]))
    return BlockTable(name, caption, columns, blocks)
