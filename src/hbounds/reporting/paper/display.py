"""The tables for reading and for a paper: short headings, each with its meaning, and text cells."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import pandas as pd

from hbounds.core.settings import short
from hbounds.reporting.prose import wording
from hbounds.reporting.prose.wording import (
    estimated,
    marked,
    number,
    percent,
    result_name,
    target_risk,
)
from hbounds.reporting.tables.entrant import ACCURACIES
from hbounds.reporting.tables.ranking import FEW_SEEDS, ONE_SEED
from hbounds.reporting.tables.rows import SETUP
from hbounds.reporting.tables.summaries import BLAMED, JUDGED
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


@dataclass(frozen=True)
class Column:
    heading: str
    meaning: str
    text: Callable[[Any], object]  # of a row
    in_paper: bool = True


@dataclass(frozen=True)
class Readable:
    columns: list[Column]
    frame: pd.DataFrame

    @classmethod
    def of(cls, rows: Any, columns: list[Column]) -> "Readable":
        rows = list(rows)
        if any(getattr(row, "chosen", "") for row in rows) and LOSS in columns:
            place = columns.index(LOSS) + 1
            columns = [*columns[:place], CHOSEN, *columns[place:]]
        cells = [[_text(column.text(row)) for column in columns] for row in rows]
        return cls(columns, pd.DataFrame(cells, columns=[c.heading for c in columns], dtype=str))


def _text(value: Any) -> str:
    return "" if pd.isna(value) else short(value)


def _number(name: str, digits: int = 3) -> Callable[[Any], str]:
    return lambda row: number(getattr(row, name), digits)


LOSS = Column("Loss", "The surrogate that the model was trained on.", attrgetter("loss"))
CHOSEN = Column("Chosen", "The values with the least validation risk.", attrgetter("chosen"))
KEY = [
    Column("Dataset", "With any training size n, and any other target.", wording.dataset_name),
    Column(
        "Set",
        "The hypothesis set H: the models that training chooses from.",
        attrgetter("hypothesis_label"),
    ),
    Column("γ", "The adversary's radius; ℓ∞ unless another norm is named.", wording.threat),
    LOSS,
]
_MEANINGS = {
    "target_estimation_error": (
        "Target est. error",
        "The model's error on the evaluation points, less the least in H.",
    ),
    "surrogate_estimation_error": (
        "Surrogate est. error",
        "The model's surrogate risk on the evaluation points, less the least in H.",
    ),
    "target_gap": (
        "Target gap",
        "The minimizability gap: the least error in H, less what choosing the best member anew at "
        "each point would give.",
    ),
    "surrogate_gap": (
        "Surrogate gap",
        "The least surrogate risk in H, less what the best member at each point would give.",
    ),
}
_IN_POPULATION = "With its confidence interval. Where a fit interpolates, there is no estimate."
POPULATION = [
    Column(
        f"Population {side} est. error",
        f"The model's {risk} on new data, less the least in H. {_IN_POPULATION}",
        partial(wording.of_population, name=f"{side}_estimation_error"),
    )
    for side, risk in (("target", "error"), ("surrogate", "surrogate risk"))
]
POPULATION_RISKS = [
    Column(
        f"Population {side} risk",
        "On new data, with its confidence interval.",
        partial(wording.of_population, name=f"{side}_risk"),
    )
    for side in ("target", "surrogate")
]
BOUND = (
    "What the result allows the target's estimation error to be: Γ(surrogate est. error + "
    "surrogate gap) − target gap."
)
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
_RESULT = Column(
    "Result",
    "A theorem by its number in the paper. A printed form is false from 3 classes on, a repaired "
    "one corrects it, and a derived one is proved in the manual.",
    result_name,
)
_TRANSFORM = Column(
    "Γ(r)",
    "The most target regret at a surrogate regret of r. psi_inverse is the inverse of the result's "
    "Ψ, the least surrogate regret at each target regret, where that has no closed form.",
    attrgetter("transform"),
)


def split_columns(ends: bool = True) -> list[Column]:
    return [Column(*texts, partial(estimated, name=n, ends=ends)) for n, texts in _MEANINGS.items()]


def _beside(summary: pd.DataFrame) -> Iterator[Any]:
    """A row for each other result of a setup and loss, or one if none, with its `own` bound."""
    groups: dict[Any, list[Any]] = {}
    for row in summary.itertuples():
        groups.setdefault(tuple(str(getattr(row, key)) for key in (*SETUP, "loss")), []).append(row)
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

    share = "The target regret over what the result allows; 1 is equality."
    columns = [
        *(*KEY, *POPULATION, *POPULATION_RISKS, _RESULT, _TRANSFORM, *split_columns(ends)),
        Column("Bound", BOUND, bound),
        Column("Tightness", share, tightness, in_paper=False),
        Column("Verdict", VERDICT, lambda row: wording.verdict_text(row) if is_judged(row) else ""),
        Column(
            "Distribution bound", f"{OWN_BOUND} With its verdict.", partial(with_verdict, "own")
        ),
    ]
    if (summary.theorem == SET_BOUND).any():
        meaning = f"{SET_BOUND_MEANING} With its verdict."
        columns.append(Column("Set bound", meaning, partial(with_verdict, "of_set")))
    return Readable.of(_beside(summary), columns)


def _theorems(theorems: pd.DataFrame, with_causes: bool) -> Readable:
    def result(row: Any) -> str:
        return f"{result_name(row)} {_text(row.transform)}".strip()

    def losses(row: Any) -> str:
        return row.losses if (more := row.losses.count(", ")) < 2 else f"{more + 1} losses"

    def standing(row: Any) -> str:
        guessed = row.standing != "estimated" and row.estimated > 0
        return f"{row.standing} (estimate)" if guessed else row.standing

    def vacuous(row: Any) -> str:
        counts = {c: getattr(row, f"vacuous_by_{c}") for c in BLAMED}
        causes = ", ".join(
            f"{cause} {n:.0f}" for cause, n in counts.items() if n > 0 and with_causes
        )
        return (
            ""
            if pd.isna(row.vacuous_share)
            else f"{row.vacuous_share:.0%} ({causes})".removesuffix(" ()")
        )

    columns = [
        Column("Result", _RESULT.meaning, result),
        Column("Standing", "What is known of it. A negative result: no bound exists.", standing),
        Column("Losses", "Those that it speaks of.", losses),
        Column(
            "Cells",
            "Those that meet its conditions. A cell is one trained model.",
            attrgetter("cells"),
        ),
        Column("Holds", "Those on which it holds.", attrgetter("holds")),
        Column("Violated", "Those on which it fails.", attrgetter("violated")),
        Column("Undecided", "Those whose intervals leave it open.", attrgetter("undecided")),
        Column(
            "Top tightness",
            "The most target regret over what it allows; above 1 it fails. ≈ marks an estimate.",
            lambda r: marked(number(r.max_tightness, 2), r.max_tightness_basis),
        ),
        Column(
            "Floor shown",
            "The most target regret with no surrogate regret.",
            _number("floor_shown"),
        ),
        Column("Vacuous", "How often it allows the worst error, and the causes.", vacuous),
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
        Column("Standing", "Worse only by a paired test against the leader.", standing),
        Column("Error at γ", "The target's risk; ± is that of what attacks found.", error),
        Column(
            "Test s.e.",
            "Its standard error as an estimate of the population's.",
            lambda r: marked(target_risk(r, r.standard_error), r.basis),
        ),
        Column(
            "Clean",
            "The top class's error with no adversary, in %.",
            lambda r: percent(r.clean_error),
        ),
        Column(
            "Balanced",
            "In %, with classes weighed equally and a confidence interval.",
            balanced,
        ),
        Column(
            "Best constant",
            "Of one decision for all rows.",
            lambda r: target_risk(r, r.majority_error),
        ),
    ]
    return Readable.of(ranking.itertuples(), columns)


def _accuracies(ranking: pd.DataFrame) -> Readable:
    def text(kind: str, row: Any) -> str:
        value, error = (getattr(row, f"{kind}_accuracy{part}") for part in ("", "_standard_error"))
        return percent(value, std=error)

    meanings = "With no adversary.", "What no attack broke.", "What is proved robust."
    pairs = zip(ACCURACIES, meanings, strict=True)
    columns = [Column(kind.capitalize(), meaning, partial(text, kind)) for kind, meaning in pairs]
    rows = ranking.query("gamma > 0").dropna(subset="clean_accuracy")
    return Readable.of(rows.itertuples(), [*KEY, *columns])


def _handed_over(ranking: pd.DataFrame) -> Readable:
    columns = [
        Column("Mean cost", "The target's risk.", lambda r: target_risk(r, r.error_hi)),
        Column("Handed over", "To any further action.", lambda r: percent(r.abstention_rate)),
        Column("Error on the rest", "Where it predicts a class.", lambda r: percent(r.kept_error)),
        Column("Error on all", "If it handed nothing over.", lambda r: percent(r.clean_error)),
    ]
    return Readable.of(ranking.dropna(subset="abstention_rate").itertuples(), [*KEY, *columns])


def _tightness(tightness: pd.DataFrame) -> Readable:
    columns = [
        LOSS,
        Column("Classes", "Their number, c.", attrgetter("classes")),
        *(_RESULT, _TRANSFORM),
        Column("Tightness found", "The most t/Γ(r) that a search found.", _number("tightness")),
        Column(
            "Search", "Refuted if that is above 1.", lambda r: _text(r.search).replace("_", " ")
        ),
        Column(
            "Exponent (estimate)", "Near 0, r grows as t to this power.", _number("exponent", 1)
        ),
        Column("Floor found", "The most target regret t at r = 0.", _number("floor")),
        Column(
            "C*", "Where C*, the least risk at one point, comes from.", attrgetter("minimal_risk")
        ),
    ]
    return Readable.of(tightness.itertuples(), columns)


def for_reading(tables: dict[str, pd.DataFrame], ends: bool = True) -> dict[str, Readable]:
    """The tables named in `TITLES` that have rows. Without `ends` they are brief, for a paper."""
    summary = tables["summary"]
    names = summary.family.map(FAMILY_TABLES).fillna("table4_other")
    shown = {
        "theorem_record": _theorems(tables["theorems"], ends),
        "loss_ranking": _ranking(tables["ranking"]),
        "robust_accuracy": _accuracies(tables["ranking"]),
        "handed_over": _handed_over(tables["ranking"]),
        "best_curves": _tightness(tables["tightness"]),
        **{str(name): _family(rows, ends) for name, rows in summary.groupby(names)},
    }
    return {name: shown[name] for name in TITLES if name in shown and len(shown[name].frame)}
