"""The tables for reading and for a paper: short headings, each with its meaning, and text cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import pandas as pd

from hbounds.analysis.ranking import FEW_SEEDS, ONE_SEED
from hbounds.analysis.verdicts import JUDGED
from hbounds.core.settings import short
from hbounds.reporting.columns import NUMBER, TableSpec, names
from hbounds.reporting.paper.blocks import DisplayColumn
from hbounds.reporting.prose import wording
from hbounds.reporting.prose.wording import (
    estimated,
    marked,
    number,
    percent,
    result_name,
    target_risk,
)
from hbounds.reporting.tables.bounds import BOUNDS
from hbounds.reporting.tables.calibration import TIGHTNESS
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.key import SETUP
from hbounds.reporting.tables.ranking import RANKING
from hbounds.reporting.tables.theorems import CAUSE_GROUPS, THEOREMS
from hbounds.theory.bounds import DISTRIBUTION_BOUND, SET_BOUND

FAMILY_TABLES = {"max": "table1_max", "sum": "table2_sum", "constrained": "table3_constrained"}
FAMILY_NAMES = {
    "table1_max": "Max losses",
    "table2_sum": "Sum losses",
    "table3_constrained": "Constrained losses",
    "table4_other": "Other losses",
}
MEANS = "Means over seeds and any folds; ± is the standard deviation, and ≈ marks an estimate."
_OVER_SEEDS = (
    "the population's risks and estimation errors, with confidence intervals in ( ); then, on the "
    f"evaluation points, the errors, gaps and bounds, with certain intervals in [ ]. {MEANS}"
)
TITLES = {
    "theorem_record": "Each result, and its verdicts over the cells that it applies to.",
    "loss_ranking": "Losses ranked by error, in %, or by mean cost where the dataset says so. "
    "Means over seeds; with several, ± is their standard deviation.",
    "robust_accuracy": "Robust accuracy: in %, as means over seeds, ± the standard error over the "
    "evaluation rows. The true robust accuracy lies between the certified and the attacked.",
    "handed_over": "Abstention and deferral: the share of the rows that is handed over, and the "
    "error on the rest, in % and over all seeds and folds.",
    **{name: f"{family}: {_OVER_SEEDS}" for name, family in FAMILY_NAMES.items()},
    "best_curves": "Each bound against the numerically best curve, at γ = 0 and on a complete set, "
    "which is one whose scores can be any real numbers at each point.",
}


# The parts into which a family's table is cut, since it is too wide for a page.
OF_POPULATION = "population"
OF_ERRORS = "errors"
OF_THEOREMS = "theorems"
OF_OWN_BOUNDS = "own_bounds"


def declared(
    table: TableSpec, name: str, text: Callable[[Any], object] | None = None, note: str = ""
) -> DisplayColumn:
    """With the heading and meaning that the table declares, and a `note` on how it is shown."""
    column = table.column(name)
    meaning = f"{column.meaning} {note}".strip().replace("`", "")
    plain = _number(name) if column.type is NUMBER else attrgetter(name)
    return DisplayColumn(column.heading or name, meaning, text or plain)


@dataclass(frozen=True)
class Readable:
    columns: list[DisplayColumn]
    frame: pd.DataFrame

    @classmethod
    def of(cls, rows: Any, columns: list[DisplayColumn]) -> "Readable":
        rows = list(rows)
        if any(getattr(row, "chosen", "") for row in rows) and LOSS in columns:
            place = columns.index(LOSS) + 1
            columns = [*columns[:place], CHOSEN, *columns[place:]]
        cells = [[column.text(row) for column in columns] for row in rows]
        return cls(columns, pd.DataFrame(cells, columns=[c.heading for c in columns], dtype=str))


def _text(value: Any) -> str:
    return "" if pd.isna(value) else short(value)


def _number(name: str, digits: int = 3) -> Callable[[Any], str]:
    return lambda row: number(getattr(row, name), digits)


LOSS = declared(CELLS, "loss")
CHOSEN = declared(CELLS, "chosen")
KEY = [
    DisplayColumn(
        "Dataset", "With any training size n, and any other target.", wording.dataset_name
    ),
    declared(CELLS, "hypothesis_label"),
    DisplayColumn("γ", "The adversary's radius; ℓ∞ unless another norm is named.", wording.threat),
    LOSS,
]
_SPLIT = ["target_estimation_error", "surrogate_estimation_error", "target_gap", "surrogate_gap"]


def _of_population(quantity: str) -> DisplayColumn:
    text = partial(wording.of_population, name=quantity)
    return declared(CELLS, f"population_{quantity}_estimate", text)


POPULATION = [
    _of_population("target_estimation_error"),
    _of_population("surrogate_estimation_error"),
]
POPULATION_RISKS = [_of_population("target_risk"), _of_population("surrogate_risk")]
OPTIMIZATION_ERROR = declared(
    CELLS, "optimization_error", lambda row: wording.at_least(row.optimization_error)
)
BOUND = BOUNDS.column("bound_lo").meaning
OWN_BOUND = (
    "What the sharpest Γ for these evaluation points allows the target's estimation error to be. "
    "Every loss has one."
)
SET_BOUND_MEANING = (
    "A bound for these points and this set. It does not pay for the gap that is proved of a convex "
    "loss on a linear set with a finite W, or where unlike points are within reach of each other."
)
VERDICT = (
    "It holds, is violated, or is undecided where the intervals overlap. A vacuous bound allows "
    "the worst possible error."
)
_RESULT = DisplayColumn(
    "Result",
    "A theorem by its number in the paper. A printed form is false from 3 classes on, a repaired "
    "one corrects it, and a derived one is proved in the manual.",
    result_name,
)
_TRANSFORM = declared(BOUNDS, "transform")


def split_columns(ends: bool = True) -> list[DisplayColumn]:
    """Both estimation errors and both gaps, each as its estimate with its interval."""
    return [
        declared(CELLS, f"{name}_lo", partial(estimated, name=name, ends=ends)) for name in _SPLIT
    ]


def _beside(summary: pd.DataFrame) -> Iterator[Any]:
    """A row for each other result of a setup and loss, or one if none, with its `own` bound."""
    groups: dict[Any, list[Any]] = {}
    for row in summary.itertuples():
        groups.setdefault(
            tuple(str(getattr(row, key)) for key in (*names(SETUP), "loss")), []
        ).append(row)
    for rows in groups.values():
        own = next((row for row in rows if row.theorem == DISTRIBUTION_BOUND), None)
        of_set = next((row for row in rows if row.theorem == SET_BOUND), None)
        others = [row for row in rows if row is not own and row is not of_set]
        for row in others or [own or of_set]:
            blank = dict.fromkeys(("theorem", "transform", "bound_lo"), None) if not others else {}
            yield SimpleNamespace(**row._asdict() | blank, own=own, of_set=of_set)


def _family(summary: pd.DataFrame, ends: bool) -> Readable:
    def bound(row: Any) -> str:
        return "none exists" if row.standing == "negative" else estimated(row, "bound", ends)

    def is_judged(row: Any) -> bool:
        return pd.notna(row.theorem) and row.verdict in JUDGED

    def tightness(row: Any) -> str:
        text = wording.interval(row.tightness, row.tightness, row.tightness_std, 2)
        return marked(text, row.tightness_basis) if is_judged(row) else ""

    def with_verdict(name: str, row: Any) -> str:
        own = getattr(row, name)
        return f"{estimated(own, 'bound', ends)}: {wording.verdict_text(own)}" if own else ""

    def in_part(part: str, *columns: DisplayColumn) -> list[DisplayColumn]:
        return [replace(column, part=part) for column in columns]

    def verdict(row: Any) -> str:
        return wording.verdict_text(row) if is_judged(row) else ""

    own_bounds = {"Distribution bound": (OWN_BOUND, "own")}
    if (summary.theorem == SET_BOUND).any():
        own_bounds["Set bound"] = (SET_BOUND_MEANING, "of_set")
    target_error, surrogate_error, *gaps = split_columns(ends)
    columns = [
        *KEY,
        *in_part(OF_POPULATION, *POPULATION, *POPULATION_RISKS),
        *in_part(OF_THEOREMS, _RESULT, _TRANSFORM),
        *in_part(OF_ERRORS, target_error, surrogate_error, OPTIMIZATION_ERROR, *gaps),
        *in_part(OF_THEOREMS, declared(BOUNDS, "bound_lo", bound)),
        *in_part(OF_THEOREMS, declared(BOUNDS, "tightness", tightness)),
        *in_part(OF_THEOREMS, DisplayColumn("Verdict", VERDICT, verdict)),
    ]
    for heading, (meaning, name) in own_bounds.items():
        column = DisplayColumn(heading, f"{meaning} With its verdict.", partial(with_verdict, name))
        columns += in_part(OF_OWN_BOUNDS, column)
    return Readable.of(_beside(summary), columns)


def _theorems(theorems: pd.DataFrame, with_causes: bool) -> Readable:
    def result(row: Any) -> str:
        return f"{result_name(row)} {_text(row.transform)}".strip()

    def losses(row: Any) -> str:
        return row.losses if (more := row.losses.count(", ")) < 2 else f"{more + 1} losses"

    def standing(row: Any) -> str:
        any_estimated = pd.notna(row.estimated) and row.estimated > 0
        if any_estimated and row.standing != "estimated":
            return f"{row.standing} (estimate)"
        return row.standing

    def tightness(row: Any) -> str:
        return marked(number(row.max_tightness, 2), row.max_tightness_basis)

    def vacuous(row: Any) -> str:
        if pd.isna(row.vacuous_share):
            return ""
        share = f"{row.vacuous_share:.0%}"
        counts = {cause: getattr(row, f"vacuous_by_{cause}") for cause in CAUSE_GROUPS}
        causes = ", ".join(f"{cause} {count}" for cause, count in counts.items() if count)
        return f"{share} ({causes})" if causes and with_causes else share

    columns = [
        DisplayColumn("Result", _RESULT.meaning, result),
        declared(THEOREMS, "standing", standing),
        declared(THEOREMS, "losses", losses),
        declared(THEOREMS, "cells"),
        *[declared(THEOREMS, verdict) for verdict in JUDGED],
        declared(THEOREMS, "max_tightness", tightness, "≈ marks an estimate."),
        declared(THEOREMS, "floor_shown"),
        declared(THEOREMS, "vacuous_share", vacuous, "The causes are in brackets."),
    ]
    return Readable.of(theorems.itertuples(), columns)


def _ranking(ranking: pd.DataFrame) -> Readable:
    def standing(row: Any) -> str:
        notes = {"attack only": "attack only", ONE_SEED: "one seed", FEW_SEEDS: "few seeds"}
        found = (f" ({notes[key]})" for key in (row.basis, row.caveat) if key in notes)
        return row.standing + "".join(found)

    def balanced(row: Any) -> str:
        ends = f"{percent(row.balanced_error_ci_low)} to {percent(row.balanced_error_ci_high)}"
        return marked(f"{percent(row.balanced_error)} ({ends})", row.basis)

    def error(row: Any) -> str:
        return target_risk(row, row.error_lo, row.error_hi, row.seed_std)

    columns = [
        *KEY,
        declared(RANKING, "standing", standing),
        DisplayColumn("Error at γ", "The target's risk; ± is that of what attacks found.", error),
        declared(RANKING, "behind_leader", wording.behind, "With a confidence interval."),
        declared(
            RANKING,
            "standard_error",
            lambda r: marked(target_risk(r, r.standard_error), r.basis),
        ),
        DisplayColumn(
            "Clean",
            "The top class's error with no adversary, in %.",
            lambda r: percent(r.clean_error),
        ),
        DisplayColumn(
            "Balanced",
            "In %, with classes weighed equally and a confidence interval.",
            balanced,
        ),
        declared(
            RANKING,
            "majority_error",
            lambda r: target_risk(r, r.majority_error),
        ),
    ]
    return Readable.of(ranking.itertuples(), columns)


def _accuracies(ranking: pd.DataFrame) -> Readable:
    def text(kind: str, row: Any) -> str:
        value, error = (getattr(row, f"{kind}_accuracy{part}") for part in ("", "_standard_error"))
        return percent(value, std=error)

    columns = [
        declared(RANKING, f"{kind}_accuracy", partial(text, kind))
        for kind in ("clean", "attacked", "certified")
    ]
    rows = ranking.query("gamma > 0").dropna(subset="clean_accuracy")
    return Readable.of(rows.itertuples(), [*KEY, *columns])


def _handed_over(ranking: pd.DataFrame) -> Readable:
    columns = [
        DisplayColumn("Mean cost", "The target's risk.", lambda r: target_risk(r, r.error_hi)),
        declared(RANKING, "abstention_rate", lambda r: percent(r.abstention_rate)),
        declared(RANKING, "kept_error", lambda r: percent(r.kept_error)),
        DisplayColumn(
            "Error on all", "If it handed nothing over.", lambda r: percent(r.clean_error)
        ),
    ]
    return Readable.of(ranking.dropna(subset="abstention_rate").itertuples(), [*KEY, *columns])


def _tightness(tightness: pd.DataFrame) -> Readable:
    columns = [
        LOSS,
        declared(TIGHTNESS, "classes"),
        _RESULT,
        _TRANSFORM,
        declared(TIGHTNESS, "tightness"),
        declared(TIGHTNESS, "search", lambda row: _text(row.search).replace("_", " ")),
        declared(TIGHTNESS, "exponent", _number("exponent", 1)),
        declared(TIGHTNESS, "floor"),
        declared(TIGHTNESS, "minimal_risk"),
    ]
    return Readable.of(tightness.itertuples(), columns)


def for_reading(tables: dict[str, pd.DataFrame], ends: bool = True) -> dict[str, Readable]:
    """The tables named in `TITLES` that have rows. Without `ends` they are brief, for a paper."""
    summary = tables["summary"]
    families = summary.family.map(FAMILY_TABLES).fillna("table4_other")
    shown = {
        "theorem_record": _theorems(tables["theorems"], ends),
        "loss_ranking": _ranking(tables["ranking"]),
        "robust_accuracy": _accuracies(tables["ranking"]),
        "handed_over": _handed_over(tables["ranking"]),
        "best_curves": _tightness(tables["tightness"]),
        **{str(name): _family(rows, ends) for name, rows in summary.groupby(families)},
    }
    return {name: shown[name] for name in TITLES if name in shown and len(shown[name].frame)}
