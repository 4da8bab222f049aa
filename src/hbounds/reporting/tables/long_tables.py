"""The tables that come straight from the cells."""

from collections.abc import Collection
from itertools import chain, groupby

import pandas as pd

from hbounds.reporting.tables import ranking, rows
from hbounds.reporting.tables.collect import collect
from hbounds.store.plan import Plan

_COUNTS = ["train_size", "steps", "train_rows", "hidden", "classes", "eval_rows", "fold"]
_SWITCHES = ["constant", "converged", "fit_interpolates", "fit_certified", "lemma_holds", "shared"]
_SWITCHES += ["weighted", "selected"]
_NUMBERS = [*rows.ENDS, "clean_error", "bound_lo", "bound_hi", "tightness", "pointwise_bound"]
_NUMBERS += [
    *rows.POPULATION,
    *rows.HANDOVER,
    *rows.ESTIMATES,
    "regret_bound_lo",
    "regret_bound_hi",
    "bound_estimate",
    *("floor", "validation_risk"),
    *("finite_sample_bound", "finite_sample_rows_estimate", "target_risk_bound"),
    *(f"{kind}_bound_estimate" for kind in rows.BOUND_KINDS),
]
_TYPES = {
    **dict.fromkeys(_COUNTS, "Int64"),
    **dict.fromkeys([*_SWITCHES, "vacuous", "lemma_attained", "masked_gradients"], "boolean"),
    **dict.fromkeys(_NUMBERS, "float64"),
}


def long_tables(plan: Plan, only: Collection[str] | None = None) -> dict[str, pd.DataFrame]:
    columns = rows.COLUMNS | {"ranking": ranking.COLUMNS}
    found: dict[str, list[rows.Row]] = {name: [] for name in columns}
    for _, sets in groupby(collect(plan, only), lambda outcomes: outcomes[0].cell.dataset.name):
        contests: list[ranking.Contest] = []
        for outcomes in sets:
            contests += ranking.contests(outcomes)
            for name, row in chain.from_iterable(map(rows.rows_of, outcomes)):
                found[name].append(row)
        found["ranking"] += ranking.across_sets(contests)
    frames = {name: pd.DataFrame(found[name], columns=names) for name, names in columns.items()}
    return {n: f.astype({c: _TYPES[c] for c in f if c in _TYPES}) for n, f in frames.items()}
