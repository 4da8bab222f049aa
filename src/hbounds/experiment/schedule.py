"""What the Snakefile asks: which jobs there are, and which receipts still tell the truth."""

import json
import math
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hbounds.errors import InputError
from hbounds.experiment.gpus import local_gpus
from hbounds.experiment.plan import POINTER, PUBLISHED, Job, Plan
from hbounds.experiment.planner import make_plan
from hbounds.experiment.progress import sweep_lock
from hbounds.experiment.tracking import Tracking
from hbounds.files import write_text

_PUBLISH_AFTER = 30.0  # seconds of work that are worth starting MLflow for
_held: list[FileLock] = []


def claim(root: Path) -> None:
    """Take the sweep's lock for the rest of this process."""
    lock = sweep_lock(root)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another sweep is writing to {root}; wait for it, or stop it") from None
    _held.append(lock)


@dataclass(frozen=True)
class Schedule:
    plan: Plan
    pending: tuple[str, ...] = ()

    @classmethod
    def for_workflow(cls, workflow: Any, default: Path) -> "Schedule":
        """Plan in Snakemake's main process, and make its cluster jobs read the frozen plan."""
        files = workflow.overwrite_configfiles
        if not workflow.is_main_process:
            return cls(Plan.pointed_at(Path(files[-1])))
        try:
            if len(files) > 1:
                raise InputError("give one --configfile; several are not merged")
            overrides = workflow.config_settings.config
            schedule = cls.begin(Path(files[0]) if files else default, overrides, workflow.dryrun)
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 3)
        workflow.config_settings.configfiles = [schedule.plan.pointer().absolute()]
        return schedule

    @classmethod
    def begin(cls, path: Path, overrides: Mapping[str, Any], dry: bool = False) -> "Schedule":
        """Plan, and make the receipts agree with the store."""
        plan = (
            Plan.pointed_at(path)
            if path.name.endswith(POINTER)
            else make_plan(path, overrides, not dry)
        )
        try:
            claim(plan.root)
        except InputError:
            if not dry:
                raise
            return cls(plan)
        write_text(plan.last_run, json.dumps(plan.content, indent=1))
        pending = tuple(name for name, job in plan.jobs.items() if plan.unfinished(job))
        for name in plan.jobs:
            _settle(plan.receipt(name), done=name not in pending)
            if name in pending:
                plan.receipt(f"published-{name}").unlink(missing_ok=True)
        database = Tracking.of(plan.root.parent).database
        for view in ("tables", "report", *PUBLISHED):
            receipt = plan.receipt(view)
            lost = view in PUBLISHED and database and not database.exists()
            if receipt.exists() and (pending or lost or receipt.read_text() != plan.stamp(view)):
                receipt.unlink()
        return cls(plan, pending)

    def path(self, *parts: str) -> str:
        return str(self.plan.root.joinpath(*parts))

    @property
    def command(self) -> str:
        """The start of every rule's shell command."""
        return shlex.join([sys.executable, "-m", "hbounds.steps", str(self.plan.path)])

    def receipts(self) -> list[str]:
        return [str(self.plan.receipt(name)) for name in self.plan.jobs]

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

    @cached_property
    def cards(self) -> int:
        """How many GPUs this machine's own jobs would use."""
        return 0 if self.plan.config.device == "cpu" else local_gpus()

    def gpu(self, workflow: Any) -> dict[str, int]:
        """The resource that a training job asks for. Here, by default, a card takes one job."""
        if workflow.local_exec and self.cards:
            if "gpu" not in workflow.resource_settings.resources:
                workflow.register_resource("gpu", self.cards)
            return {"gpu": 1}
        return {"gpu": 1} if self.plan.config.needs_gpu or self.plan.config.resources.gpu else {}


def _settle(receipt: Path, done: bool) -> None:
    if done:
        write_text(receipt, "")
    else:
        receipt.unlink(missing_ok=True)
