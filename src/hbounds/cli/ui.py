"""`hbounds ui`: MLflow's server on loopback, opened on a sweep's runs."""

import os
import socket
import sys
from argparse import Namespace
from pathlib import Path

from hbounds.config.file import read_config
from hbounds.core.errors import InputError
from hbounds.reporting.mlflow.database import connect
from hbounds.reporting.mlflow.publisher import VIEW_KEY
from hbounds.store.tracking import Tracking


def main(arguments: Namespace) -> int:
    config = read_config(arguments.config) if arguments.config else None
    tracking = Tracking.of(Path(config.output) if config else arguments.output)
    if tracking.database and not tracking.database.exists():
        raise InputError(f"{tracking.database} does not exist; run a sweep first, or give --output")
    experiments = connect(tracking).search_experiments(order_by=["creation_time DESC"])
    remote = tracking.uri.startswith(("http://", "https://"))
    site = tracking.uri.rstrip("/") if remote else f"http://127.0.0.1:{arguments.port}"
    if not remote:
        _require_free(arguments.port)
    for experiment in experiments:
        if experiment.name == config.name if config else experiment.experiment_id != "0":
            runs = f"#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"
            if f"mlflow.sharedViewState.{VIEW_KEY}" in experiment.tags:
                runs += f"&viewStateShareKey={VIEW_KEY}"
            print(f"{experiment.name}: {site}/{runs}", flush=True)
    if not remote:
        _serve(tracking, arguments.port)
    return 0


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
