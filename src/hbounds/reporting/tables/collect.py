"""Reading a plan's cells from the store, and having them assessed together."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from hbounds.analysis.assessment import conclude
from hbounds.config.grid import Cell
from hbounds.config.methods import Method, set_name
from hbounds.core.errors import Unsound
from hbounds.evaluation.results import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.reporting.tables.outcome import Outcome
from hbounds.reporting.tables.selection import choose
from hbounds.store.migration import measurement
from hbounds.store.plan import Plan
from hbounds.store.prepared import description_of, load_labels
from hbounds.store.progress import failures


def collect(plan: Plan, only: Collection[str] | None = None) -> Iterator[list[Outcome]]:
    """The cells of one dataset, with all its folds, and one set's candidates at a time."""
    groups: dict[Any, dict[Any, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in plan.config.cells.values():
        if only is None or cell.id in only:
            source = (cell.dataset.name, cell.norm) if cell.dataset.spec.folds else cell.data_id
            name, label = cell.hypothesis.name, cell.hypothesis.label
            sets = set_name(name, label, plan.config.select)
            groups[source, cell.target, sets][cell.data_id, label].append(cell)
    stopped = [(plan.jobs[name], failure) for name, failure in failures(plan).items()]
    failed = {key: why.reason for job, why in stopped if job.kind == "run" for key in job.cells}
    fits: dict[str, dict[str, Any]] = {}

    def fit(cell: Cell) -> dict[str, Any]:
        if plan.config.evaluation.best_in_class and cell.problem not in fits:
            (record,) = plan.records("fit", cell, earlier=True)
            fits[cell.problem] = dict(ChainMap(*record.read())) if record.exists() else {}
        return fits.get(cell.problem, {})

    def compared(cells: list[Cell]) -> list[Outcome]:
        record = plan.store.data(data_id := cells[0].data_id)
        data = record.values() if record.exists() else {}
        sample, unpack = None, Measurement.unpack
        if data:
            points, described = load_labels(plan.store, data_id), description_of(data)
            target = cells[0].target.on(described.classes, points.p, described.repeats)
            rows = points.own_outcomes, points.groups, target, described.repeats
            sample = Sample.of(*rows, plan.config.confidence)
            unpack = partial(measurement, sample=sample, target=target, p=points.p)
        outcomes = [_read(plan, cell, data, failed.get(cell.id), unpack) for cell in cells]
        for outcome in outcomes:
            outcome.sample, outcome.fit = sample, fit(outcome.cell)
            if "failure" in outcome.fit:
                outcome.fail(outcome.fit["failure"])
        assessments = conclude([outcome.member for outcome in outcomes], sample)
        for outcome, outcome.assessment in zip(outcomes, assessments, strict=True):
            if outcome.assessment.failure:
                outcome.fail(outcome.assessment.failure)
        return outcomes

    for folds in groups.values():
        fits.clear()
        outcomes = [outcome for cells in folds.values() for outcome in compared(cells)]
        if plan.config.select:
            choose(outcomes, plan.config.select)
        yield outcomes


def _read(
    plan: Plan,
    cell: Cell,
    data: dict[str, Any],
    failure: str | None,
    unpack: Callable[..., Measurement],
) -> Outcome:
    known = data, Method.of(cell, plan.config.select)
    if cell.skipped:
        return Outcome(cell, "skipped", cell.skipped, *known)
    outcome = Outcome(cell, "failed" if failure else "pending", failure or "not yet run", *known)
    model, *evaluations = plan.records("run", cell, earlier=True)
    if not model.exists():
        return outcome
    outcome.model = model.values()
    if outcome.model.get("nan_slope"):
        outcome.fail(
            "its network or loss has a NaN slope at ordinary weights; look for a root or log of 0, "
            "or for torch.where around a branch that is undefined"
        )
        return outcome
    if outcome.model["status"] == "diverged":
        outcome.status = "diverged"
        outcome.reason = "its loss or weights left the finite numbers; lower training.lr"
        return outcome
    if cell.validated and (validation := evaluations.pop()).exists():
        outcome.validation_risk = validation.values()["risk"]
    for gamma, record in zip(plan.config.attacked_at(cell), evaluations, strict=True):
        if record.exists():
            values, arrays = record.read()
            if "failure" in values:
                outcome.fail(values["failure"])
                return outcome
            outcome.by_gamma[gamma] = unpack(values, arrays)
    try:
        outcome.robustness()
    except Unsound as error:
        outcome.fail(str(error))
    if outcome.measured:
        outcome.status, outcome.reason = "ok", "; ".join(_flags(outcome, outcome.measured))
    return outcome


def _flags(outcome: Outcome, measured: Measurement) -> Iterator[str]:
    if not outcome.model.get("converged", True):
        cause = "may not have converged: its training risk was still moving"
        if outcome.model.get("converged_basis") == "duality gap":
            cause = "has not converged: another member has a clearly lower training risk"
        yield f"{cause}; raise training.steps"
    yield from measured.cautions(outcome.cell.gamma)
    if outcome.cell.set.origin_range is None:
        yield "its set declares no score range, so C* is known only from below"
