"""The central table: each model's estimation errors and gaps, beside the bounds on them."""

import pandas as pd

from hbounds.reporting.rows import METHOD, SETUP
from hbounds.reporting.summaries import JUDGED
from hbounds.theory.bounds import DISTRIBUTION_BOUND

MEASURED = ("target_estimation_error", "target_gap", "surrogate_estimation_error", "surrogate_gap")
_PARTS = ("estimate", "lo", "hi")


def comparison(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    """Of the proved theorems that apply to a model, the one with the least bound is shown."""
    measured = [f"{name}_{part}" for name in MEASURED for part in _PARTS]
    table = cells.loc[
        cells.status == "ok", ["cell_id", *SETUP, *METHOD, "seed", "fold", "target", *measured]
    ]
    judged = bounds[bounds.verdict.isin(JUDGED)]
    own = judged.theorem == DISTRIBUTION_BOUND
    theorems = judged[~own & (judged.standing == "proved")].sort_values("bound_hi", kind="stable")
    for name, rows, extra in (
        ("theorem", theorems.drop_duplicates("cell_id"), ["theorem", "variant", "transform"]),
        ("distribution", judged[own], []),
    ):
        named = {c: f"{name}_{c}" for c in (*(f"bound_{p}" for p in _PARTS), "verdict", "vacuous")}
        rows = rows[["cell_id", *extra, *named]].rename(columns=named)
        table = table.merge(rows, "left", "cell_id")
    return table
