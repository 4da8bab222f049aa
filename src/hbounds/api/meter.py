"""How far a running sweep has come: one bar in a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from hbounds.store.plan import Plan

_LINE_SECONDS = 30.0
_START_SECONDS, _VIEW_SECONDS = 3.0, 0.05  # in the plan's estimated seconds: of a job, of a cell


class Meter:
    """It looks only at whether files are there, and only for the jobs that are running."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.start = plan, time.monotonic()
        self.left = {name: plan.unfinished(job) for name, job in plan.jobs.items()}
        self.cells = self._count("run", lambda name: len(plan.jobs[name].cells))
        self.first = self._work()

    def _count(self, kind: str, size: Callable[[str], int]) -> int:
        return sum(size(name) for name, job in self.plan.jobs.items() if job.kind == kind)

    def _work(self) -> float:
        return sum(
            _START_SECONDS + job.seconds * len(self.left[name]) / len(job.cells)
            for name, job in self.plan.jobs.items()
            if self.left[name]
        )

    def read(self) -> tuple[float, str]:
        """The share of this run's work that is done, and the same in words."""
        plan = self.plan
        for name, cells in self.left.items():
            if cells and (plan.failure(name).exists() or plan.receipt(name).exists()):
                kind = plan.jobs[name].kind
                while cells and all(r.path.exists() for r in plan.records(kind, cells[0])):
                    cells.pop(0)
        done = self.cells - self._count("run", lambda name: len(self.left[name]))
        text, work = f"{done:,} of {self.cells:,} cells", self._work()
        views = 3 * _START_SECONDS + _VIEW_SECONDS * self.cells
        share = (self.first - work) / (self.first + views)
        if not work:
            return share, f"{text}; writing the tables, the report and MLflow"
        text += "; fitting R* and calibrating" if done == self.cells else ""
        if share > 0.05:
            seconds = (time.monotonic() - self.start) * (1 - share) / share
            text += f"; about {timedelta(seconds=5 * round(seconds / 5 + 0.5))} left"
        return share, text


@contextmanager
def showing(meter: Meter) -> Iterator[Callable[[], None]]:
    """Gives a function to call often."""
    if not sys.stderr.isatty():
        due = time.monotonic()

        def line() -> None:
            nonlocal due
            if (now := time.monotonic()) >= due:
                print(meter.read()[1], file=sys.stderr, flush=True)
                due = now + max(_LINE_SECONDS, (now - meter.start) / 20)

        yield line
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = TimeElapsedColumn(), BarColumn(24), "{task.description}"
    console = Console(stderr=True)
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=1)

        def redraw() -> None:
            share, text = meter.read()
            bar.update(task, completed=share, description=text, refresh=True)

        yield redraw
