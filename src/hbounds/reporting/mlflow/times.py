"""When a cell's work began and ended, as the store tells it."""

import time
from typing import NamedTuple, Self

from hbounds.config.grid import Cell
from hbounds.store.plan import Plan


class Times(NamedTuple):
    """In seconds since 1970."""

    start: float
    end: float

    @classmethod
    def now(cls) -> Self:
        return cls(moment := time.time(), moment)


def stored_times(plan: Plan, cell: Cell) -> Times:
    """From the start of its training to the end of it, plus the time that its evaluations took.

    A model of format 3 or earlier has only its file's time. A cell without a model ends now.
    """
    model, *evaluations = plan.records("train", cell)
    if not model.exists():
        return Times.now()
    values = model.values()
    trained_at = values.get("trained_at", model.path.stat().st_mtime)
    seconds = sum(record.values().get("seconds", 0) for record in evaluations if record.exists())
    return Times(values.get("started_at", trained_at), trained_at + seconds)


def milliseconds(seconds: float) -> int:
    """MLflow's unit."""
    return round(1000 * seconds)
