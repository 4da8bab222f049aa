"""Publishing the cells of a running sweep, from what its jobs leave in the store."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from hbounds.config.grid import Cell
from hbounds.core.files import modified_at
from hbounds.reporting.mlflow.publisher import Publisher
from hbounds.reporting.mlflow.runs import FINISHED, cell_runs
from hbounds.reporting.mlflow.updating import mark_stopped, update
from hbounds.reporting.tables.long_tables import long_tables
from hbounds.store.plan import Plan
from hbounds.store.progress import cells_at_work, failures

log = logging.getLogger("hbounds")

_STORED = "stored"


@contextmanager
def _only_logging_errors() -> Iterator[None]:
    """They cost no result. The next pass tries again, and the `publish` rule tells the user."""
    try:
        yield
    except Exception as error:
        log.warning("MLflow was not updated: %s: %s", type(error).__name__, error)


class Follower:
    """It publishes those `cells`, listed by their job, whose state has changed.

    A signal in `signals` cuts a pass short.
    """

    def __init__(self, plan: Plan, cells: dict[str, list[Cell]], signals: list[int]) -> None:
        self.plan = plan
        self.signals = signals
        self._publisher = Publisher(plan.root)
        self._left = cells
        self._published: dict[str, Hashable] = {}  # by id, each cell's state as MLflow has it

    def has_cells_left(self) -> bool:
        cells = (cell for cells in self._left.values() for cell in cells)
        return any(self._published.get(cell.id) != _STORED for cell in cells)

    def publish_changes(self) -> None:
        with _only_logging_errors():
            self._publish(self._changed_states())

    def finish(self) -> None:
        """The sweep is over. If a signal stopped it, its unfinished cells have not failed."""
        if not self.signals:
            self.publish_changes()
        unfinished = [key for key, state in self._published.items() if state != _STORED]
        if unfinished:
            with _only_logging_errors(), self._publisher.opened() as experiment:
                for cell_id in unfinished:
                    mark_stopped(experiment, cell_id)

    def _changed_states(self) -> dict[str, Hashable]:
        """By id. A state is `_STORED`, the reason of a failure, or the lengths of the curves."""
        plan = self.plan
        failed = failures(plan, self._left)
        at_work = cells_at_work(plan)
        states: dict[str, Hashable] = {}
        for name in filter(self._has_started, self._left):
            for cell in self._left[name]:
                if self._published.get(cell.id) == _STORED or plan.is_stored("train", cell):
                    states[cell.id] = _STORED
                elif name in failed:
                    states[cell.id] = failed[name].reason
                elif cell.id in at_work:
                    states[cell.id] = tuple(map(len, at_work[cell.id].curves.values()))
        return {key: state for key, state in states.items() if state != self._published.get(key)}

    def _has_started(self, name: str) -> bool:
        step = self.plan.step(name)
        has_ended = modified_at(step.stamp_file) >= modified_at(self.plan.step("plan").output)
        return has_ended or step.failure.exists()

    def _publish(self, states: dict[str, Hashable]) -> None:
        """It opens the experiment even for no cell, so that `hbounds ui` has one to show."""
        with self._publisher.opened() as experiment:
            at_work = cells_at_work(self.plan)
            tables = long_tables(self.plan, only=states)
            for run in cell_runs(self.plan, tables, at_work, whole=False):
                if self.signals:
                    return
                stored = experiment.run(run.key)
                # A finished run knows more than the tables of a few cells do.
                if stored is None or stored.info.status != FINISHED:
                    update(experiment, run)
                self._published[run.key] = states[run.key]
