"""The tables that come straight from the cells."""

from collections.abc import Collection

import pandas as pd

from hbounds.experiment.plan import Plan
from hbounds.reporting import ranking, rows
from hbounds.reporting.collect import collect

_COUNTS = ["train_size", "steps", "train_rows", "hidden", "classes", "eval_rows", "fold"]
_SWITCHES = ["constant", "converged", "fit_interpolates", "fit_certified", "lemma_holds", "shared"]
_NUMBERS = [*rows.ENDS, "clean_error", "bound_lo", "bound_hi", "tightness", "pointwise_bound"]
_NUMBERS += [*rows.ESTIMATES, "regret_bound_lo", "regret_bound_hi", "bound_estimate", "floor"]
_TYPES = {
    **dict.fromkeys(_COUNTS, "Int64"),
    **dict.fromkeys([*_SWITCHES, "vacuous", "lemma_attained", "masked_gradients"], "boolean"),
    **dict.fromkeys(_NUMBERS, "float64"),
}


def long_tables(plan: Plan, only: Collection[str] | None = None) -> dict[str, pd.DataFrame]:
    columns = rows.COLUMNS | {"ranking": ranking.COLUMNS}
    found: dict[str, list[rows.Row]] = {name: [] for name in columns}
    for outcomes in collect(plan, only):
        found["ranking"] += ranking.ranking_rows(outcomes)
        for name, rows_of in rows.ROWS.items():
            found[name] += [row for outcome in outcomes for row in rows_of(outcome)]
    return {
        name: pd.DataFrame(found[name], columns=names).astype(
            {n: _TYPES[n] for n in names if n in _TYPES}
        )
        for name, names in columns.items()
    }
