"""`summary.csv`: the columns of `cells.csv` and `bounds.csv`, as means over seeds and folds."""

import pandas as pd

from hbounds.evaluation.results import ATTACK_ONLY, ESTIMATE
from hbounds.reporting.columns import InSummary, TableSpec, names
from hbounds.reporting.tables.bounds import RESULT
from hbounds.reporting.tables.cells import CELLS, POPULATION
from hbounds.reporting.tables.key import METHOD, SETUP
from hbounds.reporting.tables.over_seeds import population_means

SUMMARY = TableSpec(
    "summary",
    "A row for each setup, method and result that applies. It has the worst verdict, and means of "
    "the columns of `cells.csv` and `bounds.csv` over its `models`, which are its `seeds` times "
    "its folds. Each `_std` is the standard deviation of an estimate or of a lower end. The "
    "population's intervals are for the mean over all seeds that might be drawn, so they also "
    "allow for the seeds' spread.",
)

_METHOD_KEY = [*names(SETUP), *names(METHOD), "family", "target", "chosen"]
_RESULT_KEY = [*names(RESULT), "transform"]
_WORST_FIRST = ["violated", "undecided", "holds", "no_bound", "not_applicable"]
_BOUND_MEANS = [
    "bound_estimate",
    "bound_lo",
    "bound_hi",
    "regret_bound_lo",
    "regret_bound_hi",
    "tightness",
    "vacuous",
]
_BOUND_STDS = ["bound_estimate", "bound_lo", "tightness"]
_BASES = ["basis", "tightness_basis"]


def summary(cells: pd.DataFrame, bounds: pd.DataFrame, confidence: float) -> pd.DataFrame:
    evaluated = cells[cells.status == "ok"]
    # Folds may select candidates that meet different results, but a risk is over all the folds.
    # So the two halves are averaged apart.
    by_method = _by_method(evaluated, confidence)
    return _by_result(evaluated, bounds).merge(by_method, how="left", on=_METHOD_KEY)


def largest_samples(table: pd.DataFrame) -> pd.DataFrame:
    """The rows at each dataset's largest training size."""
    size = table.train_size.fillna(0)
    return table[size == size.groupby(table.dataset).transform("max")]


def _by_method(cells: pd.DataFrame, confidence: float) -> pd.DataFrame:
    """The columns that declare a place in the summary, with the population's first."""
    population = names(POPULATION)
    averaged = [column for column in CELLS.columns if column.summary is not InSummary.NOTHING]
    averaged.sort(key=lambda column: column.name not in population)
    with_std = [column for column in averaged if column.summary is InSummary.MEAN_AND_STD]

    cells = cells.astype(dict.fromkeys(names(averaged), float))
    methods = cells.groupby(_METHOD_KEY, sort=False, dropna=False)
    means = methods[names(averaged)].mean()
    means[population] = population_means(cells, _METHOD_KEY, confidence)[population].to_numpy()
    stds = methods[names(with_std)].std().rename(columns=_std_name)
    return pd.concat([means, stds], axis=1).reset_index()


def _by_result(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    """A cell to which no result applies keeps a row, whose result is empty."""
    wanted = ["cell_id", *_RESULT_KEY, "verdict", *_BASES, *_BOUND_MEANS]
    applicable = bounds.loc[bounds.verdict != "not_applicable", wanted]
    rows = cells[["cell_id", "seed", *_METHOD_KEY]].merge(applicable, how="left", on="cell_id")
    rows = rows.astype(dict.fromkeys(_BOUND_MEANS, float))
    rows["verdict"] = rows.verdict.fillna("not_applicable").map(_WORST_FIRST.index)

    results = rows.groupby([*_METHOD_KEY, *_RESULT_KEY], sort=False, dropna=False)
    parts = [
        results.agg(seeds=("seed", "nunique"), models=("seed", "size")),
        results.verdict.min().map(lambda place: _WORST_FIRST[place]),
        results[_BOUND_MEANS].mean(),
        results[_BOUND_STDS].std().rename(columns=_std_name),
        results[_BASES].agg(_weakest_basis),
    ]
    return pd.concat(parts, axis=1).reset_index()


def _std_name(name: str) -> str:
    return name.removesuffix("_lo") + "_std"


def _weakest_basis(bases: pd.Series) -> str:
    present = set(bases)
    for basis in (ATTACK_ONLY, ESTIMATE):
        if basis in present:
            return basis
    return bases.iloc[0]
