"""Running Snakemake as a child: its output in a log, progress shown, and signals passed on."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import psutil

from hbounds.api.meter import Meter, showing
from hbounds.core.errors import InputError
from hbounds.core.files import modified_at
from hbounds.core.signals import noting_signals
from hbounds.pipeline.cluster.host import WATCHED
from hbounds.pipeline.cluster.stopping import GRACE, kill_descendants
from hbounds.pipeline.planning.schedule import Schedule
from hbounds.store.plan import Plan
from hbounds.store.progress import failures, forget_stops

_LOOK_SECONDS = 0.5  # between two looks at the sweep


@dataclass(frozen=True)
class Ending:
    """`plan` is None if Snakemake was only asked something."""

    status: int
    plan: Plan | None = None
    interrupted: bool = False
    messages: list[str] = field(
        default_factory=list
    )  # what the user must hear of the hidden output


class _Relay:
    """It prints what is written to some logs from now on, up to any error."""

    def __init__(self, logs: Iterable[Path]) -> None:
        self._earlier_times = {log: modified_at(log) for log in logs}
        self._printed = dict.fromkeys(self._earlier_times, 0)

    def print_news(self) -> None:
        for log, earlier_time in self._earlier_times.items():
            if modified_at(log) not in (0, earlier_time):
                text = log.read_text("utf-8", "replace")
                text = re.split(r"^error: ", text, flags=re.MULTILINE)[0]
                print(text[self._printed[log] :], end="", file=sys.stderr, flush=True)
                self._printed[log] = len(text)


def supervise(schedule: Schedule, command: list[str], verbose: bool) -> Ending:
    schedule.draft.store.create()
    log = schedule.step("snakemake").log
    log.parent.mkdir(exist_ok=True)
    before_training = [*schedule.preparations, "plan"]
    if verbose:
        status, interrupted = _run(command, None, lambda: None)
    else:
        status, interrupted = _run_quietly(schedule, command, log, before_training)

    plan = schedule.plan
    if interrupted:
        forget_stops(plan.root)
    lines = [] if verbose else log.read_text("utf-8", "replace").splitlines()
    messages = [line for line in lines if line.startswith("note: MLflow was not updated")]
    if not status:
        return Ending(status, plan, messages=messages)

    failed = failures(plan, before_training)
    refusals = [failure.reason for failure in failed.values() if failure.is_bad_input]
    if refusals:
        raise InputError(refusals[0])
    failed = failed or failures(plan)
    messages += [f"{name} failed: {one.reason}\n  log: {one.log}" for name, one in failed.items()]
    if not (interrupted or failed or verbose):
        causes = [
            line for line in lines if line.startswith("error: ") or "has not answered" in line
        ]
        messages += [
            *(dict.fromkeys(causes) or lines[-15:]),
            f"Snakemake's whole output is in {log}",
        ]
    return Ending(status, plan, interrupted, messages)


def _run_quietly(
    schedule: Schedule, command: list[str], log: Path, relayed: list[str]
) -> tuple[int, bool]:
    """With a meter in place of Snakemake's output, and with what the `relayed` steps print."""
    relay = _Relay(schedule.step(name).log for name in relayed)
    meter = Meter(schedule.plan)
    with log.open("w") as output, showing(meter) as show:

        def look() -> None:
            relay.print_news()
            meter.follow(schedule.plan)
            show()

        ending = _run(command, output, look)
    relay.print_news()
    return ending


def _run(command: list[str], output: TextIO | None, look: Callable[[], None]) -> tuple[int, bool]:
    """Its exit status, and whether a signal stopped it."""
    environment = os.environ | {WATCHED: "1"}
    with (
        noting_signals() as signals,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as child,
    ):
        while not signals and not _ended(child, _LOOK_SECONDS):
            look()
        if signals:
            child.terminate()
            if not _ended(child, GRACE + 5):
                kill_descendants(psutil.Process(child.pid))
                child.kill()
    return child.returncode, bool(signals and child.returncode)


def _ended(child: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None
