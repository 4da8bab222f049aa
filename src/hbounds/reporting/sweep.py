"""A sweep's tables under the names that a reader sees, and the parts that the report leads with."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from hbounds.core.settings import short
from hbounds.reporting.naming import renamed, slug
from hbounds.reporting.tables.method_means import METHOD_KEY, method_means
from hbounds.reporting.tables.selection import as_methods
from hbounds.reporting.tables.summary import largest_samples
from hbounds.store.plan import Plan


@dataclass(frozen=True)
class MainResult:
    """One dataset and set at the largest training size: the subject of a main table and figure.

    `name` is a piece of a file's name. `rows` are those of `Sweep.methods`.
    """

    name: str
    title: str
    rows: pd.DataFrame
    has_fits: bool  # whether the set's best model was searched for

    @property
    def caveat(self) -> str:
        """Without a search, R* is taken to be the least risk among the sweep's models."""
        gaps = self.rows[["target_gap_estimate", "surrogate_gap_estimate"]]
        if self.has_fits or not gaps.gt(0).any(axis=None):
            return ""
        return (
            "The set's best model was not searched for, so the estimation errors and their bounds "
            "may be far too low, and the gaps too high."
        )

    def by_threat(self) -> list[pd.DataFrame]:
        return [rows for _, rows in self.rows.groupby(["norm", "gamma"], sort=False)]


@dataclass(frozen=True)
class Sweep:
    """`chosen` has some of the `tables` with only the selected cells, under their methods."""

    plan: Plan
    tables: dict[str, pd.DataFrame]
    chosen: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, plan: Plan, tables: dict[str, pd.DataFrame]) -> "Sweep":
        config = plan.config
        names = ("cells", "comparison", "robustness")
        chosen = {name: as_methods(tables[name], tables["cells"], config) for name in names}
        return cls(plan, renamed(tables, config), renamed(chosen, config))

    @cached_property
    def trained(self) -> pd.DataFrame:
        """The finished cells, without witnesses, at each dataset's largest training size."""
        return largest_samples(_without_witnesses(self.chosen["cells"].query("status == 'ok'")))

    @cached_property
    def methods(self) -> pd.DataFrame:
        """The `method_means`, each with its row of the ranking if it has one."""
        models = _without_witnesses(self.chosen["comparison"])
        means = method_means(models, self.plan.config.confidence)
        ranking = self.tables["ranking"].drop(columns="seeds")
        if means.empty or ranking.empty:  # whose keys have no type to be joined by
            return means.reindex(columns=means.columns.union(ranking.columns, sort=False))
        return means.merge(ranking, how="left", on=METHOD_KEY)

    @cached_property
    def main_results(self) -> list[MainResult]:
        largest = largest_samples(self.methods)
        has_fits = self.plan.config.evaluation.best_in_class
        results = []
        for (dataset, label), rows in largest.groupby(["dataset", "hypothesis_label"], sort=False):
            name = f"{slug(dataset)}-{slug(label)}"
            results.append(MainResult(name, f"{dataset}, {label}", rows, has_fits))
        return results

    def by_dataset(self, cells: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
        """For each dataset and norm: a piece of a file name, a title, and the cells."""
        for (name, norm), rows in cells.groupby(["dataset", "norm"], sort=False):
            if len(self.plan.config.norm) == 1:
                yield slug(name), name, rows
            else:
                yield f"{slug(name)}-l{short(norm)}", f"{name} (ℓ{short(norm)})", rows


def _without_witnesses(table: pd.DataFrame) -> pd.DataFrame:
    return table[~table.dataset.astype(str).str.startswith("witness:")]
