"""MLflow as a view of the store: one run for each finished cell, and one for the report."""

import json
import logging
import os
import shutil
import time
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from hbounds.experiment.store.locks import locked
from hbounds.experiment.store.plan import Plan
from hbounds.experiment.store.tracking import Tracking
from hbounds.files import digest, sha256, write_text
from hbounds.reporting.mlflow.database import artifact_location, connect
from hbounds.reporting.mlflow.runs import VIEW, Metrics, Run, cell_runs
from hbounds.reporting.results import load_results
from hbounds.reporting.tables.long_tables import long_tables

log = logging.getLogger("hbounds")

_KEY, _CONTENT, _COMPARED = "hbounds.key", "hbounds.content", "hbounds.compared"
_PROJECT = "hbounds.project"
VIEW_KEY = "hbounds"


def publish_job(plan: Plan, name: str) -> bool:
    tables = long_tables(plan, set(plan.jobs[name].cells))
    return _publish(plan, list(cell_runs(plan, tables, whole=False)))


def publish_cells(plan: Plan) -> bool:
    return _publish(plan, list(cell_runs(plan, load_results(plan.root), True))) and _is_whole(plan)


def publish_report(plan: Plan) -> bool:
    files = {name: plan.root / name for name in ("tables", "figures", "report.html")}
    page = {"report_sha256": sha256(files["report.html"])}
    report = Run("report", "report: tables and figures", {}, page, files=files)
    return _publish(plan, [report]) and _is_whole(plan)


def retract(plan: Plan, cell_ids: set[str]) -> None:
    """Delete these cells' runs from a local database, with their links to the stored models."""
    tracking = Tracking.of(plan.root.parent)
    if not (cell_ids and tracking.database and tracking.database.exists()):
        return
    with locked(plan.root.parent / ".mlflow.lock", wait=True):
        client, project = connect(tracking), _project(plan, tracking)
        for run in _stored(client, _experiment(client, plan.config.name, tracking)):
            tags, place = run.data.tags, run.info.artifact_uri
            if tags.get(_KEY) in cell_ids and tags.get(_PROJECT, project) == project:
                client.delete_run(run.info.run_id)
                if place.startswith("file:"):
                    shutil.rmtree(Path(url2pathname(urlparse(place).path), "model"), True)


def _is_whole(plan: Plan) -> bool:
    return not (plan.root / "tables" / "PARTIAL.txt").exists()


def _publish(plan: Plan, wanted: list[Run]) -> bool:
    """Whether it worked. A failure here must cost no result, so it is only reported."""
    tracking = Tracking.of(plan.root.parent)
    try:
        # Sweeps share the database, and a killed sweep's publisher may still be at work.
        with locked(plan.root.parent / ".mlflow.lock", wait=True):
            client, project = connect(tracking), _project(plan, tracking)
            experiment = _experiment(client, plan.config.name, tracking)
            added = _sync(client, experiment, project, wanted)
    except Exception as error:
        log.warning("MLflow was not updated: %s. The next run tries again.", error)
        return False
    log.info("MLflow: %d runs added, %d were there", added, len(wanted) - added)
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


def _stored(client: Any, experiment: str, only: str = "") -> list[Any]:
    stored, token = [], None
    while True:
        page = client.search_runs([experiment], only, max_results=1000, page_token=token)
        stored += page
        if not (token := page.token):
            return stored


def _sync(client: Any, experiment: str, project: str, wanted: list[Run]) -> int:
    """Add what is missing. A run that is outdated, or was cut off half written, is replaced."""
    missing = {run.key: run for run in wanted}
    keys = set(missing)
    only = f"tags.`{_KEY}` = '{wanted[0].key}'" if len(wanted) == 1 else ""
    for old in _stored(client, experiment, only):
        tags, run_id = old.data.tags, old.info.run_id
        # Where a run names no project, a cell's id shows it to be ours; a report's cannot.
        owner = tags.get(_PROJECT, "" if tags.get(_KEY) == "report" else project)
        if tags.get(_KEY) not in keys or owner != project:
            continue
        run = missing.get(tags[_KEY])
        if not run or old.info.status != "FINISHED" or tags.get(_CONTENT) != run.content:
            client.delete_run(run_id)
            continue
        del missing[run.key]
        if run.compared and tags.get(_COMPARED) != digest(run.compared):
            _log(client, run_id, run.compared, {}, {_COMPARED: digest(run.compared)})
    for run in missing.values():
        _add(client, experiment, run, project)
    return len(missing)


def _log(client: Any, run_id: str, metrics: Metrics, parameters: dict, tags: dict) -> None:
    from mlflow.entities import Metric, Param, RunTag

    now = int(1000 * time.time())
    client.log_batch(
        run_id,
        [Metric(name, value, now, step) for name, value, step in metrics],
        [Param(*item) for item in parameters.items()],
        [RunTag(*item) for item in tags.items()],
    )


def _add(client: Any, experiment: str, run: Run, project: str) -> None:
    from mlflow.entities import Dataset, DatasetInput

    tags = {
        _KEY: run.key,
        _PROJECT: project,
        _CONTENT: run.content,
        _COMPARED: digest(run.compared),
    }
    info = client.create_run(experiment, tags=run.tags | tags, run_name=run.name).info
    _log(client, info.run_id, run.metrics + run.compared, run.parameters, {})
    if "data_hash" in run.tags:
        dataset = Dataset(run.parameters["dataset"], run.tags["data_hash"][:8], "code", "{}")
        client.log_inputs(info.run_id, [DatasetInput(dataset, [])])
    for name, content in run.files.items():
        if info.artifact_uri.startswith("file:"):
            _place(content, Path(url2pathname(urlparse(info.artifact_uri).path), name))
        elif isinstance(content, str):
            client.log_text(info.run_id, content, name)
        else:
            client.log_artifact(info.run_id, str(content), name.rpartition("/")[0] or None)
    client.set_terminated(info.run_id)


def _place(content: Path | str, path: Path) -> None:
    """A second name for a file takes no space. No writer changes a file in place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    elif content.is_dir():
        for child in content.iterdir():
            _place(child, path / child.name)
    else:
        try:
            os.link(content, path)
        except OSError:  # another file system, or one without links
            shutil.copyfile(content, path)
