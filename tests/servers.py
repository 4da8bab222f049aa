"""MLflow's server on loopback."""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

from tests.sweeps import environment


@contextmanager
def serving(words, folder):
    """The server's address and its process, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    settings = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with subprocess.Popen(
        [*words, "--port", str(port)], cwd=folder, env=settings, **options
    ) as server:
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(400):
                try:
                    opener.open(f"http://127.0.0.1:{port}/health")
                    break
                except OSError:
                    assert server.poll() is None
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}", server
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@contextmanager
def mlflow_server(folder):
    """The address of one that serves its artifacts itself, as a lab's would."""
    words = ["mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    words += ["--backend-store-uri", "sqlite:///shared.db", "--artifacts-destination", "served"]
    with serving(words, folder) as (site, _):
        yield site
