"""Which of a cell's rows of `bounds.csv` stand for it: on the page, in tables and in MLflow."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hbounds.analysis.verdicts import JUDGED
from hbounds.theory.bounds import DISTRIBUTION_BOUND, OWN_BOUNDS, SET_BOUND

BoundRow = Any  # as `DataFrame.itertuples` gives it
_WORST_FIRST = ("violated", "holds", "undecided")


@dataclass(frozen=True)
class CellBounds:
    """Each choice among the `rows` is None if the cell has no such bound."""

    rows: list[BoundRow] = field(default_factory=list)

    @property
    def judged(self) -> list[BoundRow]:
        return [row for row in self.rows if row.verdict in JUDGED]

    @property
    def theorem(self) -> BoundRow | None:
        """The least of the proved theorems."""
        return min(self._proved_theorems, key=lambda row: row.bound_hi, default=None)

    @property
    def finite_sample(self) -> BoundRow | None:
        """The theorem with the least finite-sample bound."""
        rows = [row for row in self._proved_theorems if pd.notna(row.finite_sample_bound)]
        return min(rows, key=lambda row: row.finite_sample_bound, default=None)

    @property
    def _proved_theorems(self) -> list[BoundRow]:
        proved = [row for row in self.judged if row.standing == "proved"]
        return [row for row in proved if row.theorem not in OWN_BOUNDS]

    @property
    def negative(self) -> BoundRow | None:
        """A theorem by which no bound exists."""
        return next((row for row in self.rows if row.verdict == "no_bound" and row.floor > 0), None)

    @property
    def conjecture(self) -> BoundRow | None:
        return next((row for row in self.judged if row.standing == "conjectured"), None)

    def own(self, source: str) -> BoundRow | None:
        """The distribution's or the set's own bound, by its name."""
        return next((row for row in self.judged if row.theorem == source), None)

    def by_kind(self) -> dict[str, BoundRow | None]:
        own = {kind: self.own(source) for source, kind in OWN_BOUNDS.items()}
        return {"theorem": self.theorem, **own, "conjecture": self.conjecture}

    @property
    def decisive(self) -> BoundRow | None:
        """Of the proved and the estimated bounds, the sharpest with the worst verdict."""
        trusted = filter(_is_trusted, self.judged)
        return min(
            trusted, key=lambda b: (_WORST_FIRST.index(b.verdict), looseness(b)), default=None
        )

    @property
    def violated_claims(self) -> list[BoundRow]:
        """The conjectures and the refuted forms that this model violates."""
        return [row for row in self.judged if row.verdict == "violated" and not _is_trusted(row)]


def bounds_by_cell(bounds: pd.DataFrame) -> dict[str, CellBounds]:
    """By the cell's id."""
    by_cell: dict[str, CellBounds] = defaultdict(CellBounds)
    for row in bounds.itertuples():
        by_cell[row.cell_id].rows.append(row)
    return by_cell


def looseness(bound: BoundRow) -> tuple[Any, ...]:
    """Of two that allow the same, the one that knows more of the cell is the sharper."""
    known = [SET_BOUND, DISTRIBUTION_BOUND, bound.theorem].index(bound.theorem)
    return bool(bound.vacuous), bound.basis == "estimate", known


def _is_trusted(bound: BoundRow) -> bool:
    return bound.standing in ("proved", "estimated")
