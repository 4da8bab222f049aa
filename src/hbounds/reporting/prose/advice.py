"""What a practitioner asks of one setup: which losses to use, and which to avoid."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from hbounds.analysis.ranking import NO_BETTER_THAN_CONSTANT
from hbounds.evaluation.results import CERTIFIED
from hbounds.reporting.prose import wording
from hbounds.reporting.prose.wording import BOUND_NAMES, in_words, risk_phrase, with_unit
from hbounds.reporting.sweep import MainResult
from hbounds.targets.catalog import TARGETS

# Of two that are equal, the one that holds for more data comes first.
_PROVED_KINDS = ("theorem", "distribution", "set")
_KINDS = ("set", "distribution", "theorem", "conjecture")  # as in the main table
_AMONG_SETS = {"tied": "another set may do better", "worse": "another set's error is lower"}
_MOST_NAMED = 3  # of the losses that are as good, in a sentence


@dataclass(frozen=True)
class Advice:
    """From the rows of `Sweep.methods` for one dataset, set and adversary, best first."""

    rows: list[Any]

    @classmethod
    def for_each_threat(cls, result: MainResult) -> list["Advice"]:
        ranked = [rows.dropna(subset="rank") for rows in result.by_threat()]
        return [cls(list(rows.sort_values("rank").itertuples())) for rows in ranked if len(rows)]

    @property
    def leader(self) -> Any:
        return self.rows[0]

    @property
    def adversary(self) -> str:
        return wording.adversary(self.leader)

    @property
    def any_is_useful(self) -> bool:
        return self.leader.standing != NO_BETTER_THAN_CONSTANT

    @property
    def use(self) -> str:
        leader = self.leader
        if not self.any_is_useful:
            baseline = risk_phrase(leader, leader.majority_error)
            return f"no loss is shown to beat the best constant prediction, which has {baseline}"
        text = f"{leader.loss}, with {risk_phrase(leader, leader.error_lo, leader.error_hi)}"
        if leader.basis != CERTIFIED:
            text += " by the attack alone"
        if leader.chosen:
            text += f", and {leader.chosen} chosen on validation"
        return text

    @property
    def on_new_data(self) -> str:
        """The leader's upper limit, which allows for its having been picked."""
        unit = "%" if TARGETS[self.leader.target].is_rate else ""
        limit = wording.upper_end(self.leader, self.leader.error_ci_high)
        return f"its models have at most {limit}{unit} on new data"

    @property
    def among_sets(self) -> str:
        """How its leader stands against those of the other sets, if that is not the best."""
        return _AMONG_SETS.get(self.leader.set_standing, "")

    @property
    def as_good(self) -> list[Any]:
        """The one-standard-error rule (Breiman and others, 1984), among those that are tied."""
        margin = self.leader.standard_error
        return [row for row in self.rows if row.standing == "tied" and row.behind_leader <= margin]

    @property
    def unclear(self) -> list[Any]:
        """Those that are further behind, though luck could explain it."""
        as_good = {row.loss for row in self.as_good}
        return [row for row in self.rows if row.standing == "tied" and row.loss not in as_good]

    @property
    def avoid(self) -> list[Any]:
        """The worst first."""
        if not self.any_is_useful:
            return []
        bad = ("worse", NO_BETTER_THAN_CONSTANT)
        return [row for row in reversed(self.rows) if row.standing in bad]

    @property
    def best_guarantee(self) -> str:
        """The least bound on the target's estimation error that is proved, and is not vacuous."""
        candidates = []
        for kind in _PROVED_KINDS:
            candidates += [(kind, row) for row in self.rows if _is_guarantee(kind, row)]
        if not candidates:
            return ""
        kind, row = min(candidates, key=lambda candidate: round(_bound(*candidate), 9))
        source = row.theorem if kind == "theorem" else _named(kind)
        bound = with_unit(row, _bound(kind, row))
        return f"{row.loss}: estimation error up to ≈{bound}, by {source}"

    @property
    def in_brief(self) -> str:
        if not self.any_is_useful:
            return f"{self.use}."
        text = f"use {self.use}."
        count = len(self.as_good)
        if count > _MOST_NAMED:
            text += f" As good: {count} other losses."
        elif count:
            text += f" As good: {in_words(row.loss for row in self.as_good)}."
        if self.avoid:
            losses = in_words(f"{row.loss} ({wording.why_avoid(row)})" for row in self.avoid)
            text += f" Avoid {losses}."
        return text


def _named(kind: str) -> str:
    return BOUND_NAMES[kind] if kind == "conjecture" else f"the {BOUND_NAMES[kind]}"


def _bound(kind: str, row: Any) -> float:
    return getattr(row, f"{kind}_bound_estimate")


def _is_guarantee(kind: str, row: Any) -> bool:
    doubts = [getattr(row, f"{kind}_{flag}") for flag in ("vacuous", "violated", "uncertain")]
    return pd.notna(_bound(kind, row)) and not any(doubts)


def distance_to_bounds(result: MainResult) -> str:
    """How far each kind of bound lies above the measured error, over a main table's rows."""
    rows = result.rows
    first = next(rows.itertuples())
    measured = rows.target_estimation_error_estimate
    if len(rows) == 1:
        return _of_one_row(first)
    ratios = {}
    for kind in _KINDS:
        ratio = (rows[f"{kind}_bound_estimate"] / measured.where(measured > 0)).median()
        if pd.notna(ratio):
            ratios[kind] = ratio
    text = f"The measured estimation error is typically {with_unit(first, measured.median())}."
    if not ratios:
        return text
    phrases = [f"{_rounded(ratio)} for {_named(kind)}" for kind, ratio in ratios.items()]
    return f"{text} A bound is typically higher by a factor of {in_words(phrases)} (all medians)."


def _of_one_row(row: Any) -> str:
    measured = with_unit(row, row.target_estimation_error_estimate)
    text = f"The measured estimation error is {measured}."
    kinds = [kind for kind in _KINDS if pd.notna(_bound(kind, row))]
    phrases = [f"{_named(kind)} is {with_unit(row, _bound(kind, row))}" for kind in kinds]
    return f"{text} {in_words(phrases).capitalize()}." if phrases else text


def _rounded(ratio: float) -> str:
    return f"{ratio:,.{0 if ratio >= 10 else 1}f}"
