"""`comparison.csv` with a row for each setup and method: what the main table and figure show."""

import pandas as pd

from hbounds.evaluation.results import ESTIMATE
from hbounds.reporting.columns import names
from hbounds.reporting.tables.cells import ESTIMATES
from hbounds.reporting.tables.comparison import BOUND_KINDS
from hbounds.reporting.tables.key import SETUP
from hbounds.reporting.tables.over_seeds import complete_means, population_means
from hbounds.theory.bounds import FALSE_AS_PRINTED

METHOD_KEY = [*names(SETUP), "target", "loss"]  # a loss's name as shown has its way of training


def method_means(comparison: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """Numbers are means over the seeds and folds. A flag is set if any of the models has it."""
    numbers = [*names(ESTIMATES), "worst_regret", "finite_sample_bound"]
    numbers += ["target_estimation_error_lo", "target_estimation_error_hi"]
    flags = {}
    for kind in BOUND_KINDS:
        numbers += [f"{kind}_bound_{part}" for part in ("estimate", "lo", "hi")]
        verdict = comparison[f"{kind}_verdict"]
        is_estimate = comparison[f"{kind}_basis"] == ESTIMATE
        flags[f"{kind}_vacuous"] = comparison[f"{kind}_vacuous"].fillna(False).astype(bool)
        flags[f"{kind}_violated"] = verdict == "violated"
        flags[f"{kind}_uncertain"] = (verdict == "undecided") | is_estimate
    is_altered = comparison.variant.isin(["repaired", "sharper"])
    is_false = comparison.theorem.isin(FALSE_AS_PRINTED)
    flags["repaired"] = is_altered & is_false
    flags["extended"] = is_altered & ~is_false

    methods = comparison.assign(**flags).groupby(METHOD_KEY, sort=False, dropna=False)
    parts = [
        methods.agg(seeds=("seed", "nunique"), models=("seed", "size")),
        methods[["theorem", "no_bound_by"]].agg(_distinct),
        methods[list(flags)].any(),
        complete_means(comparison, METHOD_KEY, numbers),
        population_means(comparison, METHOD_KEY, confidence),
    ]
    return pd.concat(parts, axis=1).reset_index()


def _distinct(names: pd.Series) -> str:
    return ", ".join(names.dropna().unique())
