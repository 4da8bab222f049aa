"""MLflow as a view of the store: one run for each finished cell, and one for the report."""

import hashlib
import logging
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from filelock import FileLock

from hbounds.experiment.plan import Plan
from hbounds.experiment.tracking import Tracking
from hbounds.files import digest
from hbounds.reporting.display import result_name
from hbounds.reporting.results import load_results
from hbounds.reporting.tabulate import long_tables

log = logging.getLogger("hbounds")

# Read by MLflow when it is imported or connects. A user's own settings win.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_KEY, _CONTENT = "hbounds.key", "hbounds.content"
_PARAMETERS = [
    *(
        "dataset",
        "hypothesis",
        "loss",
        "family",
        "auxiliary",
        "norm",
        "gamma",
        "seed",
        "train_size",
    ),
    *("kind", "hidden", "W", "B", "Lambda", "shared", "steps", "lr"),
]
# A cell's own values. Estimation errors and gaps change with other cells, so stay in the tables.
_METRICS = [
    *("clean_error", "balanced_error", "training_risk"),
    *(
        f"{s}_{q}_{e}"
        for s in ("target", "surrogate")
        for q in ("risk", "regret")
        for e in ("lo", "hi")
    ),
]
_TAGS = ["cell_id", "status", "reason", "device", "versions", "data_hash"]


@dataclass(frozen=True)
class _Run:
    key: str
    name: str
    parameters: dict[str, str]
    tags: dict[str, str]
    metrics: list[tuple[str, float, int]]
    files: tuple[Path, ...] = ()

    @property
    def content(self) -> str:
        return digest([self.name, self.parameters, self.tags, self.metrics])


def publish_job(plan: Plan, name: str) -> bool:
    return _publish(plan, list(_cell_runs(long_tables(plan, set(plan.jobs[name].cells)))))


def publish_cells(plan: Plan) -> bool:
    return _publish(plan, list(_cell_runs(load_results(plan.root)))) and _is_whole(plan)


def publish_report(plan: Plan) -> bool:
    files = tuple(plan.root / name for name in ("tables", "figures", "report.html"))
    page = {"report_sha256": hashlib.sha256(files[-1].read_bytes()).hexdigest()}
    report = _Run("report", "report: tables and figures", {}, page, [], files)
    return _publish(plan, [report]) and _is_whole(plan)


def _is_whole(plan: Plan) -> bool:
    return not (plan.root / "tables" / "PARTIAL.txt").exists()


def _cell_runs(tables: dict[str, pd.DataFrame]) -> Iterator[_Run]:
    metrics: dict[str, list[tuple[str, float, int]]] = {}
    verdicts: dict[str, list[Any]] = {}
    for row in tables["curves"].itertuples():
        for name in ("target_regret_estimate", "surrogate_regret_estimate"):
            metrics.setdefault(row.cell_id, []).append((name, getattr(row, name), int(row.step)))
    for row in tables["bounds"].itertuples():
        verdicts.setdefault(row.cell_id, []).append(row)
    cells = tables["cells"]
    for cell in cells[cells.status.isin(["ok", "diverged", "skipped"])].to_dict("records"):
        rows = verdicts[cell["cell_id"]]
        # The headline is the first result that applies, with refuted forms last.
        main = min(
            rows, key=lambda row: (row.verdict == "not_applicable", row.standing == "refuted")
        )
        values = [(name, cell[name], 0) for name in _METRICS] + [("tightness", main.tightness, 0)]
        values += metrics.get(cell["cell_id"], [])
        listed = "; ".join(f"{result_name(row)} {row.verdict}".strip() for row in rows)
        yield _Run(
            cell["cell_id"],
            "{loss} {dataset} {hypothesis_label} γ={gamma:g} seed {seed}".format(**cell)[:250],
            _texts(cell, _PARAMETERS),
            _texts(cell, _TAGS)
            | {"verdict": main.verdict, "theorem": main.theorem, "verdicts": listed},
            # MLflow would store ±∞ as ±1.8e308, so an infinite end is left out.
            [(n, float(v), step) for n, v, step in values if pd.notna(v) and math.isfinite(v)],
        )


def _texts(cell: dict[str, Any], names: list[str]) -> dict[str, str]:
    return {
        name: str(cell[name])[:500] for name in names if pd.notna(cell[name]) and cell[name] != ""
    }


def connect(tracking: Tracking) -> Any:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    return MlflowClient(tracking.uri)


def _create(database: Path) -> None:
    """Built under another name, since a kill in MLflow's migrations leaves a useless database."""
    with TemporaryDirectory(prefix=".mlflow-", dir=database.parent) as scratch:
        connect(Tracking.at(Path(scratch) / "new.db"))
        database.with_name(f"{database.name}-journal").unlink(missing_ok=True)
        (Path(scratch) / "new.db").replace(database)


def _publish(plan: Plan, wanted: list[_Run]) -> bool:
    """Whether it worked. A failure here must cost no result, so it is only reported."""
    tracking = Tracking.of(plan.root.parent)
    try:
        # Sweeps share the database, and a killed sweep's publisher may still be at work.
        with FileLock(plan.root.parent / ".mlflow.lock"):
            if tracking.database and not tracking.database.exists():
                _create(tracking.database)
            client = connect(tracking)
            added = _sync(client, _experiment(client, plan, tracking), wanted)
    except Exception as error:
        log.warning("MLflow was not updated: %s. The next run tries again.", error)
        return False
    log.info("MLflow: %d runs added, %d were there", added, len(wanted) - added)
    return True


def _experiment(client: Any, plan: Plan, tracking: Tracking) -> str:
    name, place = plan.config.name, None
    if tracking.database:
        place = (tracking.database.resolve().parent / "mlartifacts" / digest(name)).as_uri()
    found = client.get_experiment_by_name(name)
    if found is None:
        return client.create_experiment(name, place)
    if found.lifecycle_stage != "active":  # a deleted experiment still blocks its name
        client.restore_experiment(found.experiment_id)
    if (
        place
        and found.artifact_location != place
        and found.artifact_location.endswith(digest(name))
    ):
        # The folder has moved, and MLflow's paths to files are absolute.
        client.rename_experiment(
            found.experiment_id, f"{name} (before a move, {found.experiment_id})"
        )
        return client.create_experiment(name, place)
    return found.experiment_id


def _sync(client: Any, experiment: str, wanted: list[_Run]) -> int:
    """Add what is missing. A run that is outdated, or was cut off half written, is replaced."""
    contents, current, token = {run.key: run.content for run in wanted}, set(), None
    outdated = []
    only = f"tags.`{_KEY}` = '{wanted[0].key}'" if len(wanted) == 1 else ""
    while True:
        page = client.search_runs([experiment], only, max_results=1000, page_token=token)
        for run in page:
            key, whole = run.data.tags.get(_KEY), run.info.status == "FINISHED"
            if key in contents:
                if whole and run.data.tags.get(_CONTENT) == contents[key] and key not in current:
                    current.add(key)
                else:
                    outdated.append(run.info.run_id)
        if not (token := page.token):
            break
    for run_id in outdated:
        client.delete_run(run_id)
    missing = [run for run in wanted if run.key not in current]
    for run in missing:
        _add(client, experiment, run)
    return len(missing)


def _add(client: Any, experiment: str, run: _Run) -> None:
    from mlflow.entities import Metric, Param

    tags = run.tags | {_KEY: run.key, _CONTENT: run.content}
    run_id = client.create_run(experiment, tags=tags, run_name=run.name).info.run_id
    now = int(1000 * time.time())
    metrics = [Metric(name, value, now, step) for name, value, step in run.metrics]
    client.log_batch(run_id, metrics, [Param(*item) for item in run.parameters.items()])
    for path in run.files:
        client.log_artifact(run_id, str(path))
    client.set_terminated(run_id)
