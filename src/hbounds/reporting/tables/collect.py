"""Reading a plan's cells from the store, and having them assessed together."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial

from hbounds.analysis.assessment import conclude
from hbounds.analysis.robustness_curve import robustness_curve
from hbounds.best_in_class.results import BestInClassFit, FailedFit
from hbounds.config.grid import Cell
from hbounds.config.methods import Method, set_name
from hbounds.core.errors import Unsound
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.reporting.tables.outcome import Outcome, model_warnings
from hbounds.reporting.tables.selection import choose
from hbounds.store.migration.records import read_fit, read_measurement
from hbounds.store.migration.stand_ins import readable_records
from hbounds.store.plan import Plan
from hbounds.store.prepared import description_of, load_labels
from hbounds.store.progress import failures

Unpack = Callable[..., Measurement]  # from a record's values and arrays


def collect(plan: Plan, only: Collection[str] | None = None) -> Iterator[list[Outcome]]:
    """The cells of one dataset, with all its folds, and one set's candidates at a time."""
    stopped = _stopped_cells(plan)
    for sets in _groups(plan, only):
        outcomes = [outcome for cells in sets for outcome in _assessed(plan, cells, stopped)]
        if plan.config.select:
            choose(outcomes, plan.config.select)
        yield outcomes


def _groups(plan: Plan, only: Collection[str] | None) -> list[list[list[Cell]]]:
    """For each group that `collect` yields, the cells of each set on each fold."""
    groups: dict[Hashable, dict[Hashable, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in plan.config.cells.values():
        if only is not None and cell.id not in only:
            continue
        dataset = (cell.dataset.name, cell.norm) if cell.dataset.spec.folds else cell.data_id
        sampling = (cell.dataset.corruption, cell.dataset.draws_labels)
        candidates = set_name(cell.hypothesis.name, cell.hypothesis.label, plan.config.select)
        group = groups[dataset, sampling, cell.target, candidates]
        group[cell.data_id, cell.hypothesis.label].append(cell)
    return [list(sets.values()) for sets in groups.values()]


def _stopped_cells(plan: Plan) -> dict[str, str]:
    """Why a cell's training job stopped, by the cell's id."""
    reasons: dict[str, str] = {}
    for name, failure in failures(plan).items():
        job = plan.jobs[name]
        if job.kind == "train":
            reasons |= dict.fromkeys(job.cells, failure.reason)
    return reasons


def _assessed(plan: Plan, cells: list[Cell], stopped: Mapping[str, str]) -> list[Outcome]:
    """The members of one set on one distribution, each of which bounds R* for the others."""
    outcomes = [_unread(plan, cell, stopped) for cell in cells]
    unpack = _read_data(plan, outcomes)
    for outcome in outcomes:
        if not outcome.cell.skipped:
            _read_model(plan, outcome, unpack)
    if plan.config.evaluation.best_in_class:
        _read_fits(plan, outcomes)

    assessments = conclude([outcome.member for outcome in outcomes], outcomes[0].sample)
    for outcome, assessment in zip(outcomes, assessments, strict=True):
        outcome.assessment = assessment
        if assessment.failure:
            outcome.fail(assessment.failure)
    return outcomes


def _unread(plan: Plan, cell: Cell, stopped: Mapping[str, str]) -> Outcome:
    """The outcome of a cell for which nothing is stored."""
    method = Method.of(cell, plan.config.select)
    if cell.skipped:
        return Outcome(cell, method, "skipped", cell.skipped)
    if cell.id in stopped:
        return Outcome(cell, method, "failed", stopped[cell.id])
    return Outcome(cell, method, "pending", "not yet run")


def _read_data(plan: Plan, outcomes: list[Outcome]) -> Unpack:
    """Give the outcomes their data, and return the reader of evaluations on those data."""
    cell = outcomes[0].cell
    record = plan.store.data(cell.data_id)
    values = record.values() if record.exists() else None
    if not values:
        return Measurement.unpack
    description = description_of(values)
    points = load_labels(plan.store, cell.data_id)
    target = cell.target.on(description.classes, points.p, description.repeats)
    sample = Sample.of(
        points.own_outcomes, points.groups, target, description.repeats, plan.config.confidence
    )
    for outcome in outcomes:
        outcome.data = description
        outcome.majority_error = values.get("majority_error")
        outcome.sample = sample
    return partial(read_measurement, sample=sample, target=target, p=points.p)


def _read_model(plan: Plan, outcome: Outcome, unpack: Unpack) -> None:
    cell = outcome.cell
    model, *evaluations = readable_records(plan, "train", cell)
    if not model.exists():
        return
    outcome.training = model.values()
    if outcome.training.get("nan_slope"):
        outcome.fail(
            "its network or loss has a NaN slope at ordinary weights; look for a root or log of 0, "
            "or for torch.where around a branch that is undefined"
        )
        return
    if outcome.training["status"] == "diverged":
        outcome.status = "diverged"
        outcome.reason = "its loss or weights left the finite numbers; lower training.lr"
        return

    if cell.validated:
        validation = evaluations.pop()
        if validation.exists():
            outcome.validation_risk = validation.values()["risk"]
    for gamma, record in zip(plan.config.attacked_at(cell), evaluations, strict=True):
        if not record.exists():
            continue
        values, arrays = record.read()
        if "failure" in values:
            outcome.fail(values["failure"])
            return
        outcome.by_gamma[gamma] = unpack(values, arrays)
    try:
        robustness_curve(outcome.by_gamma)  # which checks the γ against each other
    except Unsound as error:
        outcome.fail(str(error))

    if outcome.measured:
        outcome.status = "ok"
        outcome.reason = "; ".join(_warnings(outcome, outcome.measured))


def _read_fits(plan: Plan, outcomes: list[Outcome]) -> None:
    """Cells that differ only in their training share one fit."""
    fits: dict[str, BestInClassFit | FailedFit | None] = {}
    for outcome in outcomes:
        problem = outcome.cell.problem
        if problem not in fits:
            (record,) = readable_records(plan, "fit", outcome.cell)
            fits[problem] = read_fit(record) if record.exists() else None
        fit = fits[problem]
        if isinstance(fit, FailedFit):
            outcome.fail(fit.reason)
        else:
            outcome.fit = fit


def _warnings(outcome: Outcome, measured: Measurement) -> Iterator[str]:
    if not outcome.training.get("converged", True):
        cause = "has not converged: another member has a clearly lower training risk"
        if outcome.training.get("converged_basis", "estimate") == "estimate":
            cause = "may not have converged: its training risk was still moving"
        cure = "raise training.steps" if outcome.undertrained else "it overfits all the same"
        yield f"{cause}; {cure}"
    yield from model_warnings(measured, outcome.cell.gamma)
    if outcome.cell.set.origin_range is None:
        yield "its set declares no score range, so C* is known only from below"
