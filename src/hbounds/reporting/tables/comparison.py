"""`comparison.csv`: each model's errors beside each kind of bound on them."""

from collections.abc import Sequence

import pandas as pd

from hbounds.analysis.verdicts import JUDGED
from hbounds.reporting.columns import TableSpec, names
from hbounds.reporting.tables.cells import ESTIMATES, POPULATION
from hbounds.reporting.tables.key import METHOD, SETUP
from hbounds.theory.bounds import OWN_BOUNDS

COMPARISON = TableSpec(
    "comparison",
    "A row for each model. From `cells.csv` it has the population's columns, and both estimation "
    "errors and gaps. From `bounds.csv` it has the finite-sample bound, and the bound and verdict "
    "of the least proved theorem, of the distribution and set bounds, and of your conjecture, "
    "under the prefixes `theorem_`, `distribution_`, `set_` and `conjecture_`.",
)

_KEY = ["cell_id", *names(SETUP), *names(METHOD), "seed", "fold", "target"]
_OF_EACH_BOUND = ["bound_estimate", "bound_lo", "bound_hi", "verdict", "vacuous"]
_FINITE_SAMPLE = ["finite_sample_bound", "finite_sample_rows_estimate"]


def comparison(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    errors_and_gaps = []
    for estimate in names(ESTIMATES):
        quantity = estimate.removesuffix("_estimate")
        errors_and_gaps += [estimate, f"{quantity}_lo", f"{quantity}_hi"]
    table = cells.loc[cells.status == "ok", [*_KEY, *names(POPULATION), *errors_and_gaps]]

    judged = bounds[bounds.verdict.isin(JUDGED)]
    theorems = judged[~judged.theorem.isin(OWN_BOUNDS) & (judged.standing == "proved")]
    least = theorems.sort_values("bound_hi", kind="stable").drop_duplicates("cell_id")
    table = _with_bound(table, "theorem", least, also=["theorem", "variant", "transform"])
    for source, kind in OWN_BOUNDS.items():
        table = _with_bound(table, kind, judged[judged.theorem == source])
    table = _with_bound(table, "conjecture", judged[judged.standing == "conjectured"])

    finite_sample = theorems.groupby("cell_id")[_FINITE_SAMPLE].min()
    return table.merge(finite_sample, how="left", on="cell_id")


def _with_bound(
    table: pd.DataFrame, prefix: str, bounds: pd.DataFrame, also: Sequence[str] = ()
) -> pd.DataFrame:
    """`bounds` has at most one row for each cell."""
    prefixed = {name: f"{prefix}_{name}" for name in _OF_EACH_BOUND}
    beside = bounds[["cell_id", *also, *_OF_EACH_BOUND]].rename(columns=prefixed)
    return table.merge(beside, how="left", on="cell_id")
