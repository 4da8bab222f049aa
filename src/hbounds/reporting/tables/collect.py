"""Reading a plan's cells from the store, and having them assessed together."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hbounds.errors import Unsound
from hbounds.evaluation.assessment import Assessment, Member, conclude
from hbounds.evaluation.measurement import Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.experiment.config.grid import Cell
from hbounds.experiment.store.migration import measurement
from hbounds.experiment.store.plan import Plan
from hbounds.experiment.store.prepared import description_of, load_labels
from hbounds.experiment.store.progress import failures
from hbounds.interval import Interval
from hbounds.theory.finite_sample import Covering


@dataclass
class Outcome:
    """What is known of one cell. `model`, `fit` and `data` are those records' values."""

    cell: Cell
    status: str
    reason: str
    data: dict[str, Any]
    sample: Sample | None = None
    model: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    by_gamma: dict[float, Measurement] = field(default_factory=dict)
    assessment: Assessment = field(default_factory=lambda: Assessment([]))

    @property
    def member(self) -> Member:
        cell = self.cell
        where = cell.hypothesis.set, cell.loss, cell.weighted, cell.gamma, cell.gapless
        covering = Covering(**self.model["covering"]) if "covering" in self.model else None
        return Member(*where, self.by_gamma, self.fit, cell.dataset.spec.knows_p, covering)

    @property
    def measured(self) -> Measurement | None:
        return self.by_gamma.get(self.cell.gamma)

    def robustness(self) -> dict[float, Interval]:
        """A break at one γ is one at every larger γ, and a certificate holds at every smaller."""
        risks = {gamma: measured.target.risk for gamma, measured in self.by_gamma.items()}
        return {
            gamma: Interval(
                max(risk.lo for other, risk in risks.items() if other <= gamma),
                min(risk.hi for other, risk in risks.items() if other >= gamma),
            ).checked(f"the error at γ = {gamma:g}, given those at the other γ,")
            for gamma in sorted(risks)
        }

    def fail(self, reason: str) -> None:
        """None of its numbers is reported."""
        self.status, self.reason, self.by_gamma, self.fit = "failed", reason, {}, {}

    @property
    def constant_risk(self) -> float | None:
        if self.cell.target.name == "zero_one":
            return self.data.get("majority_error")
        if not (self.measured and self.sample):
            return None
        return self.sample.target.best_constant(self.measured.summary.constant_risks)


def collect(plan: Plan, only: Collection[str] | None = None) -> Iterator[list[Outcome]]:
    """The cells of one dataset, with all its folds, and one set at a time: memory stays flat."""
    groups: dict[Any, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in plan.config.cells.values():
        if only is None or cell.id in only:
            source = (cell.dataset.name, cell.norm) if cell.dataset.spec.folds else cell.data_id
            groups[source, cell.target, cell.hypothesis.label][cell.data_id].append(cell)
    stopped = [(plan.jobs[name], failure) for name, failure in failures(plan).items()]
    failed = {key: why.reason for job, why in stopped if job.kind == "run" for key in job.cells}
    fits: dict[str, dict[str, Any]] = {}

    def fit(cell: Cell) -> dict[str, Any]:
        if plan.config.evaluation.best_in_class and cell.problem not in fits:
            (record,) = plan.records("fit", cell, earlier=True)
            fits[cell.problem] = dict(ChainMap(*record.read())) if record.exists() else {}
        return fits.get(cell.problem, {})

    def compared(data_id: str, cells: list[Cell]) -> list[Outcome]:
        record = plan.store.data(data_id)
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
        yield [outcome for fold in folds.items() for outcome in compared(*fold)]


def _read(
    plan: Plan,
    cell: Cell,
    data: dict[str, Any],
    failure: str | None,
    unpack: Callable[..., Measurement],
) -> Outcome:
    if cell.skipped:
        return Outcome(cell, "skipped", cell.skipped, data)
    outcome = Outcome(cell, "failed" if failure else "pending", failure or "not yet run", data)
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
