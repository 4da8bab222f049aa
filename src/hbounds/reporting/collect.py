"""Reading a plan's cells from the store, and all that compares one cell with another."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from hbounds.evaluation.best_in_class import Split, split
from hbounds.evaluation.measurement import Measurement
from hbounds.evaluation.verdicts import Verdict, judge
from hbounds.experiment.grid import Cell
from hbounds.experiment.plan import Plan
from hbounds.experiment.progress import failures
from hbounds.interval import Interval
from hbounds.losses.spec import LossSpec
from hbounds.theory.setting import Setting


@dataclass
class Outcome:
    """What is known of one cell. `model`, `fit` and `data` are those records' values."""

    cell: Cell
    status: str
    reason: str
    data: dict[str, Any]
    model: dict[str, Any] = field(default_factory=dict)
    fit: dict[str, Any] = field(default_factory=dict)
    by_gamma: dict[float, Measurement] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    verdicts: list[Verdict] = field(default_factory=list)

    @property
    def measured(self) -> Measurement | None:
        return self.by_gamma.get(self.cell.gamma)

    @property
    def classes(self) -> int | None:
        return len(self.data["description"]["classes"]) if self.data else None


def collect(plan: Plan, only: Collection[str] | None = None) -> Iterator[list[Outcome]]:
    """The cells of one dataset and hypothesis set at a time, which keeps memory flat."""
    groups = defaultdict(list)
    for cell in plan.config.cells.values():
        if only is None or cell.id in only:
            groups[cell.data_id, cell.hypothesis.label].append(cell)
    failed = {
        cell_id: failure.reason
        for name, failure in failures(plan).items()
        if plan.jobs[name].kind == "run"
        for cell_id in plan.jobs[name].cells
    }

    @cache
    def fit(fit_id: str) -> dict[str, Any]:
        record = plan.store.fit(fit_id)
        return record.values() if plan.config.evaluation.best_in_class and record.exists() else {}

    for (data_id, _), cells in groups.items():
        record = plan.store.data(data_id)
        data = record.values() if record.exists() else {}
        outcomes = [_read(plan, cell, data, failed.get(cell.id)) for cell in cells]
        for outcome in outcomes:
            outcome.fit = fit(outcome.cell.fit_id(plan.config.evaluation))
        _compare(outcomes)
        yield outcomes


def _read(plan: Plan, cell: Cell, data: dict[str, Any], failure: str | None) -> Outcome:
    if cell.skipped:
        return Outcome(cell, "skipped", cell.skipped, data)
    outcome = Outcome(cell, "failed" if failure else "pending", failure or "not yet run", data)
    model, *evaluations = plan.records("run", cell)
    if not model.exists():
        return outcome
    outcome.model = model.values()
    if outcome.model["status"] == "diverged":
        outcome.status, outcome.reason = (
            "diverged",
            "its loss or weights left the finite numbers; lower training.lr",
        )
        return outcome
    for gamma, record in zip(plan.config.attacked_at(cell), evaluations, strict=True):
        if record.exists():
            outcome.by_gamma[gamma] = Measurement.unpack(*record.read())
    if outcome.measured:
        outcome.status, outcome.reason = "ok", "; ".join(_flags(outcome, outcome.measured))
    return outcome


def _flags(outcome: Outcome, measured: Measurement) -> Iterator[str]:
    if not outcome.model.get("converged", True):
        yield "may not have converged: its training risk was still moving; raise training.steps"
    if measured.summary.predicted_classes == 1 and outcome.data["description"]["test_rows"] > 1:
        yield "predicts one class"
    if measured.surrogate and len(measured.surrogate.undefined_points):
        yield "its loss gives NaN on some evaluation points, so the surrogate risk is unknown"
    elif outcome.cell.gamma and measured.surrogate and measured.surrogate.risk.hi == float("inf"):
        yield "no certificate covers its loss, so upper ends are trivial"
    if measured.surrogate and measured.surrogate.minimum.lo == -float("inf"):
        yield "C* is numerical, so the surrogate regret has no upper end"


def _compare(outcomes: list[Outcome]) -> None:
    """Every model of the set, whatever it was trained for, is a candidate for the best."""
    target_ends, surrogate_ends = defaultdict(list), defaultdict(list)
    duals: dict[LossSpec, dict[float, float]] = defaultdict(dict)
    realizable = False
    for outcome in outcomes:
        cell, fit = outcome.cell, outcome.fit
        # A zero-sum model is a member of the whole set too, but not the other way round.
        for zero_sum in {False, cell.loss.spec.zero_sum}:
            for gamma, attacked in outcome.by_gamma.items():
                target_ends[zero_sum, gamma].append(attacked.target.risk.hi)
            if "target_hi" in fit:
                target_ends[zero_sum, cell.gamma].append(fit["target_hi"])
        if outcome.measured and outcome.measured.surrogate:
            surrogate_ends[cell.problem].append(outcome.measured.surrogate.risk.hi)
            realizable |= outcome.measured.summary.separates
        if fit.get("surrogate_lo") is not None:
            duals[cell.loss.spec][cell.gamma] = fit["surrogate_lo"]
        if "surrogate_hi" in fit:
            surrogate_ends[cell.problem].append(fit["surrogate_hi"])
            realizable |= fit["separates"]
    best_target = {key: min(ends) for key, ends in target_ends.items()}

    for outcome in outcomes:
        cell, measured = outcome.cell, outcome.measured
        gaps = Interval.exact(0.0), Interval.exact(0.0)
        ranges = (0.0, 0.0)
        if measured and measured.surrogate:
            best = [best_target[cell.loss.spec.zero_sum, cell.gamma]]
            # R* does not fall as γ grows.
            known = duals[cell.loss.spec].items()
            dual = max((end for gamma, end in known if gamma <= cell.gamma), default=None)
            outcome.splits = {
                "target": split(measured.target, best, None, cell.gapless),
                "surrogate": split(
                    measured.surrogate, surrogate_ends[cell.problem], dual, cell.gapless
                ),
            }
            gaps = outcome.splits["target"].gap, outcome.splits["surrogate"].gap
            ranges = measured.summary.least_range, measured.summary.least_positive_range
        setting = Setting(
            outcome.classes or 3,
            cell.loss.spec.parameters,
            cell.gamma > 0,
            cell.set.origin_range,
            *ranges,
            realizable,
        )
        outcome.verdicts = judge(cell.loss, setting, measured, gaps)
