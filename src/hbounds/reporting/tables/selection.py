"""`select`: choosing each method's candidate on the validation part. No test risk is read here.

A method's *candidates* are its cells with each value of the keys in `select`. One is chosen for
each sample size, γ and fold, by its validation risk over all the seeds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, fields

import pandas as pd

from hbounds.config.grid import Config
from hbounds.config.methods import Method, candidate
from hbounds.data.remarks import counted
from hbounds.reporting.tables.outcome import Outcome
from hbounds.training.candidates import ValidationScore, best_candidate

_TIE_DIGITS = 12  # sums of risks that agree in so many decimals differ by rounding alone


def choose(outcomes: list[Outcome], select: Sequence[str]) -> None:
    """Set `selected` and `chosen` on each outcome that is a candidate."""
    validated = [outcome for outcome in outcomes if outcome.cell.validated]
    methods = _grouped(validated, lambda one: (one.method, one.cell.train_size, one.cell.gamma))
    for of_method in methods:
        folds = _grouped(of_method, lambda one: one.cell.data_id)
        winners = [_select_in_fold(of_fold, select) for of_fold in folds]
        description = _described(winners)
        for outcome in of_method:
            outcome.chosen = description


def _select_in_fold(outcomes: list[Outcome], select: Sequence[str]) -> str:
    """Mark the best candidate's outcomes as selected, and give its name."""
    candidates = _grouped(outcomes, lambda one: candidate(one.cell, select))
    scores = {candidate(seeds[0].cell, select): _score(seeds) for seeds in candidates}
    winner = best_candidate(scores)
    for outcome in outcomes:
        outcome.selected = candidate(outcome.cell, select) == winner
    return winner


def _score(seeds: list[Outcome]) -> ValidationScore:
    """Sums are compared only over equally many seeds, so they rank as the means do."""
    risks = [seed.validation_risk for seed in seeds if seed.validation_risk is not None]
    total_risk = round(math.fsum(risks), _TIE_DIGITS)
    return ValidationScore(finished_runs=len(risks), target_risk=total_risk)


def _described(winners: list[str]) -> str:
    """The candidate that every fold chose, or else each with the number of folds that it won."""
    counts = Counter(winners).most_common()
    if len(counts) == 1:
        return winners[0]
    return "; ".join(f"{name} in {counted(count, 'fold')}" for name, count in counts)


def _grouped(outcomes: list[Outcome], key: Callable[[Outcome], Hashable]) -> list[list[Outcome]]:
    """The outcomes with each value of the key, in the order in which they are listed."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[key(outcome)].append(outcome)
    return list(groups.values())


def as_methods(table: pd.DataFrame, cells: pd.DataFrame, config: Config) -> pd.DataFrame:
    """The table's rows for the selected cells, under their methods' names."""
    if not config.select:
        return table
    selected_ids = cells.cell_id[cells.selected]
    return under_methods(table[table.cell_id.isin(selected_ids)], config)


def under_methods(table: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Each cell's row with its method's names, which leave out the keys in `select`."""
    methods = [Method.of(config.cells[cell_id], config.select) for cell_id in table.cell_id]
    names = pd.DataFrame(
        [asdict(method) for method in methods],
        index=table.index,
        columns=[field.name for field in fields(Method)],
    )
    return table.assign(**names.astype({"weighted": "boolean"}))
