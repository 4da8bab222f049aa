"""The population's columns, as means over the seeds and folds.

A model's confidence interval allows for the luck of the evaluation rows. A mean over seeds stands
for the method, and so its interval must allow for the luck of the seeds as well.
"""

import numpy as np
import pandas as pd
import scipy

from hbounds.reporting.columns import names
from hbounds.reporting.tables.cells import POPULATION
from hbounds.targets.catalog import TARGETS


def complete_means(models: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """Indexed by the `keys`. A mean is empty unless all its models have a value."""
    groups = models.astype(dict.fromkeys(columns, float)).groupby(keys, sort=False, dropna=False)
    is_complete = groups[columns].count().eq(groups.size(), axis="index")
    return groups[columns].mean().where(is_complete)


def population_means(models: pd.DataFrame, keys: list[str], confidence: float) -> pd.DataFrame:
    """Each end moves outwards by Student's half-width for its own mean over the seeds.

    The `keys` include the target. No end passes what its quantity can be.
    """
    columns = names(POPULATION)
    means = complete_means(models, keys, columns)

    by_seed = complete_means(models, [*keys, "seed"], columns).reset_index()
    seeds = by_seed.groupby(keys, sort=False, dropna=False)
    quantiles = scipy.special.stdtrit(seeds.size().to_numpy() - 1, (1 + confidence) / 2)
    # One seed has no spread, and nor has an infinite end.
    half_widths = seeds[columns].sem().mul(quantiles, axis=0).fillna(0.0)

    is_rate = np.array([TARGETS[name].is_rate for name in seeds.target.first()], dtype=bool)
    for name in columns:
        half_width = half_widths[name].to_numpy()
        if name.endswith("_hi"):
            ceiling = np.where(is_rate & ("_target_" in name), 1.0, np.inf)
            means[name] = np.minimum(means[name] + half_width, np.maximum(means[name], ceiling))
        elif name.endswith("_lo"):
            is_non_negative = seeds[name].min().to_numpy() >= 0  # only a user's loss may not be
            floor = np.where(is_non_negative, 0.0, -np.inf)
            means[name] = np.maximum(means[name] - half_width, floor)
    return means
