"""When a sweep is published while it trains.

This runs on the submitting host, beside the workflow, which closes its standard input to end it.
"""

import select
import sys
import time
from pathlib import Path

from hbounds.config.grid import Cell
from hbounds.core.files import modified_at
from hbounds.core.signals import noting_signals
from hbounds.store.plan import Plan

# Training that ends within so many seconds is left to the `publish` rule. Nobody could watch it,
# and MLflow takes as long to start as such a job.
_FIRST_PAUSE = 5.0
_LEAST_PAUSE = 2.0  # seconds between two passes
_PAUSE_PER_PASS = 2.0  # in lengths of the last pass, which leaves most of a core to the jobs
_WAKE_SECONDS = 0.1  # between two looks for a signal


def follow_sweep(plan_file: Path, last_plan_time: int) -> None:
    """Wait for this run's plan, and then publish until all its cells are stored or it ends."""
    with noting_signals() as signals:

        def sweep_ends_within(seconds: float) -> bool:
            deadline = time.monotonic() + seconds
            while not signals and time.monotonic() < deadline:
                if select.select([sys.stdin], [], [], _WAKE_SECONDS)[0]:
                    return True
            return bool(signals)

        while modified_at(plan_file) in (0, last_plan_time):
            if sweep_ends_within(_WAKE_SECONDS):
                return
        plan = Plan.load(plan_file)
        cells = _cells_to_train(plan)
        # A sweep that ends in this pause with cells left has failed, which MLflow should show.
        sweep_ends_within(_FIRST_PAUSE)
        if signals or not any(_cells_to_train(plan).values()):
            return

        from hbounds.reporting.mlflow.follower import Follower  # which imports pandas

        follower = Follower(plan, cells, signals)
        while follower.has_cells_left():
            start = time.monotonic()
            follower.publish_changes()
            pause = max(_LEAST_PAUSE, _PAUSE_PER_PASS * (time.monotonic() - start))
            if follower.has_cells_left() and sweep_ends_within(pause):
                follower.finish()
                return


def _cells_to_train(plan: Plan) -> dict[str, list[Cell]]:
    """By the name of their job."""
    return {name: plan.unfinished(job) for name, job in plan.jobs.items() if job.kind == "train"}
