"""Which jobs a run has left, and which receipts still tell the truth."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.files import remove_parts, write_text
from hbounds.pipeline.planning.planner import make_plan
from hbounds.store.ownership import is_recorded
from hbounds.store.plan import POINTER, PUBLISHED, Job, Plan
from hbounds.store.progress import claimed
from hbounds.store.tracking import Tracking

_PUBLISH_AFTER = 120.0  # seconds of work that are worth starting MLflow for
_VIEWS = ("tables", "report", *PUBLISHED)
_held = ExitStack()  # for the rest of this process


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    pending: tuple[str, ...] = ()

    @classmethod
    def begin(cls, path: Path, overrides: Mapping[str, Any], dry: bool = False) -> "Schedule":
        """For a config file, or a pointer to a plan."""
        if path.name.endswith(POINTER):
            return cls.of(Plan.pointed_at(path), dry)
        return cls.of(make_plan(path, overrides, not dry), dry)

    @classmethod
    def of(cls, plan: Plan, dry: bool = False) -> "Schedule":
        """Take the sweep's lock, and make the receipts agree with the store."""
        try:
            _held.push(claimed(plan.root))
        except InputError:
            if not dry:
                raise
            return cls(plan)
        unfinished = {name: plan.unfinished(job) for name, job in plan.jobs.items()}
        pending = tuple(name for name, cells in unfinished.items() if cells)
        for name in plan.jobs:
            if name in pending:
                plan.receipt(name).unlink(missing_ok=True)
                plan.receipt(f"published-{name}").unlink(missing_ok=True)
            else:
                write_text(plan.receipt(name), "")
                plan.failure(name).unlink(missing_ok=True)
        if not dry:
            for name in pending:
                plan.failure(name).unlink(missing_ok=True)
                for cell in unfinished[name]:
                    for record in plan.records(plan.jobs[name].kind, cell):
                        record.set_aside_if_damaged()
            remove_parts(plan.root)
        database = Tracking.of(plan.root.parent).database
        outdated = pending or not is_recorded(plan)  # which any step sees to
        for view in _VIEWS:
            receipt = plan.receipt(view)
            lost = view in PUBLISHED and database and not database.exists()
            if receipt.exists() and (outdated or lost or receipt.read_text() != plan.stamp(view)):
                receipt.unlink()
        return cls(plan, pending)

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
        """MLflow is filled after every so much training; the last publisher adds the rest."""
        markers, seconds = [], 0.0
        for name in [name for name in self.pending if self.job(name).kind == "run"][:-1]:
            seconds += self.job(name).seconds
            if seconds >= _PUBLISH_AFTER:
                markers.append(str(self.plan.receipt(f"published-{name}")))
                seconds = 0.0
        return markers

    def job(self, name: str) -> Job:
        return self.plan.jobs[name]

    def megabytes(self, name: str, attempt: int) -> int:
        return self.job(name).megabytes * 2 ** (attempt - 1)

    def minutes(self, name: str, attempt: int) -> int:
        """Three times the estimate, for a slower node, and twice as much on each retry."""
        return math.ceil(5 + 3 * self.job(name).seconds / 60) * 2 ** (attempt - 1)

    def closing_words(self) -> str:
        summary = self.plan.root / "tables" / "summary.txt"
        text = summary.read_text(encoding="utf-8") if summary.exists() else ""
        places = [f"Report: {self.path('report.html')}", f"Tables: {self.path('tables')}"]
        return "\n".join(["", text, *places, "Runs:   `hbounds ui` opens them in MLflow"])
