"""`theorems.csv`: each result's record over all the cells that it speaks of."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from hbounds.analysis import vacuity
from hbounds.analysis.verdicts import JUDGED
from hbounds.evaluation.results import ESTIMATE
from hbounds.losses.spec import split
from hbounds.reporting.columns import (
    COUNT,
    INTEGER,
    NUMBER,
    TEXT,
    Column,
    TableSpec,
    ValueType,
    names,
)
from hbounds.reporting.tables.bounds import RESULT
from hbounds.theory.general import TOLERANCE

# The causes that each of the columns `vacuous_by_…` counts.
CAUSE_GROUPS = {
    "loss": [vacuity.LOSS],
    "gap": [vacuity.GAP],
    "training": [vacuity.TRAINING],
    "either": [vacuity.GAP_OR_TRAINING, vacuity.NO_FIT],
    "both": [vacuity.GAP_AND_TRAINING],
}
_UNNUMBERED = 1000  # a place after all the paper's results


@dataclass(frozen=True)
class ResultRecord:
    """`rows` has its verdict on each cell. Unless it `is_lemma`, they are rows of `bounds`."""

    theorem: str
    rows: pd.DataFrame
    variant: str = "printed"
    standing: str = "proved"
    losses: str = "any"
    transform: str | None = None
    is_lemma: bool = False

    @cached_property
    def applicable(self) -> pd.DataFrame:
        return self.rows[self.rows.verdict != "not_applicable"]

    @cached_property
    def judged(self) -> pd.DataFrame:
        return self.rows[self.rows.verdict.isin(JUDGED)]

    @cached_property
    def informative(self) -> pd.DataFrame:
        """Trained models on which the bound is not vacuous."""
        return self.judged[~self.judged.vacuous.astype(bool) & ~_is_witness(self.judged)]

    @cached_property
    def tightest(self) -> pd.DataFrame:
        """One row, or none."""
        return (
            self.judged.dropna(subset="tightness").sort_values("tightness", kind="stable").tail(1)
        )

    @property
    def floor_shown(self) -> float:
        """For a negative result, the most target regret of a cell with no surrogate regret."""
        rows = self.applicable
        optimal = rows[(rows.standing == "negative") & (rows.surrogate_regret_hi <= TOLERANCE)]
        return optimal.target_regret_lo.max()


def _is_witness(rows: pd.DataFrame) -> pd.Series:
    return rows.dataset.str.startswith("witness:") & (rows.hypothesis == "witness")


def _verdict_count(verdict: str, meaning: str) -> Column[ResultRecord]:
    def count(record: ResultRecord) -> int:
        return int((record.rows.verdict == verdict).sum())

    return Column(verdict, COUNT, meaning, count, heading=verdict.capitalize())


def _of_bound(
    name: str,
    value_type: ValueType,
    meaning: str,
    value: Callable[[ResultRecord], Any],
    heading: str = "",
) -> Column[ResultRecord]:
    """A column that is empty for a lemma."""
    column = Column(name, value_type, meaning, value, heading=heading)
    return column.via(lambda record: None if record.is_lemma else record)


def _cause_count(group: str) -> Column[ResultRecord]:
    return _of_bound(
        f"vacuous_by_{group}",
        INTEGER,
        "The vacuous cells, by their `vacuous_because`. `both` is the gap and the training, and "
        "`either` is where those two cannot be told apart.",
        lambda record: int(record.judged.vacuous_because.isin(CAUSE_GROUPS[group]).sum()),
    )


THEOREMS = TableSpec(
    "theorems",
    "A row for each result, and for each conjecture.",
    key=RESULT,
    columns=[
        Column("transform", TEXT, "A conjecture's Γ.", lambda record: record.transform),
        Column(
            "losses",
            TEXT,
            "The losses that it speaks of.",
            lambda record: record.losses,
            heading="Losses",
        ),
        Column(
            "cells",
            COUNT,
            "The cells that meet its conditions. A cell is one trained model.",
            lambda record: len(record.applicable),
            heading="Cells",
        ),
        Column(
            "witnesses",
            COUNT,
            "How many of them are witnesses, which are built and not trained.",
            lambda record: int(_is_witness(record.applicable).sum()),
        ),
        _verdict_count("holds", "The cells on which it holds."),
        _verdict_count("violated", "The cells on which it fails."),
        _verdict_count("undecided", "The cells whose intervals leave it open."),
        _verdict_count("no_bound", "The cells for which it says that no bound exists."),
        _verdict_count("not_applicable", "The cells that do not meet its conditions."),
        _of_bound(
            "estimated",
            INTEGER,
            "The verdicts that are estimates.",
            lambda record: int((record.judged.basis == ESTIMATE).sum()),
        ),
        _of_bound(
            "max_tightness",
            NUMBER,
            "The most target regret over what it allows; above 1 it fails.",
            lambda record: record.tightest.tightness.max(),
            heading="Top tightness",
        ),
        _of_bound(
            "max_tightness_basis",
            TEXT,
            "That cell's `tightness_basis`.",
            lambda record: "".join(record.tightest.tightness_basis),
        ),
        _of_bound(
            "floor_shown",
            NUMBER,
            "For a negative result, the most target regret with no surrogate regret.",
            lambda record: record.floor_shown,
            heading="Floor shown",
        ),
        _of_bound(
            "vacuous_share",
            NUMBER,
            "How often it allows the worst error.",
            lambda record: record.judged.vacuous.astype(float).mean(),
            heading="Vacuous",
        ),
        *[_cause_count(group) for group in CAUSE_GROUPS],
        _of_bound(
            "non_vacuous_trained",
            INTEGER,
            "The trained models on which it is not vacuous.",
            lambda record: len(record.informative),
        ),
        _of_bound(
            "non_vacuous_real",
            INTEGER,
            "How many of those are on data that are not wholly synthetic.",
            lambda record: int((record.informative.data_kind != "synthetic").sum()),
        ),
    ],
)


def theorems(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    evaluated = cells[cells.status == "ok"]
    of_cells = evaluated[["cell_id", "data_kind", "target_regret_lo", "surrogate_regret_hi"]]
    verdicts = bounds.merge(of_cells, on="cell_id")

    records = list(_listed_results(verdicts))
    records += [record for record in _general_theorems(verdicts) if len(record.rows)]
    records += [record for record in _lemmas(evaluated) if len(record.rows)]
    rows = []
    for record in sorted(records, key=_paper_order):
        rows += THEOREMS.rows(record, [record])
    return THEOREMS.frame(rows)


def _listed_results(verdicts: pd.DataFrame) -> Iterator[ResultRecord]:
    """Those that `bounds.csv` has rows for."""
    verdicts = verdicts[verdicts.standing != "none"]
    # Conjectures share a name, but each is a claim of its own about one loss.
    verdicts = verdicts.assign(claim=verdicts.loss.where(verdicts.standing == "conjectured", ""))
    for key, rows in verdicts.groupby([*names(RESULT), "claim"], sort=False):
        theorem, variant, standing, claim = map(str, key)
        if claim:
            yield ResultRecord(theorem, rows, variant, standing, claim, rows["transform"].max())
        else:
            losses = dict.fromkeys(split(loss)[0] for loss in rows.loss.unique())
            yield ResultRecord(theorem, rows, variant, standing, ", ".join(losses))


def _general_theorems(verdicts: pd.DataFrame) -> Iterator[ResultRecord]:
    """They apply to a cell through its tightest proved Γ that meets their premise."""
    met = verdicts[(verdicts.premise == "holds") & (verdicts.standing == "proved")]
    met = met.sort_values("tightness", ascending=False, kind="stable").drop_duplicates("cell_id")
    for psi_form, gamma_form, rows in (
        ("Theorem 1", "Theorem 2", met),
        ("Theorem 4", "Theorem 5", met[met.gamma == 0]),
        ("Theorem 12", "Theorem 13", met[met.gamma > 0]),
    ):
        yield ResultRecord(psi_form, rows.assign(verdict=rows.psi_verdict))
        yield ResultRecord(gamma_form, rows)


def _lemmas(cells: pd.DataFrame) -> Iterator[ResultRecord]:
    tested = cells[cells.lemma_attained.notna()]  # elsewhere no member was built to test them
    tested = tested.assign(verdict=tested.lemma_holds.map({True: "holds", False: "violated"}))
    yield ResultRecord("Lemma 3", tested[tested.gamma == 0], is_lemma=True)
    yield ResultRecord("Lemma 11", tested[tested.gamma > 0], is_lemma=True)


def _paper_order(record: ResultRecord) -> tuple[int, str, bool]:
    """By number, and the printed form before the others."""
    number = re.search(r"\d+$", record.theorem)
    place = int(number[0]) if number else _UNNUMBERED
    return place, record.theorem, record.variant != "printed"
