"""Which loss to use: a ranking by the target's risk, in which a difference must pass a test."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from hbounds.evaluation.results import BASES
from hbounds.evaluation.sampling import Sample
from hbounds.reporting.tables.entrant import ACCURACIES, Entrant
from hbounds.reporting.tables.outcome import Outcome
from hbounds.reporting.tables.rows import HANDOVER, METHOD, SETUP, Row, key

COLUMNS = [
    *(*SETUP, *METHOD, "target", "rank", "standing", "error_lo", "error_hi", "basis", "seed_std"),
    *("standard_error", "p_value", "clean_error", "balanced_error", "balanced_error_ci_low"),
    *("balanced_error_ci_high", "majority_error", "seeds", "folds", "eval_rows", "caveat"),
    *(f"{kind}_accuracy{part}" for kind in ACCURACIES for part in ("", "_standard_error")),
    *(*HANDOVER, "chosen", "error_ci_high", "set_standing"),
]
ONE_SEED = "with one seed, the ranking cannot tell a loss from training luck; add seeds"
FEW_SEEDS = "some losses are tied only because their seeds may have been lucky; add seeds"


def _key(outcome: Outcome) -> Row:
    return key(outcome) | asdict(outcome.method) | {"chosen": outcome.chosen}


def _entries(outcomes: list[Outcome]) -> Iterator[list[list[list[Outcome]]]]:
    """For each setup, method and seed, the folds. A seed that lacks a fold is left out."""
    contests: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for outcome in outcomes:
        # A table's error is on the very points that it was trained on.
        ranked = outcome.selected and not outcome.cell.given and not outcome.cell.set.tabular
        if outcome.measured and ranked:
            row = _key(outcome)
            setup, method = (tuple(row[name] for name in names) for names in (SETUP, METHOD))
            contests[setup][method][row["seed"]].append(outcome)
    for methods in contests.values():
        whole = (
            [f for f in seeds.values() if len(f) == (f[0].cell.dataset.spec.folds or 1)]
            for seeds in methods.values()
        )
        if entrants := list(filter(None, whole)):
            yield entrants


@dataclass(frozen=True)
class Contest:
    """One setup's rows, and what it takes to compare its leader with another set's."""

    rows: list[Row]
    leader: Entrant


def contests(outcomes: list[Outcome]) -> Iterator[Contest]:
    """For the cells of one dataset and hypothesis set."""
    for contest in _entries(outcomes):
        models = [o.measured for one in contest for folds in one for o in folds if o.measured]
        attack_only = 2 * sum(m.attack_only for m in models) > len(models)
        sample = Sample.joined([o.sample for o in contest[0][0] if o.sample])
        entrants = sorted(Entrant(one, sample, attack_only, len(contest)) for one in contest)
        rows = [_row(one, rank, entrants[0]) for rank, one in enumerate(entrants, 1)]
        yield Contest(rows, entrants[0])


def across_sets(contests: list[Contest]) -> list[Row]:
    """The rows of one dataset's contests, allowing for the best of all being picked from them."""
    alike = defaultdict(list)
    for contest in contests:
        alike[*(contest.rows[0][name] for name in ("train_size", "norm", "gamma"))].append(contest)
    for sets in alike.values():
        best, count = min(one.leader for one in sets), sum(len(one.rows) for one in sets)
        for one in sets:
            one.rows[0]["error_ci_high"] = one.leader.upper_limit(count)
            standing = one.leader.standing(best, one.leader.p_value(best, count))
            for row in one.rows:
                row["set_standing"] = standing
    return [row for contest in contests for row in contest.rows]


def _row(one: Entrant, rank: int, best: Entrant) -> Row:
    p_value, caveat = one.p_value(best, one.rivals), ""
    if one.rivals > 1 and min(len(one.seeds), len(best.seeds)) < 2:
        caveat = ONE_SEED
    elif p_value >= one.sample.level > one.p_value(best, one.rivals, with_seeds=False):
        caveat = FEW_SEEDS
    balanced = one.by_seed(attrgetter("summary.balanced_error")).mean(0)
    return _key(one.outcomes[0][0]) | {
        "rank": rank,
        "standing": one.standing(best, p_value),
        **one.risk.mean().columns("error"),
        "seed_std": float(np.std(one.risk.lo, ddof=1)) if len(one.seeds) > 1 else math.nan,
        "standard_error": one.standard_error,
        "p_value": p_value,
        "clean_error": float(one.by_seed(attrgetter("summary.clean_error")).mean()),
        "balanced_error": float(balanced[0 if one.attack_only else 1]),
        **one.balanced_interval.columns("balanced_error"),
        "majority_error": one.constant_risk,
        "basis": BASES[one.attack_only],
        "seeds": len(one.seeds),
        "caveat": caveat,
        "folds": len(one.sample.sizes),
        "eval_rows": sum(one.sample.sizes),
        **one.accuracies(),
        **one.handed_over(),
    }
