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
    megabytes: float  # the peak of its largest process


def python(arguments: Sequence[object], folder: Path, **environment: str) -> Usage:
    """Run Python in `folder`, with its output in a file there."""
    settings = {"PYTHONPATH": str(ROOT), "MLFLOW_DISABLE_TELEMETRY": "true"}
    with (folder / "output.log").open("w") as log:
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings | environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError((folder / "output.log").read_text()[-3000:])
    return Usage(time.perf_counter() - start, usage.ru_maxrss / 1024)
