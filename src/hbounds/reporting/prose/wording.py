"""Numbers, results and verdicts as a reader sees them."""

import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from hbounds.analysis import population, vacuity
from hbounds.core.settings import short
from hbounds.reporting.tables.cell_bounds import CellBounds
from hbounds.targets.catalog import TARGETS
from hbounds.theory.bounds import DISTRIBUTION_BOUND, FALSE_AS_PRINTED

# By their kinds in `comparison.csv`.
BOUND_NAMES = {
    "theorem": "theorem's bound",
    "distribution": "distribution bound",
    "set": "set bound",
    "conjecture": "your conjecture",
}

# Why a bound is vacuous, and what to change. `cause_and_cure` fills in the `{cure}`.
_CAUSES = {
    vacuity.LOSS: (
        "the bound cannot rule out that even the loss's minimizer errs everywhere, as it may if "
        "the loss is inconsistent on this distribution; use a loss that has a theorem, such as a "
        "ρ-margin loss under an adversary"
    ),
    vacuity.GAP: "the set cannot fit the surrogate, whose gap is too large; use a richer set",
    vacuity.TRAINING: "the surrogate's estimation error is too large; {cure}",
    vacuity.GAP_AND_TRAINING: (
        "the surrogate's gap and its estimation error are each too large; use a richer set, and "
        "{cure}"
    ),
    vacuity.GAP_OR_TRAINING: (
        "the best member of such a set is not known, so the surrogate's gap cannot be told from "
        "its estimation error; try a richer set, or else {cure}"
    ),
    vacuity.NO_FIT: (
        "without a fit, the surrogate's gap cannot be told from its estimation error; set "
        "`evaluation.best_in_class: true`"
    ),
}

# Why a population's estimation error has no estimate.
DOUBTS = {
    population.INTERPOLATION: (
        "the best member that was found interpolates the evaluation points, and so says little of "
        "the population's; add evaluation rows, or tighten the norm bounds"
    ),
    population.HEAVY_TAIL: (
        "a few rows hold most of the surrogate risk, and rows that were not drawn may hold more; "
        "add training rows, or tighten the norm bounds"
    ),
    population.POOR_FIT: (
        "the search for the best member stopped short; raise `evaluation.fit_steps`"
    ),
}


def cause_and_cure(vacuous_because: str, undertrained: bool) -> str:
    cure = "raise `training.steps`" if undertrained else "add training rows"
    if vacuous_because == vacuity.TRAINING and not undertrained:
        cure += " or tighten the norm bounds, since more steps would not help"
    return _CAUSES[vacuous_because].format(cure=cure)


def in_words(names: Iterable[str], conjunction: str = "and") -> str:
    """The distinct names, as in "a, b and c"."""
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def number(value: float, digits: int = 3) -> str:
    if pd.isna(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:.1e}" if abs(value) >= 1e3 else f"{round(value, digits) + 0.0:.{digits}f}"


def at_least(lower_end: float) -> str:
    """Rounded down."""
    return "" if pd.isna(lower_end) else f"≥{_outwards(lower_end, lower_end)[0]}"


def interval(lo: float, hi: float, std: float = math.nan, digits: int = 3) -> str:
    """One number where both ends round to it; otherwise the ends, rounded outwards."""
    if pd.isna(lo) or pd.isna(hi):
        return ""
    text = number(lo, digits)
    if text != number(hi, digits):
        text = "[{}, {}]".format(*_outwards(lo, hi, digits))
    return text if pd.isna(std) else f"{text} ± {number(std, digits)}"


def _outwards(lo: float, hi: float, digits: int = 3) -> tuple[str, str]:
    return number(-_rounded_up(-lo, digits), digits), number(_rounded_up(hi, digits), digits)


def _rounded_up(value: float, digits: int) -> float:
    if math.isinf(value):
        return value
    unit = 10.0 ** (-digits if abs(value) < 1e3 else math.floor(math.log10(abs(value))) - 1)
    return math.ceil(value / unit - 1e-6) * unit


def _parts(row: Any, name: str) -> tuple[float, float, float, str]:
    parts = ("estimate", "lo", "hi", "estimate_std")
    value, lo, hi, std = (getattr(row, f"{name}_{part}", math.nan) for part in parts)
    same = name.endswith("_gap") and std < 1e-12  # a gap is the set's, and only folds vary it
    return value, lo, hi, "" if pd.isna(std) or same else f" ± {number(std)}"


def estimated(row: Any, name: str, ends: bool = True) -> str:
    """A row's quantity: plain if exact, or else ≈ its estimate, with its interval.

    Without `ends`, an interval is left out if it is no wider than the estimate itself.
    """
    value, lo, hi, spread = _parts(row, name)
    span = interval(lo, hi)
    if not span:
        return ""
    if not span.startswith("[") or pd.isna(value):
        return span + spread
    text = f"≈{number(value)}{spread}"
    return f"{text} {span}" if ends or hi - lo > abs(value) else text


def of_population(row: Any, name: str) -> str:
    """≈ any estimate, and then the confidence interval."""
    value, lo, hi, spread = _parts(row, f"population_{name}")
    if pd.isna(lo) or pd.isna(hi):
        return ""
    span = "({} to {})".format(*_outwards(lo, hi))
    if pd.notna(value):
        return f"≈{number(value)}{spread} {span}"
    doubt = getattr(row, "no_estimate_because", "")
    return f"{span}, {doubt}" if doubt in DOUBTS else span


def marked(text: str, basis: str) -> str:
    """A number that is labelled where it is an estimate."""
    labels = {"attack only": f"≈{text} (attack)", "estimate": f"≈{text}"}
    return labels.get(basis, text) if text else ""


def percent(lo: float, hi: float | None = None, std: float = math.nan) -> str:
    return interval(100 * lo, 100 * (lo if hi is None else hi), 100 * std, digits=1)


def target_risk(row: Any, lo: float, hi: float | None = None, std: float = math.nan) -> str:
    """An error rate in percent, or a mean cost as it is."""
    if TARGETS[row.target].is_rate:
        return percent(lo, hi, std)
    return interval(lo, lo if hi is None else hi, std)


def risk_phrase(row: Any, lo: float, hi: float | None = None) -> str:
    """A risk with its unit, such as "4.2% error" or "0.310 mean cost"."""
    target = TARGETS[row.target]
    unit = "%" if target.is_rate else ""
    return f"{target_risk(row, lo, hi)}{unit} {target.quantity}"


def with_unit(row: Any, value: float) -> str:
    """A value of the row's target, such as "4.2%", or "0.310" for a cost."""
    return target_risk(row, value) + ("%" if TARGETS[row.target].is_rate else "")


def upper_end(row: Any, value: float) -> str:
    """In the units of `target_risk`, rounded up."""
    if TARGETS[row.target].is_rate:
        return _outwards(100 * value, 100 * value, digits=1)[1]
    return _outwards(value, value)[1]


def confidence_interval(row: Any, low: float, high: float) -> str:
    """For a value of the row's target, in the units of `target_risk`."""
    if pd.isna(low) or pd.isna(high):
        return ""
    is_rate = TARGETS[row.target].is_rate
    ends = _outwards(100 * low, 100 * high, digits=1) if is_rate else _outwards(low, high)
    return "({} to {})".format(*ends)


def behind(row: Any) -> str:
    """How far a row of the ranking is behind the best, with the confidence interval."""
    span = confidence_interval(row, row.behind_leader_ci_low, row.behind_leader_ci_high)
    return f"{difference(row)} {span}".strip()


def difference(row: Any) -> str:
    """From the leader's risk, with its sign."""
    text = target_risk(row, row.behind_leader)
    return text if text[:1] in ("", "-") else f"+{text}"


def why_avoid(row: Any) -> str:
    """Such as "+3.1 points", for a row of the ranking."""
    reasons = []
    if pd.notna(row.behind_leader):
        reasons.append(difference(row) + (" points" if TARGETS[row.target].is_rate else ""))
    if row.standing != "worse" or not reasons:
        reasons.append(row.standing)
    return "; ".join(reasons)


def dataset_name(row: Any) -> str:
    """With any training size, and any target but the usual one."""
    notes = []
    if pd.notna(row.train_size):
        notes.append(f"n = {row.train_size:.0f}")
    target = TARGETS[row.target]
    if not target.is_zero_one:
        notes.append(target.quantity)
    return f"{row.dataset} ({', '.join(notes)})" if notes else row.dataset


def threat(row: Any) -> str:
    """γ, with the norm unless that is ℓ∞."""
    gamma = f"{row.gamma:.4g}"
    return gamma if math.isinf(row.norm) else f"{gamma} (ℓ{short(row.norm)})"


def adversary(row: Any) -> str:
    """As a heading."""
    if row.gamma == 0:
        return "No adversary" if math.isinf(row.norm) else f"No adversary (ℓ{short(row.norm)})"
    norm = "∞" if math.isinf(row.norm) else short(row.norm)
    return f"ℓ{norm} adversary, γ = {row.gamma:.4g}"


def result_name(row: Any) -> str:
    if pd.isna(row.theorem) or row.theorem == "none":
        return ""
    if row.theorem == DISTRIBUTION_BOUND:
        return f"{row.theorem} (estimated)" if row.standing == "estimated" else row.theorem
    if row.theorem in FALSE_AS_PRINTED and (row.variant, row.standing) == ("printed", "proved"):
        return f"{row.theorem} (c = 2)"
    plain = row.variant == "user" or (row.variant == "printed" and row.standing != "refuted")
    return row.theorem if plain else f"{row.theorem} ({row.variant})"


def finite_sample(row: Any) -> str:
    text = (
        f"Finite-sample bound on the population's target regret: {number(row.finite_sample_bound)}"
    )
    rows = row.finite_sample_rows_estimate
    if pd.isna(rows):
        return f"{text}."
    until = f"below ≈{rows:,.0f} rows" if rows < math.inf else "at this training risk on any rows"
    return f"{text}, which is vacuous {until}."


def verdict_text(row: Any) -> str:
    """Of a row of `bounds`, or of `summary`, where `vacuous` is a share of the models."""
    share = 0 if pd.isna(row.vacuous) else float(row.vacuous)
    text = row.verdict.replace("_", " ")
    if share:
        text += ", vacuous"
    if 0 < share < 1:
        text += f" in {share * row.models:.0f} of {row.models}"
    return f"{text} (estimate)" if row.basis == "estimate" else text


def overall_verdict(status: str, bounds: CellBounds) -> str:
    """Of a cell: the worst of its proved and estimated bounds, and any other that is violated."""
    if status != "ok":
        return status
    decisive = bounds.decisive
    text = verdict_text(decisive) if decisive else "no bound"
    if decisive and decisive.vacuous:
        text += f" ({decisive.vacuous_because})"
    claims = [
        "conjecture" if b.variant == "user" else "printed form" for b in bounds.violated_claims
    ]
    return "; ".join([text, *(f"{claim} violated" for claim in claims)])


def pieces(text: str) -> list[str]:
    """Cut where a line may break: after a space, or a name's punctuation."""
    return re.findall(r"[^ /_:,]*[/_:,]* *", text)[:-1]
