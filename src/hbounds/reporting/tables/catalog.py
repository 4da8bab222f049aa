"""Every table that a sweep writes."""

from collections.abc import Collection

import pandas as pd

from hbounds.reporting.tables.bounds import BOUNDS
from hbounds.reporting.tables.calibration import CALIBRATION, TIGHTNESS, calibration_tables
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.classes import CLASSES
from hbounds.reporting.tables.comparison import COMPARISON, comparison
from hbounds.reporting.tables.curves import BOUND_CURVES, FRONTIER, ROBUSTNESS, TRAINING_CURVES
from hbounds.reporting.tables.long_tables import long_tables
from hbounds.reporting.tables.ranking import RANKING
from hbounds.reporting.tables.selection import as_methods
from hbounds.reporting.tables.summary import SUMMARY, summary
from hbounds.reporting.tables.theorems import THEOREMS, theorems
from hbounds.store.plan import Plan

# In the manual's order.
TABLES = [
    CELLS,
    BOUNDS,
    SUMMARY,
    COMPARISON,
    THEOREMS,
    RANKING,
    FRONTIER,
    BOUND_CURVES,
    CLASSES,
    ROBUSTNESS,
    TRAINING_CURVES,
    CALIBRATION,
    TIGHTNESS,
]


def all_tables(plan: Plan, only: Collection[str] | None = None) -> dict[str, pd.DataFrame]:
    """By name, from whatever the store holds. With `only`, of the cells that have those ids."""
    tables = long_tables(plan, only) | calibration_tables(plan, plan.jobs.values())
    cells = tables[CELLS.name]
    bounds = tables[BOUNDS.name]
    methods = as_methods(cells, cells, plan.config)
    tables[SUMMARY.name] = summary(methods, bounds, plan.config.confidence)
    tables[THEOREMS.name] = theorems(cells, bounds)
    tables[COMPARISON.name] = comparison(cells, bounds)
    return tables
