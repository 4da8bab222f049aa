"""The tables that come straight from the cells."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

import pandas as pd

from hbounds.analysis.robustness_curve import robustness_curve
from hbounds.reporting.columns import Row, TableSpec
from hbounds.reporting.tables.bounds import BOUNDS
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.classes import CLASSES, class_results
from hbounds.reporting.tables.collect import collect
from hbounds.reporting.tables.curves import BOUND_CURVES, FRONTIER, ROBUSTNESS, TRAINING_CURVES
from hbounds.reporting.tables.outcome import Outcome
from hbounds.reporting.tables.ranking import RANKING, SetupRanking, rank_setups, ranking_rows
from hbounds.store.plan import Plan

_TABLES = [CELLS, BOUNDS, CLASSES, ROBUSTNESS, FRONTIER, BOUND_CURVES, TRAINING_CURVES, RANKING]


def long_tables(plan: Plan, only: Collection[str] | None = None) -> dict[str, pd.DataFrame]:
    """By name. With `only`, of the cells that have those ids."""
    rows: dict[str, list[Row]] = defaultdict(list)
    by_dataset = groupby(collect(plan, only), lambda outcomes: outcomes[0].cell.dataset.name)
    for _, sets in by_dataset:
        rankings: list[SetupRanking] = []
        for outcomes in sets:
            rankings += rank_setups(outcomes)
            for outcome in outcomes:
                for table, sources in _sources(outcome):
                    rows[table.name] += table.rows(outcome, sources)
        rows[RANKING.name] += ranking_rows(rankings)
    return {table.name: table.frame(rows[table.name]) for table in _TABLES}


def _sources(outcome: Outcome) -> list[tuple[TableSpec, Iterable[Any]]]:
    """Each table, with what this cell's rows in it are read from."""
    return [
        (CELLS, [outcome]),
        (BOUNDS, outcome.assessment.verdicts),
        (CLASSES, class_results(outcome)),
        (ROBUSTNESS, robustness_curve(outcome.by_gamma).items()),
        (FRONTIER, outcome.assessment.frontier),
        (BOUND_CURVES, outcome.assessment.bound_curves),
        (TRAINING_CURVES, outcome.training["curve"] if outcome.measured else []),
    ]
