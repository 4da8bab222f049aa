"""The main table: for one dataset and set, each loss's estimation errors beside their bounds."""

from functools import partial
from typing import Any

import pandas as pd

from hbounds.data.remarks import counted
from hbounds.reporting.paper.blocks import VACUOUS, Block, BlockTable, DisplayColumn
from hbounds.reporting.prose import wording
from hbounds.reporting.prose.wording import number, target_risk
from hbounds.reporting.sweep import MainResult
from hbounds.targets.catalog import TARGETS

_ABSENT = "–"
_REPAIRED = "*"
_EXTENDED = "′"
_VIOLATED = "✗"
_UNCERTAIN = "?"
_NOTES = {
    VACUOUS: "Vacuous for at least one of the models: it allows even the worst possible error.",
    _VIOLATED: "Violated by at least one of the models.",
    _UNCERTAIN: "The verdict is undecided, or only an estimate.",
    _REPAIRED: "Repaired: it is false as the paper prints it.",
    _EXTENDED: "A sharper or more general form than the paper's.",
}
# By their kinds in `comparison.csv`: from the one that knows most to the one that assumes least.
_BOUNDS = {
    "set": ("Set", "A bound for only these points and this set. Not all losses have one."),
    "distribution": ("Distr.", "The distribution bound: for only these points, but for any set."),
    "theorem": ("Theorem", "The least bound from a theorem, which is valid for all data."),
    "conjecture": ("Yours", "The bound that you conjectured for the loss."),
}


def main_table(result: MainResult) -> BlockTable:
    rows = result.rows
    columns = _columns(rows)
    blocks = []
    for of_threat in result.by_threat():
        blocks.append(Block.of(_heading(of_threat), of_threat.itertuples(), columns))

    marked = "".join(text for block in blocks for row in block.rows for text in row[1:])
    notes = " ".join(f"{mark} {note}" for mark, note in _NOTES.items() if mark in marked)
    caption = (
        f"Estimation errors against their bounds: {subject(result)}. All numbers are estimates"
        f"{_averaged(rows)}. Only “New data” is not on the evaluation points. {result.caveat}"
    ).strip()
    return BlockTable(f"errors_and_bounds-{result.name}", caption, columns, blocks, notes)


def subject(result: MainResult) -> str:
    """Such as "digits, the set linear, 1,200 training rows"."""
    first = next(result.rows.itertuples())
    parts = [first.dataset, f"the set {first.hypothesis_label}"]
    if pd.notna(first.train_size):
        parts.append(counted(int(first.train_size), "training row"))
    target = TARGETS[first.target]
    if not target.is_zero_one:
        parts.append(f"judged by the {target.quantity}")
    return ", ".join(parts)


def _averaged(rows: pd.DataFrame) -> str:
    if rows.models.max() == 1:
        return ""
    seeds = counted(int(rows.seeds.max()), "seed")
    if rows.seeds.nunique() > 1:
        seeds = f"up to {seeds}"
    folds = " and the folds" if (rows.models > rows.seeds).any() else ""
    return f", and means over {seeds}{folds}"


def _heading(rows: pd.DataFrame) -> str:
    first = next(rows.itertuples())
    gap = wording.with_unit(first, rows.target_gap_estimate.mean())
    return f"{wording.adversary(first)}; the target's gap is ≈{gap}"


def _columns(rows: pd.DataFrame) -> list[DisplayColumn]:
    unit = ", %" if TARGETS[rows.target.iloc[0]].is_rate else ""
    of_surrogate = partial(DisplayColumn, group="Surrogate", flush_right=True)
    of_target = partial(DisplayColumn, group=f"Target est. error{unit}", flush_right=True)
    bounds = f"Bound on it{unit}"
    columns = [
        DisplayColumn(
            "Loss",
            "The surrogate. In a name such as sum/hinge, the second part is the penalty on a "
            "margin, and the first says how the classes' penalties are combined.",
            lambda row: row.loss,
        ),
        of_surrogate(
            "Est. error",
            "The estimation error in the surrogate loss.",
            lambda row: number(row.surrogate_estimation_error_estimate) or _ABSENT,
        ),
        of_surrogate(
            "Gap",
            "The risk of the set's best model, less the least possible point by point. A bound "
            "grows with the surrogate's estimation error plus its gap.",
            lambda row: number(row.surrogate_gap_estimate) or _ABSENT,
        ),
        of_target(
            "New data",
            "Against the set's best model for all data. An unreliable estimate is shown as a "
            "confidence interval.",
            _on_new_data,
        ),
        of_target(
            "Measured",
            "Against the set's best model for the evaluation points: the held-out rows, on which "
            "the bounds are judged.",
            lambda row: target_risk(row, row.target_estimation_error_estimate) or _ABSENT,
        ),
    ]
    for kind, (heading, meaning) in _BOUNDS.items():
        if kind == "theorem" or rows[f"{kind}_bound_estimate"].count():
            bound = partial(_bound, kind)
            columns.append(DisplayColumn(heading, meaning, bound, bounds, flush_right=True))
    meaning = "Its source. After “none”, a theorem which proves that this loss can have none."
    return [*columns, DisplayColumn("By", meaning, _theorem)]


def _on_new_data(row: Any) -> str:
    estimate = target_risk(row, row.population_target_estimation_error_estimate)
    low = row.population_target_estimation_error_lo
    high = row.population_target_estimation_error_hi
    return estimate or wording.confidence_interval(row, low, high) or _ABSENT


def _bound(kind: str, row: Any) -> str:
    text = target_risk(row, getattr(row, f"{kind}_bound_estimate")) or _ABSENT
    marks = {"violated": _VIOLATED, "uncertain": _UNCERTAIN, "vacuous": VACUOUS}
    return text + "".join(mark for flag, mark in marks.items() if getattr(row, f"{kind}_{flag}"))


def _theorem(row: Any) -> str:
    if row.theorem:
        mark = _REPAIRED if row.repaired else _EXTENDED if row.extended else ""
        return _abbreviated(row.theorem) + mark
    return f"none: {_abbreviated(row.no_bound_by)}" if row.no_bound_by else _ABSENT


def _abbreviated(result: str) -> str:
    return result.replace("Theorem", "Thm.").replace(" bound", "")
