"""Choosing each method's candidate on the validation part. Nothing here reads a test risk."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from hbounds.config.grid import Config
from hbounds.config.methods import Method, candidate
from hbounds.data.remarks import counted
from hbounds.reporting.tables.outcome import Outcome


def choose(outcomes: list[Outcome], select: Sequence[str]) -> None:
    """In each fold, by the mean over the seeds. Of equals, the one that is listed first."""
    methods: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for outcome in (one for one in outcomes if one.cell.validated):
        cell = outcome.cell
        folds = methods[outcome.method, cell.train_size, cell.gamma]
        folds[cell.data_id][candidate(cell, select)].append(outcome)
    for folds in methods.values():
        kept = [min(one.items(), key=lambda pair: _risk(pair[1]))[0] for one in folds.values()]
        counts = Counter(kept).most_common()
        text = "; ".join(f"{name} in {counted(count, 'fold')}" for name, count in counts)
        for best, candidates in zip(kept, folds.values(), strict=True):
            for name, seeds in candidates.items():
                for outcome in seeds:
                    outcome.selected = name == best
                    outcome.chosen = text if len(counts) > 1 else best


def _risk(seeds: list[Outcome]) -> tuple[int, float]:
    """One that failed for a seed comes after those that did not."""
    risks = [one.validation_risk for one in seeds if one.validation_risk is not None]
    return -len(risks), round(math.fsum(risks), 12)


def as_methods(table: pd.DataFrame, cells: pd.DataFrame, config: Config) -> pd.DataFrame:
    """The rows of the selected cells, under their methods' names."""
    if not config.select:
        return table
    table = table[table.cell_id.isin(cells.cell_id[cells.selected])]
    names = [asdict(Method.of(config.cells[key], config.select)) for key in table.cell_id]
    methods = pd.DataFrame(names, table.index, [field.name for field in fields(Method)])
    return table.assign(**methods.astype({"weighted": "boolean"}))
