"""Which jobs a run has left, in the terms that the Snakefile asks for.

Snakemake knows only receipts, the small files that stand for finished jobs and views. The store is
the truth, so each run begins by making the receipts agree with it.
"""

import math
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hbounds.config.grid import Cell
from hbounds.core.errors import InputError
from hbounds.core.files import remove_parts, write_text
from hbounds.pipeline.planning.planner import make_plan
from hbounds.store.ownership import is_recorded
from hbounds.store.plan import POINTER, PUBLISHED, Job, Plan
from hbounds.store.progress import claimed
from hbounds.store.tracking import Tracking

_PUBLISH_AFTER = 120.0  # seconds of work that are worth starting MLflow for
_VIEWS = ("tables", "report", *PUBLISHED)
_held = ExitStack()  # the sweep's lock, for the rest of this process


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    pending: tuple[str, ...] = ()  # the names of the jobs that have work left

    @classmethod
    def begin(cls, path: Path, overrides: Mapping[str, Any], dry: bool = False) -> "Schedule":
        """For a config file, or a pointer to a plan."""
        if path.name.endswith(POINTER):
            return cls.of(Plan.pointed_at(path), dry)
        return cls.of(make_plan(path, overrides, download=not dry), dry)

    @classmethod
    def of(cls, plan: Plan, dry: bool = False) -> "Schedule":
        """Take the sweep's lock, and make the receipts agree with the store."""
        try:
            _held.push(claimed(plan.root))
        except InputError:  # another run holds it, and a dry run may still look
            if not dry:
                raise
            return cls(plan)
        unfinished = {name: plan.unfinished(job) for name, job in plan.jobs.items()}
        pending = {name: cells for name, cells in unfinished.items() if cells}
        _match_job_receipts(plan, pending)
        if not dry:
            _clear_last_attempt(plan, pending)
        _remove_outdated_view_receipts(plan, has_work=bool(pending))
        return cls(plan, tuple(pending))

    def path(self, *parts: str) -> str:
        return str(self.plan.root.joinpath(*parts))

    def receipts(self) -> list[str]:
        return [str(self.plan.receipt(name)) for name in self.plan.jobs]

    def targets(self) -> list[str]:
        """Every receipt is listed, since Snakemake does not rebuild a missing intermediate."""
        views = (self.path("receipts", view) for view in _VIEWS)
        files = map(self.path, ("tables/cells.csv", "tables/bounds.csv", "report.html"))
        return [*self.receipts(), *self.progress_markers(), *views, *files]

    def progress_markers(self) -> list[str]:
        """Receipts of publishing: one after every so much training, short of the last job."""
        training_jobs = [name for name in self.pending if self.job(name).kind == "run"]
        markers = []
        seconds = 0.0
        for name in training_jobs[:-1]:  # the final publishers add the rest
            seconds += self.job(name).seconds
            if seconds >= _PUBLISH_AFTER:
                markers.append(str(self.plan.receipt(f"published-{name}")))
                seconds = 0.0
        return markers

    def job(self, name: str) -> Job:
        return self.plan.jobs[name]

    def megabytes(self, name: str, attempt: int) -> int:
        """The estimate, and twice as much on each retry."""
        return self.job(name).megabytes * 2 ** (attempt - 1)

    def minutes(self, name: str, attempt: int) -> int:
        """Three times the estimate, for a slower node, and twice as much on each retry."""
        return math.ceil(5 + 3 * self.job(name).seconds / 60) * 2 ** (attempt - 1)

    def closing_words(self) -> str:
        summary = self.plan.root / "tables" / "summary.txt"
        text = summary.read_text(encoding="utf-8") if summary.exists() else ""
        places = [f"Report: {self.path('report.html')}", f"Tables: {self.path('tables')}"]
        return "\n".join(["", text, *places, "Runs:   `hbounds ui` opens them in MLflow"])


def _match_job_receipts(plan: Plan, pending: Collection[str]) -> None:
    for name in plan.jobs:
        if name in pending:
            plan.receipt(name).unlink(missing_ok=True)
            plan.receipt(f"published-{name}").unlink(missing_ok=True)
        else:
            write_text(plan.receipt(name), "")
            plan.failure(name).unlink(missing_ok=True)


def _clear_last_attempt(plan: Plan, pending: Mapping[str, list[Cell]]) -> None:
    """Its reasons for failing, its damaged records and its half-written files."""
    for name, cells in pending.items():
        plan.failure(name).unlink(missing_ok=True)
        for cell in cells:
            for record in plan.records(plan.jobs[name].kind, cell):
                record.set_aside_if_damaged()
    remove_parts(plan.root)


def _remove_outdated_view_receipts(plan: Plan, has_work: bool) -> None:
    # Every step records the run, so one that is not yet recorded needs some step to run.
    all_are_outdated = has_work or not is_recorded(plan)
    database = Tracking.of(plan.root.parent).database
    database_is_lost = database is not None and not database.exists()
    for view in _VIEWS:
        receipt = plan.receipt(view)
        if not receipt.exists():
            continue
        is_lost = database_is_lost and view in PUBLISHED
        if all_are_outdated or is_lost or receipt.read_text() != plan.stamp(view):
            receipt.unlink()
