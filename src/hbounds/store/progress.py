"""Whether a sweep is running, and which of its jobs have failed."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hbounds.core.errors import InputError
from hbounds.store.locks import is_locked, locked
from hbounds.store.plan import Plan

# Reasons in a job's failure file. The first is written at its start, and removed at its end.
STOPPED = "was stopped before its end"
TERMINATED = "stopped by SIGTERM"


@dataclass(frozen=True)
class Failure:
    reason: str
    log: Path


def claimed(root: Path) -> ExitStack:
    """Take the lock that a running sweep holds. Closing the result frees it."""
    held = ExitStack()
    try:
        held.enter_context(locked(root / ".lock"))
    except BlockingIOError:
        raise InputError(f"another sweep is writing to {root}; wait for it, or stop it") from None
    return held


def is_running(plan: Plan) -> bool:
    return is_locked(plan.root / ".lock")


def failures(plan: Plan) -> dict[str, Failure]:
    """By job name. A job that has started and not ended counts only once the sweep is over."""
    files = {name: plan.failure(name) for name in plan.jobs}
    reasons = {name: path.read_text("utf-8") for name, path in files.items() if path.exists()}
    running = bool(reasons) and is_running(plan)
    return {
        name: Failure(reason, plan.log(name))
        for name, reason in reasons.items()
        if not (running and reason.endswith(STOPPED))
    }
