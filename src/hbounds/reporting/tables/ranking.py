"""`ranking.csv`: a row for each setup and method. `analysis/ranking.py` does the statistics."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any

from hbounds.analysis.measured_method import MeasuredMethod
from hbounds.analysis.ranking import LeaderStanding, RankedMethod, compare_leaders, rank
from hbounds.config.methods import Method
from hbounds.evaluation.results import ATTACK_ONLY, CERTIFIED
from hbounds.evaluation.sampling import Sample
from hbounds.reporting.columns import (
    COUNT,
    INTEGER,
    NUMBER,
    TEXT,
    Column,
    Row,
    TableSpec,
    ValueType,
)
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.key import METHOD, SETUP, TARGET
from hbounds.reporting.tables.outcome import Outcome

Seeds = list[list[Outcome]]  # one method's cells: for each seed, one for each fold


@dataclass(frozen=True)
class SetupRanking:
    """The methods of one setup, best first, each with its first cell."""

    methods: list[RankedMethod]
    first_cells: list[Outcome]


@dataclass(frozen=True)
class RankingEntry:
    """What a row is read from. `leader` is how the best method of its set stands among the sets."""

    ranked: RankedMethod
    first_cell: Outcome
    leader: LeaderStanding


def _as_selected(column: Column[Outcome]) -> Column[Outcome]:
    """A method's name leaves out the keys that are selected for it."""
    if column.name in [field.name for field in fields(Method)]:
        return replace(column, value=attrgetter(f"method.{column.name}"))
    return column


def _of_method(
    name: str,
    value_type: ValueType,
    meaning: str,
    value: Callable[[MeasuredMethod], Any],
    heading: str = "",
) -> Column[RankingEntry]:
    column = Column(name, value_type, meaning, value, heading=heading)
    return column.via(lambda entry: entry.ranked.method)


def _accuracy(kind: str, meaning: str) -> list[Column[RankingEntry]]:
    """`kind` is a field of `Accuracies`."""
    accuracy = _of_method(
        f"{kind}_accuracy",
        NUMBER,
        meaning,
        lambda method: method.accuracies and getattr(method.accuracies, kind),
        heading=kind.capitalize(),
    )
    value = replace(accuracy.field("value", "value"), name=accuracy.name)
    standard_error = accuracy.field("standard_error", "standard_error")
    return [value, replace(standard_error, meaning="Its standard error over the rows.")]


def _of_first_cell(name: str) -> Column[RankingEntry]:
    """A column of `cells.csv` in which all the method's cells agree."""
    return CELLS.column(name).via(lambda entry: entry.first_cell)


RANKING = TableSpec(
    "ranking",
    "A row for each setup and method, best first, with means over the seeds. A method is a loss, "
    "weighted or not, with an objective and a way of training. [The ranking]"
    "(outputs.md#the-ranking) explains the test. At γ > 0 the accuracies make the paper's table "
    "`robust_accuracy`.",
    key=[_as_selected(column) for column in (*SETUP, *METHOD, TARGET)],
    columns=[
        Column("rank", COUNT, "Its place, from 1.", lambda entry: entry.ranked.rank),
        Column(
            "standing",
            TEXT,
            "`best`, `tied`, `worse` or `no better than a constant`. It is worse only if a "
            "paired test shows that another method is better.",
            lambda entry: entry.ranked.standing,
            heading="Standing",
        ),
        *_of_method(
            "error", NUMBER, "The target's risk at γ.", lambda method: method.seed_risks.mean()
        ).ends(),
        _of_method(
            "basis",
            TEXT,
            "`certified`; or `attack only`, where the attack's error stands for both ends.",
            lambda method: ATTACK_ONLY if method.attack_only else CERTIFIED,
        ),
        _of_method(
            "seed_std",
            NUMBER,
            "The standard deviation of `error_lo` over the seeds.",
            lambda method: method.seed_std,
        ),
        _of_method(
            "standard_error",
            NUMBER,
            "The standard error of that risk, as an estimate of the population's.",
            lambda method: method.standard_error,
            heading="Test s.e.",
        ),
        Column(
            "p_value",
            NUMBER,
            "That of the paired test against the method that most surely beats it.",
            lambda entry: entry.ranked.deficit.p_value,
        ),
        Column(
            "behind_leader",
            NUMBER,
            "How much more risk it has than the leader, on the seeds that they share.",
            lambda entry: entry.ranked.behind_leader,
            heading="Behind the best",
        ),
        *Column[RankingEntry](
            "behind_leader",
            NUMBER,
            "A confidence interval for how far it is behind on new data, of whichever method is "
            "best there among those that beat a constant. It starts above 0 for a `worse` one.",
            lambda entry: entry.ranked.deficit.interval,
        ).confidence_ends(),
        _of_method(
            "clean_error",
            NUMBER,
            CELLS.column("clean_error").meaning,
            lambda method: method.clean_error,
        ),
        _of_method(
            "balanced_error",
            NUMBER,
            "The error with classes weighed equally.",
            lambda method: method.balanced_error,
        ),
        *_of_method(
            "balanced_error",
            NUMBER,
            "Its confidence interval.",
            lambda method: method.balanced_interval,
        ).confidence_ends(),
        _of_method(
            "majority_error",
            NUMBER,
            "The target's risk of the best single decision for all rows.",
            lambda method: method.constant_risk,
            heading="Best constant",
        ),
        _of_method(
            "seeds",
            COUNT,
            "The seeds that have a model for every fold.",
            lambda method: len(method.seeds),
        ),
        _of_method(
            "folds",
            COUNT,
            "The folds, or 1 without cross-validation.",
            lambda method: len(method.sample.fold_sizes),
        ),
        _of_method(
            "eval_rows",
            INTEGER,
            "The evaluation rows of all folds.",
            lambda method: sum(method.sample.fold_sizes),
        ),
        Column(
            "caveat",
            TEXT,
            "Says so where more seeds are what the comparison lacks.",
            lambda entry: entry.ranked.caveat,
        ),
        *_accuracy("clean", "The accuracy with no adversary."),
        *_accuracy("attacked", "The accuracy that no attack broke."),
        *_accuracy("certified", "The accuracy that is proved robust."),
        _of_first_cell("handover_cost"),
        _of_method(
            "abstention_rate",
            NUMBER,
            CELLS.column("abstention_rate").meaning,
            lambda method: method.abstention_rate,
            heading="Handed over",
        ),
        _of_method(
            "kept_error",
            NUMBER,
            CELLS.column("kept_error").meaning,
            lambda method: method.kept_error,
            heading="Error on the rest",
        ),
        _of_first_cell("chosen"),
        Column(
            "error_ci_high",
            NUMBER,
            "For the leader, an upper limit of its trained models' risk on new data, which holds "
            "for all the methods of all the sets at once.",
            lambda entry: entry.leader.upper_limit if entry.ranked.rank == 1 else None,
        ),
        Column(
            "set_standing",
            TEXT,
            "The standing of this set's leader against the best of all the sets.",
            lambda entry: entry.leader.standing,
        ),
    ],
)


def rank_setups(outcomes: Iterable[Outcome]) -> Iterator[SetupRanking]:
    """For the cells of one dataset and hypothesis set."""
    ranked = [outcome for outcome in outcomes if _is_ranked(outcome)]
    for setup in _grouped(ranked, lambda o: (o.method.hypothesis_label, _conditions(o))):
        methods = [_whole_seeds(cells) for cells in _grouped(setup, lambda o: o.method)]
        methods = [seeds for seeds in methods if seeds]
        if methods:
            yield _rank(methods)


def ranking_rows(rankings: list[SetupRanking]) -> list[Row]:
    """For all the setups of one dataset. Sets that face the same conditions are compared too."""
    leaders: dict[int, LeaderStanding] = {}
    conditions = [_conditions(ranking.first_cells[0]) for ranking in rankings]
    for indices in _grouped(range(len(rankings)), lambda index: conditions[index]):
        standings = compare_leaders([rankings[index].methods for index in indices])
        leaders |= dict(zip(indices, standings, strict=True))

    rows = []
    for index, ranking in enumerate(rankings):
        for ranked, cell in zip(ranking.methods, ranking.first_cells, strict=True):
            rows += RANKING.rows(cell, [RankingEntry(ranked, cell, leaders[index])])
    return rows


def _is_ranked(outcome: Outcome) -> bool:
    """A witness is not trained, and a table of scores is judged on its own training points."""
    if outcome.cell.given or outcome.cell.set.tabular:
        return False
    return outcome.selected and outcome.measured is not None


def _conditions(outcome: Outcome) -> Hashable:
    """Within one dataset, what two methods must share to be compared."""
    return outcome.cell.train_size, outcome.cell.norm, outcome.cell.gamma


def _whole_seeds(cells: list[Outcome]) -> Seeds:
    """A seed that lacks a fold is left out."""
    folds = cells[0].cell.dataset.spec.folds or 1
    return [seed for seed in _grouped(cells, lambda o: o.cell.seed) if len(seed) == folds]


def _rank(methods: list[Seeds]) -> SetupRanking:
    sample = Sample.joined([fold.sample for fold in methods[0][0] if fold.sample])
    measured = []
    for seeds in methods:
        models = {
            folds[0].cell.seed: [fold.measured for fold in folds if fold.measured]
            for folds in seeds
        }
        measured.append(models)
    ranked = rank(measured, sample)
    return SetupRanking(ranked, [methods[method.index][0][0] for method in ranked])


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    """The items that share a key, in the order in which the keys first occur."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
