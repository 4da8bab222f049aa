"""MLflow as a view of the store: one run for each finished cell, and one for the report."""

import json
import logging
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from hbounds.core.files import write_text
from hbounds.reporting.mlflow.artifacts import Artifacts
from hbounds.reporting.mlflow.database import artifact_location, connect
from hbounds.reporting.mlflow.migration import MODEL_FILES, adopt_files
from hbounds.reporting.mlflow.runs import VIEW, Run, cell_runs
from hbounds.reporting.mlflow.updating import Updater
from hbounds.reporting.results import load_results
from hbounds.reporting.tables.long_tables import long_tables
from hbounds.reporting.views import is_whole
from hbounds.store.locks import locked
from hbounds.store.migration.stand_ins import jobs_left
from hbounds.store.plan import Plan
from hbounds.store.tracking import Tracking

log = logging.getLogger("hbounds")

_KEY, _PROJECT, _REPORT = "hbounds.key", "hbounds.project", "report"
_REPORT_FILES = ("tables", "figures", "report.html", "paper.zip")
_ACTIVE, _DELETED = 1, 2  # MLflow's `ViewType`
VIEW_KEY = "hbounds"


def publish_job(plan: Plan, name: str) -> bool:
    """Runs that are there already know more than one job's tables do."""
    runs = list(cell_runs(plan, long_tables(plan, set(plan.jobs[name].cells)), whole=False))
    return _publish(plan, lambda experiment: experiment.sync(runs, only_new=True))


def publish_cells(plan: Plan) -> bool:
    """It opens MLflow while the tables are built, and reads the store itself if they are not."""

    def work(experiment: _Experiment) -> None:
        tables = load_results(plan.root) if is_whole(plan, "tables") else long_tables(plan)
        runs = list(cell_runs(plan, tables, whole=True))
        experiment.sync(runs, named={_REPORT, *plan.config.cells})

    finished = not jobs_left(plan)
    return _publish(plan, work) and finished


def publish_report(plan: Plan) -> bool:
    files = {name: plan.root / name for name in _REPORT_FILES if (plan.root / name).exists()}

    def work(experiment: _Experiment) -> None:
        experiment.sync([Run(_REPORT, "report: tables and figures", files=files)])
        experiment.purge({_REPORT})

    finished = not jobs_left(plan)
    return _publish(plan, work) and finished


def retract(plan: Plan, cell_ids: set[str]) -> list[str]:
    """Delete these cells' runs from a local database, with their copies of the models.

    A run whose model is registered stays. The names of those are returned.
    """
    database = Tracking.of(plan.root.parent).database
    if not (database and database.exists()):
        return []
    kept = []
    with _opened(plan) as experiment:
        for run in (run for run in experiment.runs() if run.data.tags[_KEY] in cell_ids):
            if experiment.is_registered(run):
                kept.append(run.info.run_name)
            else:
                experiment.updater.client.delete_run(run.info.run_id)
        experiment.purge({_REPORT, *cell_ids})
    return kept


@dataclass(frozen=True)
class _Experiment:
    updater: Updater
    id: str
    project: str

    def runs(self, view: int = _ACTIVE, key: str = "") -> list[Any]:
        """Ours. Where a run names no project, a cell's id shows it to be so; a report's cannot."""
        only = key and f"tags.`{_KEY}` = '{key}'"
        found = []
        for run in _all_pages(partial(self.updater.client.search_runs, [self.id], only, view)):
            if _KEY in run.data.tags:
                usual = "" if run.data.tags[_KEY] == _REPORT else self.project
                found += [run] if run.data.tags.get(_PROJECT, usual) == self.project else []
        return found

    def sync(self, wanted: list[Run], only_new: bool = False, named: Collection[str] = ()) -> None:
        """Given all the keys that are `named`, the other runs are marked."""
        updater, key = self.updater, wanted[0].key if len(wanted) == 1 and not named else ""
        stored = self.runs(key=key)
        known = {old.data.tags[_KEY] for old in stored}
        for run in updater.writing(new := [run for run in wanted if run.key not in known]):
            tags = {_KEY: run.key, _PROJECT: self.project}
            updater.writer.create_run(self.id, tags=tags, run_name=run.name)
        left = {run.key: run for run in wanted}
        for old in updater.writing(self.runs(key=key) if new else stored):
            if old.data.tags[_KEY] != _REPORT and (artifacts := Artifacts.of(old)):
                adopt_files(artifacts, MODEL_FILES)
            own = left.pop(old.data.tags[_KEY], None)
            if named and old.data.tags[_KEY] not in named:
                updater.mark_stale(old)
            elif own and not (only_new and old.info.status == "FINISHED"):
                updater.update(old, own)
        log.info("MLflow: %d runs added, %d were there", len(new), len(wanted) - len(new))

    def purge(self, keys: set[str]) -> None:
        """The files that hbounds gave to deleted runs, which MLflow keeps."""
        for run in self.runs(_DELETED):
            artifacts = Artifacts.of(run)
            if artifacts and run.data.tags[_KEY] in keys and not self.is_registered(run):
                adopt_files(artifacts, MODEL_FILES)
                artifacts.delete()

    def is_registered(self, run: Any) -> bool:
        """Whether a version in the model registry is loaded from this run's files."""
        run_id = run.info.run_id  # a source in the run's folder has it in its path
        return any(run_id == one.run_id or run_id in one.source for one in self._model_versions)

    @cached_property
    def _model_versions(self) -> list[Any]:
        return list(_all_pages(self.updater.client.search_model_versions))


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """The results of one of the client's searches, which come a page at a time."""
    token = None
    while True:
        page = search(page_token=token)
        yield from page
        if not (token := page.token):
            return


@contextmanager
def _opened(plan: Plan) -> Iterator[_Experiment]:
    tracking = Tracking.of(plan.root.parent)
    # Sweeps share the database, and a killed sweep's publisher may still be at work.
    with locked(plan.root.parent / ".mlflow.lock", wait=True):
        client = connect(tracking)
        experiment = _experiment(client, plan.config.name, tracking)
        yield _Experiment(Updater(client, tracking.database), experiment, _project(plan, tracking))


def _publish(plan: Plan, work: Callable[[_Experiment], None]) -> bool:
    """Whether it worked. A failure here must cost no result, so it is only reported."""
    try:
        with _opened(plan) as experiment:
            work(experiment)
    except Exception as error:
        log.warning("MLflow was not updated: %s. The next run tries again.", error)
        return False
    return True


def _project(plan: Plan, tracking: Tracking) -> str:
    """On a shared server two projects may use one sweep name, so each folder gets an id."""
    if tracking == Tracking.at(plan.root.parent / "mlflow.db"):
        return ""
    if not (path := plan.root / "mlflow-project").exists():
        write_text(path, uuid.uuid4().hex)
    return path.read_text()


def _experiment(client: Any, name: str, tracking: Tracking) -> str:
    """Its id, once it exists and has the view that `hbounds ui` opens."""
    found = client.get_experiment_by_name(name)
    if found is None:
        place = tracking.database and artifact_location(tracking.database, name)
        found = client.get_experiment(client.create_experiment(name, place))
    if found.lifecycle_stage != "active":  # a deleted experiment still blocks its name
        client.restore_experiment(found.experiment_id)
    view = json.dumps(VIEW)
    if found.tags.get(tag := f"mlflow.sharedViewState.{VIEW_KEY}") != view:
        client.set_experiment_tag(found.experiment_id, tag, view)
    return found.experiment_id
