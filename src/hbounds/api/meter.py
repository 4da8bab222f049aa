"""How far a running sweep has come: one bar in a terminal, and elsewhere a line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from hbounds.store.plan import Plan

_LINE_SECONDS = 30.0
# In the plan's estimated seconds: to start a job, and to build a cell's share of the views.
_START_SECONDS = 3.0
_VIEW_SECONDS = 0.05


class Meter:
    """It looks only at whether files are there, and only for the jobs that have started."""

    def __init__(self, plan: Plan) -> None:
        self._start_on(plan)

    def follow(self, plan: Plan) -> None:
        """A run begins with a draft, which its plan replaces."""
        if plan is not self.plan:
            self._start_on(plan)

    def _start_on(self, plan: Plan) -> None:
        self.plan = plan
        self.start = time.monotonic()
        self._left = {name: plan.unfinished(job) for name, job in plan.jobs.items()}
        self._training = [name for name, job in plan.jobs.items() if job.kind == "train"]
        self._first_seconds = self._seconds_left()

    def _seconds_left(self) -> float:
        return sum(
            _START_SECONDS + job.seconds * len(self._left[name]) / len(job.cells)
            for name, job in self.plan.jobs.items()
            if self._left[name]
        )

    def _drop_stored_cells(self) -> None:
        plan = self.plan
        for name, cells in self._left.items():
            step = plan.step(name)
            if cells and (step.failure.exists() or step.output.exists()):
                while cells and all(r.path.exists() for r in plan.records(step.rule, cells[0])):
                    cells.pop(0)

    def read(self) -> tuple[float, str]:
        """The share of this run's work that is done, and the same in words."""
        self._drop_stored_cells()
        cells = sum(len(self.plan.jobs[name].cells) for name in self._training)
        done = cells - sum(len(self._left[name]) for name in self._training)
        text = f"{done:,} of {cells:,} cells"
        seconds_left = self._seconds_left()
        view_seconds = 3 * _START_SECONDS + _VIEW_SECONDS * cells
        share = (self._first_seconds - seconds_left) / (self._first_seconds + view_seconds)
        if not seconds_left:
            return share, f"{text}; writing the tables, the report and MLflow"
        if done == cells:
            text += "; fitting R* and calibrating"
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
