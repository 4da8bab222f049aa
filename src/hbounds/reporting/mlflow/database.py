"""Opening MLflow's tracking store, and keeping a local database usable wherever it is moved."""

import os
import shlex
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.files import ID, digest
from hbounds.reporting.mlflow.local import transaction
from hbounds.store.tracking import Tracking

# Read by MLflow when it is imported or connects. A user's own settings win.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_FOLDER = "mlartifacts"
_PLACES = [  # the tables and columns that hold a path
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
_MOVE = """UPDATE {table}
    SET {column} = :here || substr({column}, instr({column}, :tail) + length(:tail))
    WHERE instr({column}, :tail) > 0 AND instr({column}, :here) != 1
    AND ({column} LIKE 'file:%' OR {column} LIKE '/%')"""


def connect(tracking: Tracking) -> Any:
    """A client. A local database is made if it is missing, and mended if it has moved."""
    database = tracking.database
    if database and not database.exists():
        # Under another name, since a kill in MLflow's migrations leaves a useless database.
        with TemporaryDirectory(prefix=".mlflow-", dir=database.parent) as scratch:
            _client(Tracking.at(Path(scratch) / "new.db"))
            database.with_name(f"{database.name}-journal").unlink(missing_ok=True)
            (Path(scratch) / "new.db").replace(database)
    client = _client(tracking)
    if database and os.access(database, os.W_OK):
        _follow_move(database)
    return client


def artifact_location(database: Path, experiment: str) -> str:
    return (database.resolve().parent / _FOLDER / digest(experiment)).as_uri()


def _client(tracking: Tracking) -> Any:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient, MlflowException

    try:
        return MlflowClient(tracking.uri, registry_uri=tracking.uri)
    except MlflowException as error:
        if "out-of-date database schema" not in str(error):
            raise
        raise InputError(
            f"{tracking.database or 'the tracking database'} is from another version of MLflow. "
            f"Back it up, and run `mlflow db upgrade {shlex.quote(tracking.uri)}`; or delete it, "
            "and `hbounds report` fills a new one"
        ) from None


def _follow_move(database: Path) -> None:
    """MLflow keeps absolute paths to artifacts, and has no call that changes them."""
    with transaction(database) as connection:
        for folder in (database.resolve().parent / _FOLDER).glob(ID):
            paths = {"tail": f"/{_FOLDER}/{folder.name}", "here": folder.as_uri()}
            for table, column in _PLACES:
                connection.execute(_MOVE.format(table=table, column=column), paths)
