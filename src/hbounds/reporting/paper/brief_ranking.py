"""The ranking as the short document has it: the largest training size, and each γ side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from hbounds.analysis.ranking import NO_BETTER_THAN_CONSTANT
from hbounds.evaluation.results import ATTACK_ONLY
from hbounds.reporting.paper.blocks import Block, BlockTable, DisplayColumn
from hbounds.reporting.paper.main_table import subject
from hbounds.reporting.prose import wording
from hbounds.reporting.sweep import Sweep

NAME = "ranking_in_brief"

ByThreat = dict[str, Any]  # one loss's rows of the ranking, by the name of their adversary


def brief_ranking(sweep: Sweep) -> BlockTable | None:
    """None if no model is ranked."""
    losses: dict[str, dict[str, ByThreat]] = {}
    threats: dict[str, None] = {}
    for result in sweep.main_results:
        for row in result.rows.dropna(subset="standing").itertuples():
            threat = wording.adversary(row)
            threats[threat] = None
            losses.setdefault(subject(result), {}).setdefault(row.loss, {})[threat] = row
    if not losses:
        return None

    columns = [DisplayColumn("Loss", "", lambda rows: next(iter(rows.values())).loss)]
    for threat in threats:
        columns += [
            DisplayColumn("Error", "", partial(_at, threat, _error), threat, flush_right=True),
            DisplayColumn("Behind", "", partial(_at, threat, _behind), threat, flush_right=True),
            DisplayColumn("", "", partial(_at, threat, _advice), threat),
        ]
    blocks = [Block.of(heading, rows.values(), columns) for heading, rows in losses.items()]
    caption = (
        "The losses ranked by their error on the evaluation points, in %, or by their mean cost "
        "where a heading says so. Errors are means over the seeds; under an adversary they are "
        "certified upper ends, and ≈ marks one that only an attack found. “Behind” is the distance "
        f"from the best loss, with a {100 * sweep.plan.config.confidence:g}% confidence interval "
        "for new data. “Avoid” marks a loss that a paired test shows to be worse, or that is no "
        "better than a constant prediction."
    )
    return BlockTable(NAME, caption, columns, blocks)


def _at(threat: str, text: Callable[[Any], str], rows: ByThreat) -> str:
    return text(rows[threat]) if threat in rows else ""


def _error(row: Any) -> str:
    if row.basis == ATTACK_ONLY:
        return f"≈{wording.target_risk(row, row.error_lo)}"
    if row.error_lo < row.error_hi:
        return wording.upper_end(row, row.error_hi)
    return wording.target_risk(row, row.error_hi)


def _behind(row: Any) -> str:
    return "" if pd.isna(row.behind_leader) or row.standing == "best" else wording.behind(row)


def _advice(row: Any) -> str:
    return {"best": "best", "worse": "avoid", NO_BETTER_THAN_CONSTANT: "avoid"}.get(
        row.standing, ""
    )
