"""Opening MLflow's tracking store, and keeping a local database usable wherever it is moved."""

import os
import shlex
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.files import ID, digest
from hbounds.store.tracking import Tracking

# Read by MLflow when it is imported or connects. A user's own settings win.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_FOLDER = "mlartifacts"

# The tables and columns that hold a path, in every revision of MLflow's schema up to this one.
LAST_KNOWN_REVISION = "f4a9b2c7d1e6"  # MLflow 3.18
_PLACES = [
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


def set_defaults() -> None:
    """To be called before MLflow is imported."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def connect(tracking: Tracking) -> Any:
    """An `MlflowClient`. A local database is made if it is missing, and mended if it has moved."""
    set_defaults()
    database = tracking.database
    if database and not database.exists():
        _create(database)
    elif tracking.is_database:
        _require_present_schema(tracking)
    client = _client(tracking)
    if database and os.access(database, os.W_OK):
        _follow_move(client, database)
    return client


def artifact_folder(database: Path, experiment: str) -> Path:
    return database.resolve().parent / _FOLDER / digest(experiment)


def _client(tracking: Tracking) -> Any:
    from mlflow import MlflowClient

    return MlflowClient(tracking.uri, registry_uri=tracking.uri)


def _create(database: Path) -> None:
    """Under another name first, since a kill in MLflow's migrations leaves a useless database."""
    database.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".mlflow-", dir=database.parent) as scratch:
        _client(Tracking.at(Path(scratch) / "new.db"))
        database.with_name(f"{database.name}-journal").unlink(missing_ok=True)
        (Path(scratch) / "new.db").replace(database)


def _revisions() -> list[str]:
    """Those of the installed MLflow's schema, the latest first."""
    from alembic.script import ScriptDirectory

    scripts = ScriptDirectory(str(files("mlflow") / "store" / "db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]


def _require_present_schema(tracking: Tracking) -> None:
    """MLflow's client would upgrade a database that lacks one of its tables, without asking."""
    from alembic.migration import MigrationContext
    from sqlalchemy import NullPool, create_engine

    with create_engine(tracking.uri, poolclass=NullPool).connect() as connection:
        revision = MigrationContext.configure(connection).get_current_revision()
    if revision not in (None, _revisions()[0]):  # an empty database has none
        uri = shlex.quote(tracking.uri) if tracking.database else '"$MLFLOW_TRACKING_URI"'
        raise InputError(
            f"{tracking.database or 'the tracking database'} is from another version of MLflow. "
            f"Back it up, and run `mlflow db upgrade {uri}`; or delete it, and `hbounds report` "
            "fills a new one"
        )


def _follow_move(client: Any, database: Path) -> None:
    """MLflow keeps absolute paths to artifacts, and has no call that changes them."""
    from mlflow.entities import ViewType

    locations = [one.artifact_location for one in client.search_experiments(ViewType.ALL)]
    moves = []
    for folder in (database.resolve().parent / _FOLDER).glob(ID):
        move = {"tail": f"/{_FOLDER}/{folder.name}", "here": folder.as_uri()}
        if any(place.endswith(move["tail"]) and place != move["here"] for place in locations):
            moves.append(move)
    if not moves:
        return
    if LAST_KNOWN_REVISION in _revisions()[1:]:
        raise InputError(
            f"{database} has moved, and its schema is too new for this hbounds to correct its "
            "paths. Upgrade hbounds, or move it back; or delete it, and `hbounds report` fills a "
            "new one"
        )
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for table, column in _PLACES:
            connection.executemany(_MOVE.format(table=table, column=column), moves)
