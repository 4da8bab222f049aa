"""Stopping a sweep on SIGTERM or Ctrl-C, however often the signal comes and whoever else gets it.

Snakemake's own handler for SIGTERM takes a lock that the interrupted code may hold, and then hangs.
"""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

from hbounds.core.signals import SIGNALS
from hbounds.pipeline.cluster.launcher import STEPS

GRACE = 30.0  # seconds in which jobs save their state, or a cluster's are cancelled


def stop_on_signals(local: bool) -> None:
    """In Snakemake's main process, once its scheduler has set its own handler."""

    def stop(number: int, frame: object) -> None:
        for kind in SIGNALS:
            signal.signal(kind, lambda number, frame: None)
        threading.Thread(target=_wind_up, args=(local,), daemon=True).start()
        raise KeyboardInterrupt  # on which Snakemake cancels what it submitted

    if threading.current_thread() is threading.main_thread():
        for kind in SIGNALS:
            signal.signal(kind, stop)


def _wind_up(local: bool) -> None:
    """Tell each job once. If Snakemake then does not end by itself, end it."""
    told: set[psutil.Process] = set()
    last = start = time.monotonic()
    while (now := time.monotonic()) < start + GRACE and not (local and now > last + 3):
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if STEPS in child.cmdline():
                    last = now
                    if child not in told:
                        told.add(child)
                        child.terminate()
        time.sleep(0.1)
    kill_descendants(psutil.Process())
    os._exit(1)


def kill_descendants(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for child in process.children(recursive=True):
            with suppress(psutil.Error):
                child.kill()
