"""`hbounds ui`: MLflow's server on loopback, opened on a sweep's runs."""

import os
import socket
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy.exc import OperationalError

from hbounds.config.file import read_config
from hbounds.core.errors import InputError
from hbounds.reporting.mlflow import saved_view
from hbounds.reporting.mlflow.database import connect, set_defaults
from hbounds.reporting.mlflow.experiment import open_experiment
from hbounds.reporting.mlflow.publisher import one_writer
from hbounds.store.progress import is_running
from hbounds.store.tracking import Tracking


def main(arguments: Namespace) -> int:
    root = read_config(arguments.config).root if arguments.config else None
    output = root.parent if root else arguments.output
    tracking = Tracking.of(output)
    if not tracking.is_server:
        _require_free(arguments.port)
    site = tracking.uri.rstrip("/") if tracking.is_server else f"http://127.0.0.1:{arguments.port}"
    for experiment in _experiments(tracking, output, root):
        runs = f"#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"
        if saved_view.TAG in experiment.tags:
            runs += f"&viewStateShareKey={saved_view.KEY}"
        print(f"{experiment.name}: {site}/{runs}", flush=True)
    if not tracking.is_server:
        _serve(tracking, arguments.port)
    return 0


def _experiments(tracking: Tracking, output: Path, root: Path | None) -> list[Any]:
    """That of the sweep in `root`, or else all. A sweep that has just begun gets one now."""
    sweeps = [root] if root else [folder for folder in output.glob("*") if is_running(folder)]
    begun = [folder for folder in sweeps if folder.exists()]
    database = tracking.database
    if database and not (database.exists() or begun):
        raise InputError(f"{database} does not exist; run a sweep first, or give --output")

    set_defaults()
    from mlflow import MlflowException

    is_writable = os.access(output, os.W_OK)
    try:
        with one_writer(output) if is_writable else nullcontext():
            client = connect(tracking)
            own = [open_experiment(client, folder) for folder in begun if is_writable]
        everything = client.search_experiments(order_by=["creation_time DESC"])
    except (MlflowException, OperationalError) as error:
        raise InputError(_one_line(tracking, error)) from None
    if root:
        return own or [one for one in everything if one.name == root.name]
    return [one for one in everything if one.experiment_id != "0"]


def _one_line(tracking: Tracking, error: Exception) -> str:
    """The error's own text is a page of retries, with the address and any password in it."""
    cause = getattr(error, "error_code", "INTERNAL_ERROR")
    answer = "cannot be reached" if cause == "INTERNAL_ERROR" else f"answers {cause}"
    return f"MLflow at {tracking.place} {answer}; start it, or change MLFLOW_TRACKING_URI"


def _serve(tracking: Tracking, port: int) -> None:
    """The server replaces this process, so that a signal reaches it."""
    print("The server can take 15 seconds to start. Ctrl-C stops it.", flush=True)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", tracking.uri]
    command += ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.execve(sys.executable, command, os.environ)


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"port {port} cannot be used ({error}); give another --port") from None
