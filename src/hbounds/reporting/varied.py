"""A number that varies over a sweep: of a dataset, a set or a loss.

It is read from the names that the lists give, such as `tail:imbalance=10` or `gce:q=0.5`. A key
that is chosen by `select` is in no name, and so does not count.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from hbounds.evaluation.results import ATTACK_ONLY
from hbounds.reporting.naming import slug
from hbounds.reporting.prose import wording
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.tables.summary import largest_samples
from hbounds.targets.catalog import TARGETS

_NAMES = ("dataset", "hypothesis_label", "loss")
_SETTING = re.compile(r"[:,](\w+)=(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)(?=[,\s]|$)")


@dataclass(frozen=True, eq=False)
class VariedNumber:
    """The `key` of the entry called `owner`, whose names are in the tables' `column`.

    `cells` and `methods` are the rows of `Sweep.trained` and `Sweep.methods` that have the number.
    There it is the column `value`, and is left out of the name.
    """

    column: str
    owner: str
    key: str
    cells: pd.DataFrame
    methods: pd.DataFrame

    @property
    def name(self) -> str:
        """A piece of a file's name."""
        return f"{slug(self.owner)}-{slug(self.key)}"

    @property
    def title(self) -> str:
        return f"the {self.key} of {self.owner}"

    @property
    def is_in_percent(self) -> bool:
        return TARGETS[self.cells.target.iloc[0]].is_rate

    @property
    def quantity(self) -> str:
        """What the target's risk is called, with its unit."""
        name = TARGETS[self.cells.target.iloc[0]].quantity
        return f"{name} in %" if self.is_in_percent else name

    @property
    def compared(self) -> str:
        """The column whose names get a line each: the losses, unless the number is a loss's."""
        return "dataset" if self.column == "loss" else "loss"

    def settings(self, rows: pd.DataFrame) -> pd.Series:
        """All that tells these rows apart, but for the number and what is compared."""
        others = [name for name in _NAMES if name != self.compared]
        names = rows[others].agg(", ".join, axis=1)
        if not self.cells.gamma.any() and self.cells.norm.nunique() == 1:
            return names
        return names + ". " + [wording.adversary(row) for row in rows.itertuples()]

    @cached_property
    def errors(self) -> pd.DataFrame:
        """The target's risk for each `setting`, `line` and `value`: its `mean` and `std` by seed.

        A model's risk is the certified end if it has one. `attacked` says that some model has not.
        """
        cells = self.cells
        is_attacked = cells.error_basis == ATTACK_ONLY
        models = cells.assign(
            setting=self.settings(cells),
            line=cells[self.compared],
            error=cells.target_risk_lo.where(is_attacked, cells.target_risk_hi),
            attacked=is_attacked,
        )
        keys = ["setting", "line", "value", "target"]
        seeds = models.groupby([*keys, "seed"], sort=False).agg(
            {"error": "mean", "attacked": "any"}
        )
        means = seeds.groupby(keys, sort=False).agg(
            mean=("error", "mean"), std=("error", "std"), attacked=("attacked", "any")
        )
        return means.reset_index()


def varied_numbers(sweep: Sweep) -> Iterator[VariedNumber]:
    """Each that takes two values or more while the rest of its entry stays the same."""
    cells = sweep.trained
    methods = largest_samples(sweep.methods)
    for column in _NAMES:
        numbers = pd.DataFrame(
            [number for name in cells[column].unique() for number in _numbers_in(name)],
            columns=["name", "owner", "key", "value", "rest"],
        )
        varies = numbers.groupby(["key", "rest"]).value.transform("nunique") > 1
        for (owner, key), names in numbers[varies].groupby(["owner", "key"], sort=False):
            by_name = names.set_index("name")
            yield VariedNumber(
                column=column,
                owner=owner,
                key=key,
                cells=_with_values(cells, column, by_name),
                methods=_with_values(methods, column, by_name),
            )


def _numbers_in(name: str) -> Iterator[tuple[str, str, str, float, str]]:
    """For each number: the name, its owner, the key, the value, and the name without it."""
    owner = re.split(r":\w+=", name)[0]
    for setting in _SETTING.finditer(name):
        before = name[: setting.start()]
        after = name[setting.end() :]
        if before == owner:  # it was the first, so the next takes its colon
            after = re.sub(r"^,(?=\w+=)", ":", after)
        yield name, owner, setting[1], float(setting[2]), before + after


def _with_values(rows: pd.DataFrame, column: str, by_name: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows[column].isin(by_name.index)]
    names = rows[column]
    return rows.assign(value=names.map(by_name.value), **{column: names.map(by_name.rest)})
