"""Writing runs straight into a local database, many in one transaction.

MLflow's client takes five transactions and 60 ms for a run, and cannot change a parameter.
"""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

RUN_NAME = "mlflow.runName"
_METRIC = "(run_uuid, key, value, is_nan, timestamp, step) VALUES (?, ?, ?, ?, ?, ?)"
_LATEST = f"""INSERT INTO latest_metrics {_METRIC} ON CONFLICT (key, run_uuid) DO UPDATE
    SET value = excluded.value, is_nan = excluded.is_nan, timestamp = excluded.timestamp,
    step = excluded.step WHERE excluded.step >= step"""
_RUN = """INSERT INTO runs (run_uuid, name, source_type, source_name, entry_point_name, user_id,
    status, start_time, source_version, lifecycle_stage, artifact_uri, experiment_id)
    SELECT :run, :name, 'UNKNOWN', '', '', 'unknown', 'RUNNING', :now, '', 'active',
    rtrim(artifact_location, '/') || '/' || :run || '/artifacts', experiment_id
    FROM experiments WHERE experiment_id = :experiment"""
_DATASET = """INSERT OR IGNORE INTO datasets
    (dataset_uuid, experiment_id, name, digest, dataset_source_type, dataset_source)
    SELECT :new, experiment_id, :name, :digest, :source_type, :source
    FROM runs WHERE run_uuid = :run"""
_INPUT = """INSERT INTO inputs
    (input_uuid, source_type, source_id, destination_type, destination_id)
    SELECT :new, 'DATASET', dataset_uuid, 'RUN', run_uuid FROM datasets JOIN runs
    USING (experiment_id) WHERE run_uuid = :run AND datasets.name = :name AND digest = :digest"""


def milliseconds() -> int:
    return int(1000 * time.time())


@contextmanager
def transaction(database: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        yield connection


class LocalWriter:
    """The calls of `MlflowClient` that hbounds writes with. A parameter or input is replaced."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._one, self._many = connection.execute, connection.executemany

    def create_run(self, experiment_id: str, tags: dict[str, str], run_name: str) -> None:
        run = uuid4().hex
        given = {"run": run, "name": run_name, "now": milliseconds(), "experiment": experiment_id}
        self._one(_RUN, given)
        self._set("tags", run, tags | {RUN_NAME: run_name})

    def log_batch(self, run_id: str, metrics: Sequence, params: Sequence, tags: Sequence) -> None:
        stored = [(0.0, True) if math.isnan(m.value) else (m.value, False) for m in metrics]
        pairs = zip(metrics, stored, strict=True)
        rows = [(run_id, m.key, *value, m.timestamp, m.step) for m, value in pairs]
        self._many(f"INSERT OR IGNORE INTO metrics {_METRIC}", rows)
        self._many(_LATEST, rows)
        self._set("params", run_id, {param.key: param.value for param in params})
        self._set("tags", run_id, {tag.key: tag.value for tag in tags})
        names = [(tag.value, run_id) for tag in tags if tag.key == RUN_NAME]
        self._many("UPDATE runs SET name = ? WHERE run_uuid = ?", names)

    def log_inputs(self, run_id: str, datasets: Sequence[Any]) -> None:
        own = "destination_type = 'RUN' AND destination_id = ?"
        self._one(f"DELETE FROM inputs WHERE {own}", (run_id,))
        for one in datasets:
            for statement in (_DATASET, _INPUT):
                given = one.dataset.to_dictionary() | {"run": run_id, "new": uuid4().hex}
                self._one(statement, given)

    def delete_tag(self, run_id: str, key: str) -> None:
        self._one("DELETE FROM tags WHERE run_uuid = ? AND key = ?", (run_id, key))

    def set_terminated(self, run_id: str) -> None:
        change = "UPDATE runs SET status = 'FINISHED', end_time = ? WHERE run_uuid = ?"
        self._one(change, (milliseconds(), run_id))

    def _set(self, table: str, run_id: str, values: dict[str, str]) -> None:
        rows = [(run_id, *item) for item in values.items()]
        self._many(f"INSERT OR REPLACE INTO {table} (run_uuid, key, value) VALUES (?, ?, ?)", rows)
