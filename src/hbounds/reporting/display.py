"""The tables as a reader sees them: short headings, and intervals as text."""

import math
from collections.abc import Callable
from typing import Any

import pandas as pd

from hbounds.settings import short
from hbounds.theory.bounds import BOUNDS

_BINARY_ONLY = {bound.source for bound in BOUNDS if bound.false_from_three_classes}
FAMILY_TABLES = {"max": "table1_max", "sum": "table2_sum", "constrained": "table3_constrained"}
TITLES = {
    "theorem_record": "Each result and its verdicts",
    "loss_ranking": "Losses ranked by error, in %",
    "table1_max": "Max losses",
    "table2_sum": "Sum losses",
    "table3_constrained": "Constrained losses",
    "table4_other": "Other losses",
    "best_curves": "Each bound against the numerically best curve",
}


def interval(lo: float, hi: float, std: float = math.nan, digits: int = 3) -> str:
    """One number where both ends round to it; otherwise the ends, rounded outwards."""
    if pd.isna(lo) or pd.isna(hi):
        return ""
    text, unit = _number(lo, digits), 10**digits
    if text != _number(hi, digits):
        low = math.floor(lo * unit + 1e-6) / unit if abs(lo) < 1e5 else lo
        high = math.ceil(hi * unit - 1e-6) / unit if abs(hi) < 1e5 else hi
        text = f"[{_number(low, digits)}, {_number(high, digits)}]"
    return text if pd.isna(std) else f"{text} ± {_number(std, digits)}"


def _number(value: float, digits: int = 3) -> str:
    if pd.isna(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    return f"{value:.1e}" if abs(value) >= 1e5 else f"{round(value, digits) + 0.0:.{digits}f}"


def percent(lo: float, hi: float | None = None, std: float = math.nan) -> str:
    return interval(100 * lo, 100 * (lo if hi is None else hi), 100 * std, digits=1)


def dataset_name(row: Any) -> str:
    return row.dataset if pd.isna(row.train_size) else f"{row.dataset} (n = {row.train_size:.0f})"


def threat(row: Any) -> str:
    """γ, with the norm unless that is ℓ∞."""
    gamma = f"{row.gamma:.4g}"
    return gamma if math.isinf(row.norm) else f"{gamma} (ℓ{short(row.norm)})"


def result_name(row: Any) -> str:
    if pd.isna(row.theorem) or row.theorem == "none":
        return ""
    if row.theorem in _BINARY_ONLY and (row.variant, row.standing) == ("printed", "proved"):
        return f"{row.theorem} (c = 2)"
    plain = row.variant == "user" or (row.variant == "printed" and row.standing != "refuted")
    return row.theorem if plain else f"{row.theorem} ({row.variant})"


def verdict_text(row: Any) -> str:
    vacuous = pd.notna(row.vacuous) and row.vacuous == 1
    estimate = getattr(row, "basis", "") == "estimate"
    return row.verdict.replace("_", " ") + ", vacuous" * bool(vacuous) + " (estimate)" * estimate


def _table(frame: pd.DataFrame, columns: dict[str, Callable[[Any], object]]) -> pd.DataFrame:
    rows = [[_text(cell(row)) for cell in columns.values()] for row in frame.itertuples()]
    return pd.DataFrame(rows, columns=list(columns), dtype=str)


def _text(value: Any) -> str:
    return "" if pd.isna(value) else short(value)


def _field(name: str) -> Callable[[Any], object]:
    return lambda row: getattr(row, name)


def _measured(name: str) -> Callable[[Any], str]:
    def text(row: Any) -> str:
        lo, hi, std = (getattr(row, f"{name}_{part}", math.nan) for part in ("lo", "hi", "std"))
        return interval(lo, hi, std)

    return text


_SETUP = {
    "Dataset": dataset_name,
    "Set": _field("hypothesis_label"),
    "γ": threat,
    "Loss": _field("loss"),
}
_SPLIT = {
    "Target est. error": _measured("target_estimation_error"),
    "Surrogate est. error": _measured("surrogate_estimation_error"),
    "Target gap": _measured("target_gap"),
    "Surrogate gap": _measured("surrogate_gap"),
}


def _family(summary: pd.DataFrame) -> pd.DataFrame:
    columns = {
        **_SETUP,
        "Result": result_name,
        "Γ(r)": _field("transform"),
        **_SPLIT,
        "Bound": _measured("bound"),
        "Tightness": lambda row: interval(row.tightness, row.tightness, row.tightness_std, 2),
        "Verdict": lambda row: verdict_text,
    }
    return _table(summary, columns)


def _vacuous(row: Any) -> str:
    if pd.isna(row.vacuous_share):
        return ""
    counts = {
        "gap": row.vacuous_by_gap,
        "training": row.vacuous_by_training,
        "either": row.vacuous_by_either,
    }
    causes = ", ".join(f"{cause} {count:.0f}" for cause, count in counts.items() if count)
    return f"{row.vacuous_share:.0%}" + (f" ({causes})" if causes else "")


def _theorems(theorems: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Result": lambda row: f"{result_name(row)} {_text(row.transform)}".strip(),
        "Standing": lambda row: row.standing + " (estimate)" * bool(row.estimated > 0),
        "Losses": lambda row: (
            row.losses if (n := row.losses.count(", ")) < 2 else f"{n + 1} losses"
        ),
        **{name.capitalize(): _field(name) for name in ("cells", "holds", "violated", "undecided")},
        "Top tightness": lambda row: _number(row.max_tightness, 2),
        "Floor shown": lambda row: _number(row.floor_shown),
        "Vacuous": _vacuous,
    }
    return _table(theorems, columns)


def _ranking(ranking: pd.DataFrame) -> pd.DataFrame:
    columns = {
        **_SETUP,
        "Standing": lambda row: (
            row.standing
            + " (attack only)" * (row.basis != "certified")
            + " (one seed)" * bool(row.caveat)
        ),
        "Error at γ": lambda row: percent(row.error_lo, row.error_hi, row.seed_std),
        "Test s.e.": lambda row: percent(row.standard_error),
        "Clean": lambda row: percent(row.clean_error),
        "Balanced": lambda row: percent(row.balanced_error),
        "Majority class": lambda row: percent(row.majority_error),
    }
    return _table(ranking, columns)


def _tightness(tightness: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Loss": _field("loss"),
        "Classes": _field("classes"),
        "Result": result_name,
        "Γ(r)": _field("transform"),
        "Tightness found": lambda row: _number(row.tightness),
        "Search": lambda row: _text(row.search).replace("_", " "),
        "Exponent (estimate)": lambda row: _number(row.exponent, 1),
        "Floor found": lambda row: _number(row.floor),
        "C*": _field("minimal_risk"),
    }
    return _table(tightness, columns)


def cells_for_reading(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    judged = bounds[bounds.verdict != "not_applicable"]
    verdicts: dict[str, list[str]] = {}
    for row in judged.itertuples():
        verdicts.setdefault(row.cell_id, []).append(
            f"{result_name(row)} {verdict_text(row)}".strip()
        )
    columns = {
        **_SETUP,
        "Seed": _field("seed"),
        "Status": _field("status"),
        "Clean error": lambda row: _number(row.clean_error),
        "Error at γ": _measured("target_risk"),
        "Target regret": _measured("target_regret"),
        "Surrogate regret": _measured("surrogate_regret"),
        "Verdicts": lambda row: "; ".join(verdicts.get(row.cell_id, [])).replace("_", " "),
        "Note": _field("reason"),
        "Cell": _field("cell_id"),
    }
    return _table(cells, columns)


def for_reading(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The tables named in `TITLES` that have any rows."""
    summary = tables["summary"]
    names = summary.family.map(FAMILY_TABLES).fillna("table4_other")
    shown = {
        "theorem_record": _theorems(tables["theorems"]),
        "loss_ranking": _ranking(tables["ranking"]),
        "best_curves": _tightness(tables["tightness"]),
        **{str(name): _family(rows) for name, rows in summary.groupby(names)},
    }
    return {name: shown[name] for name in TITLES if name in shown and len(shown[name])}
