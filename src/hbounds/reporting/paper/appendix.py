"""The long tables, cut to the width of a page or a screen."""

from dataclasses import dataclass
from itertools import groupby

from hbounds.reporting.paper import display
from hbounds.reporting.paper.blocks import Block, BlockTable
from hbounds.reporting.paper.display import KEY, TITLES, Readable

_SETUP = [column.heading for column in KEY[:3]]


@dataclass(frozen=True)
class Part:
    """A long table, or some of its columns."""

    name: str
    caption: str
    table: Readable

    def in_blocks(self) -> BlockTable:
        """The rows of one setup come under one heading."""
        setup = [heading for heading in _SETUP if heading in self.table.frame]
        blocks = []
        rows = self.table.frame.to_numpy().tolist()
        for key, run in groupby(rows, lambda row: row[: len(setup)]):
            heading = "{}, {}, γ = {}".format(*key) if key else ""
            blocks.append(Block(heading, [row[len(setup) :] for row in run]))
        return BlockTable(self.name, self.caption, self.table.columns[len(setup) :], blocks)


def parts(name: str, table: Readable, confidence: float) -> list[Part]:
    """A loss family's table becomes four. Any other stays one."""
    if name not in display.FAMILY_NAMES:
        return [Part(name, TITLES[name], table)]
    bounds = "each theorem's bound on the target's estimation error, with certain intervals."
    if table.frame["Γ(r)"].str.contains("psi_inverse").any():
        bounds += " Ψ is the result's least surrogate regret at each target regret."
    captions = {
        display.OF_POPULATION: (
            f"estimation errors and risks on new data, with {100 * confidence:g}% confidence "
            "intervals. Where an estimate cannot be trusted, there is only the interval."
        ),
        display.OF_ERRORS: (
            "estimation errors and gaps on the evaluation points, with certain intervals."
        ),
        display.OF_THEOREMS: bounds,
        display.OF_OWN_BOUNDS: "the bounds that are for these evaluation points, with verdicts.",
    }
    found = []
    for part, caption in captions.items():
        label = name if part == display.OF_THEOREMS else f"{name}_{part}"
        caption = f"{display.FAMILY_NAMES[name]}: {caption} {display.MEANS}"
        found.append(Part(label, caption, _columns_of(part, table)))
    return [part for part in found if len(part.table.frame)]


def _columns_of(part: str, table: Readable) -> Readable:
    """After those that name a row. Rows that are then repeated or empty are left out."""
    columns = [column for column in table.columns if column.part in ("", part)]
    frame = table.frame[[column.heading for column in columns]].drop_duplicates()
    values = frame[[column.heading for column in columns if column.part]]
    return Readable(columns, frame[values.ne("").any(axis=1)])
