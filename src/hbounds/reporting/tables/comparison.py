"""`comparison.csv`: each model's errors beside each kind of bound on them."""

import pandas as pd

from hbounds.reporting.columns import TableSpec, names
from hbounds.reporting.tables.cell_bounds import BoundRow, CellBounds, bounds_by_cell
from hbounds.reporting.tables.cells import ESTIMATES, POPULATION
from hbounds.reporting.tables.key import METHOD, SETUP

COMPARISON = TableSpec(
    "comparison",
    "A row for each model. From `cells.csv` it has the population's columns, and both estimation "
    "errors and gaps. From `bounds.csv` it has the finite-sample bound, and the bound and verdict "
    "of the least proved theorem, of the distribution and set bounds, and of your conjecture, "
    "under the prefixes `theorem_`, `distribution_`, `set_` and `conjecture_`. `no_bound_by` is a "
    "theorem that says that no bound exists.",
)
BOUND_KINDS = list(CellBounds().by_kind())

_KEY = ["cell_id", *names(SETUP), *names(METHOD), "seed", "fold", "target"]
_OF_THEOREM = ["theorem", "variant", "transform"]
_OF_EACH_BOUND = ["bound_estimate", "bound_lo", "bound_hi", "verdict", "vacuous", "basis"]
_FINITE_SAMPLE = ["finite_sample_bound", "finite_sample_rows_estimate"]


def comparison(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    errors_and_gaps = []
    for estimate in names(ESTIMATES):
        quantity = estimate.removesuffix("_estimate")
        errors_and_gaps += [estimate, f"{quantity}_lo", f"{quantity}_hi"]
    of_cells = [*_KEY, *names(POPULATION), *errors_and_gaps, "worst_regret"]
    table = cells.loc[cells.status == "ok", of_cells]

    by_cell = bounds_by_cell(bounds).values()
    by_kind = [of_cell.by_kind() for of_cell in by_cell]
    for kind in BOUND_KINDS:
        columns = {name: name for name in _OF_THEOREM} if kind == "theorem" else {}
        columns |= {name: f"{kind}_{name}" for name in _OF_EACH_BOUND}
        table = _beside(table, bounds, [chosen[kind] for chosen in by_kind], columns)
    negative = [of_cell.negative for of_cell in by_cell]
    table = _beside(table, bounds, negative, {"theorem": "no_bound_by"})
    finite_sample = [of_cell.finite_sample for of_cell in by_cell]
    return _beside(table, bounds, finite_sample, {name: name for name in _FINITE_SAMPLE})


def _beside(
    table: pd.DataFrame, bounds: pd.DataFrame, rows: list[BoundRow | None], columns: dict[str, str]
) -> pd.DataFrame:
    """With some `columns` of some `rows` of the bounds, under new names. A cell has at most one."""
    chosen = bounds.loc[[row.Index for row in rows if row], ["cell_id", *columns]]
    return table.merge(chosen.rename(columns=columns), how="left", on="cell_id")
