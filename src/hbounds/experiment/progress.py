"""Where each cell of a plan stands."""

import json
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path

from hbounds.errors import InputError
from hbounds.experiment.locks import locked
from hbounds.experiment.plan import Plan

STOPPED, TERMINATED = "was stopped before its end", "stopped by SIGTERM"


@dataclass(frozen=True)
class Failure:
    reason: str
    log: Path


def sweep_lock(root: Path) -> AbstractContextManager[None]:
    """Held while a sweep runs."""
    return locked(root / ".lock")


def claim(root: Path, held: ExitStack) -> None:
    try:
        held.enter_context(sweep_lock(root))
    except BlockingIOError:
        raise InputError(f"another sweep is writing to {root}; wait for it, or stop it") from None


def is_running(plan: Plan) -> bool:
    try:
        with sweep_lock(plan.root):
            return False
    except BlockingIOError:
        return True


def left_out(plan: Plan) -> int:
    """How many cells of the folder's last run are not in this plan."""
    if not plan.last_run.exists():
        return 0
    jobs = json.loads(plan.last_run.read_bytes())["jobs"].values()
    return len({cell for job in jobs for cell in job["cells"]} - plan.config.cells.keys())


def failures(plan: Plan) -> dict[str, Failure]:
    """By job name. A job that has started and not ended counts only once the sweep is over."""
    noted = {name: plan.failure(name) for name in plan.jobs}
    reasons = {name: path.read_text("utf-8") for name, path in noted.items() if path.exists()}
    running = bool(reasons) and is_running(plan)
    return {
        name: Failure(reason, plan.log(name))
        for name, reason in reasons.items()
        if not (running and reason.endswith(STOPPED))
    }
