"""Timing a function or a command."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The least wall time over the repeats."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float  # of all its processes
    megabytes: float  # the peak of its largest process


# Linux counts a parent's memory in its child's peak, so a small process starts the command.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(status)
"""


def python(arguments: Sequence[object], folder: Path, **environment: str) -> Usage:
    """Run Python in `folder`."""
    settings = {"PYTHONPATH": str(ROOT), "MLFLOW_DISABLE_TELEMETRY": "true"}
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | settings | environment, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    cpu_seconds, kilobytes = map(float, done.stdout.split())
    return Usage(time.perf_counter() - start, cpu_seconds, kilobytes / 1024)
