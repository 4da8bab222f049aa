"""MLflow as a view of the store: one run for each cell that has begun, and one for the report."""

import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from hbounds.core.errors import note
from hbounds.core.files import write_text
from hbounds.reporting.mlflow.artifacts import Artifacts
from hbounds.reporting.mlflow.database import connect
from hbounds.reporting.mlflow.experiment import REPORT, Experiment, is_deleted
from hbounds.reporting.mlflow.migration import MODEL_FILES, adopt_files
from hbounds.reporting.mlflow.models import delete_models
from hbounds.reporting.mlflow.runs import Run, cell_runs
from hbounds.reporting.mlflow.updating import mark_stale, mark_stopped, update
from hbounds.reporting.results import load_results
from hbounds.store.locks import locked
from hbounds.store.migration.stand_ins import jobs_left
from hbounds.store.plan import Plan
from hbounds.store.progress import cells_at_work
from hbounds.store.tracking import Tracking

_REPORT_FILES = ("tables", "figures", "report.html", "paper.zip")


def one_writer(output: Path) -> AbstractContextManager[None]:
    """The sweeps of an output folder share a database, and SQLite takes one writer at a time."""
    return locked(output / ".mlflow.lock", wait=True)


class Publisher:
    """One process's way to a sweep's experiment, which it may open many times."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._name = uuid.uuid4().hex
        self._client: Any = None
        self._experiment: Experiment | None = None

    @contextmanager
    def opened(self) -> Iterator[Experiment]:
        """Its runs are listed anew only after an error, or if another process has written to it."""
        last_writer = self.root / ".stamps" / "last-publisher"
        with one_writer(self.root.parent):
            experiment, self._experiment = self._experiment, None
            if not (experiment and last_writer.exists() and last_writer.read_text() == self._name):
                self._client = self._client or connect(Tracking.of(self.root.parent))
                experiment = Experiment(self._client, self.root)
                write_text(last_writer, self._name)
            yield experiment
            self._experiment = experiment


def publish(plan: Plan) -> bool:
    """From the tables and the report. It gives whether MLflow now has a whole sweep.

    A failure here must cost no result, so it is only reported. The output lists each cell's run.
    """
    is_finished = not jobs_left(plan)
    try:
        with Publisher(plan.root).opened() as experiment:
            run_ids = _publish_all(plan, experiment)
    except Exception as error:
        note(f"MLflow was not updated: {error}. The next run tries again.")
        run_ids = {}
        is_finished = False
    listing = pd.DataFrame(list(run_ids.items()), columns=["cell_id", "run_id"])
    write_text(plan.step("publish").output, listing.to_csv(index=False))
    return is_finished


def _publish_all(plan: Plan, experiment: Experiment) -> dict[str, str]:
    """It gives the id of each cell's run."""
    run_ids = {}
    for run in cell_runs(plan, load_results(plan.root), cells_at_work(plan), whole=True):
        update(experiment, run)
        run_ids[run.key] = experiment.run_id(run.key)
    for key in set(experiment.keys()) - {REPORT, *run_ids}:
        mark_stopped(experiment, key)
        if key not in plan.config.cells:
            mark_stale(experiment, key)

    files = {name: plan.root / name for name in _REPORT_FILES if (plan.root / name).exists()}
    update(experiment, Run(REPORT, "report: tables and figures", files=files))
    return run_ids


def retract(plan: Plan, cell_ids: set[str]) -> list[str]:
    """Delete these cells' runs from a local database, with their copies of the models.

    A run whose model is registered stays. The names of those are returned.
    """
    database = Tracking.of(plan.root.parent).database
    if not (database and database.exists()):
        return []
    kept = []
    with Publisher(plan.root).opened() as experiment:
        for stored in filter(None, map(experiment.run, cell_ids)):
            if experiment.is_registered(stored):
                kept.append(stored.info.run_name)
            else:
                _delete(experiment, stored)
    return kept


def _delete(experiment: Experiment, stored: Any) -> None:
    delete_models(experiment, stored)
    if artifacts := Artifacts.at(stored.info.artifact_uri):  # an earlier release's copy of a model
        adopt_files(artifacts, MODEL_FILES)
        artifacts.delete()
    if not is_deleted(stored):
        experiment.client.delete_run(stored.info.run_id)
