"""Running Snakemake as a child: its output in a log, progress shown, and signals passed on."""

import os
import subprocess
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psutil

from hbounds.api.meter import Meter, showing
from hbounds.core.signals import noting_signals
from hbounds.pipeline.cluster.host import WATCHED
from hbounds.pipeline.cluster.stopping import GRACE, forget_stops, kill_descendants
from hbounds.store.plan import Plan
from hbounds.store.progress import failures


@dataclass(frozen=True)
class Ending:
    status: int
    interrupted: bool
    messages: list[str]  # what the user must hear of the hidden output


def supervise(plan: Plan, command: list[str], verbose: bool) -> Ending:
    log = plan.log("snakemake")
    log.parent.mkdir(exist_ok=True)
    with ExitStack() as stack:
        signals = stack.enter_context(noting_signals())
        output = None if verbose else stack.enter_context(log.open("w"))
        show = (lambda: None) if verbose else stack.enter_context(showing(Meter(plan)))
        environment = os.environ | {WATCHED: "1"}
        with subprocess.Popen(command, stdout=output, stderr=output, env=environment) as child:
            while not signals and not _ended(child, 0.5):
                show()
            if signals:
                child.terminate()
                if not _ended(child, GRACE + 5):
                    kill_descendants(psutil.Process(child.pid))
                    child.kill()
    if signals and child.returncode:
        forget_stops(plan)
    said = [] if verbose else log.read_text("utf-8", "replace").splitlines()
    messages = [line for line in said if line.startswith("note: ") and "no locks" not in line]
    messages += [line.partition(": ")[2] for line in said if "MLflow was not updated" in line][-1:]
    failed = [f"{job} failed: {f.reason}\n  log: {f.log}" for job, f in failures(plan).items()]
    if child.returncode and not (signals or failed or verbose):
        causes = [line for line in said if line.startswith("error: ") or "has not answered" in line]
        failed = [*(dict.fromkeys(causes) or said[-15:]), f"Snakemake's whole output is in {log}"]
    return Ending(child.returncode, bool(signals and child.returncode), messages + failed)


def _ended(child: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None
