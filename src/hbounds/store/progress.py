"""Whether a sweep is running, which of its steps have failed, and how far its cells have got."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from hbounds.core.errors import InputError
from hbounds.core.files import ID, atomic, digest
from hbounds.store.locks import is_locked, locked
from hbounds.store.plan import Plan
from hbounds.store.records import Store

# Reasons in a step's failure file. The first is written at its start, and removed at its end.
STOPPED = "was stopped before its end"
TERMINATED = "stopped by SIGTERM"
BAD_INPUT = "bad input: "  # comes before the message of an `InputError`


@dataclass(frozen=True)
class Failure:
    reason: str
    log: Path
    is_bad_input: bool


@dataclass(frozen=True)
class CellProgress:
    """Of a cell that a job has begun. `started_at` is in seconds since 1970.

    A curve's points are as in `curves.csv`. While a cell tries several learning rates it has a
    curve for each, under the rate; otherwise it has one, under "".
    """

    started_at: float
    curves: dict[str, list[list[float]]] = field(default_factory=dict)


def claimed(root: Path) -> ExitStack:
    """Take the lock that a running sweep holds. Closing the result frees it."""
    held = ExitStack()
    try:
        held.enter_context(locked(root / ".lock"))
    except BlockingIOError:
        raise InputError(f"another sweep is writing to {root}; wait for it, or stop it") from None
    return held


def is_running(root: Path) -> bool:
    return is_locked(root / ".lock")


def failures(plan: Plan, names: Iterable[str] | None = None) -> dict[str, Failure]:
    """Of the plan's jobs, or of the steps with those `names`.

    A step that has started and not ended counts only once the sweep is over.
    """
    running = is_running(plan.root)
    found = {}
    for step in map(plan.step, plan.jobs if names is None else names):
        with suppress(FileNotFoundError):  # a running step removes the file when it ends
            text = step.failure.read_text("utf-8")
            if not (running and text.endswith(STOPPED)):
                reason = text.removeprefix(BAD_INPUT)
                found[step.name] = Failure(reason, step.log, text.startswith(BAD_INPUT))
    return found


def forget_stops(root: Path) -> None:
    """A step that was stopped with its sweep has not failed."""
    for note in (root / "logs").rglob("*.failure"):
        with suppress(FileNotFoundError):
            reason = note.read_text("utf-8")
            if reason.endswith(STOPPED) or reason.startswith(TERMINATED):
                note.unlink()


def write_progress(store: Store, cells: Mapping[str, CellProgress]) -> None:
    """Of the cells of one stack, by their ids. It replaces what was last written for them."""
    content = {cell_id: asdict(progress) for cell_id, progress in cells.items()}
    file = store.folder / "progress" / f"{digest(list(cells))}.json"
    with atomic(file, durable=False) as stream:  # the next run clears it unread
        stream.write(json.dumps(content).encode())


def cells_at_work(plan: Plan) -> dict[str, CellProgress]:
    """By id, the cells that a running job has begun and not finished."""
    begun: dict[str, Any] = {}
    for file in _progress_files(plan.store) if is_running(plan.root) else []:
        with suppress(FileNotFoundError):  # the next run has just cleared it
            begun |= json.loads(file.read_bytes())
    failed = failures(plan)
    at_work: dict[str, CellProgress] = {}
    for name, job in plan.jobs.items():
        if job.kind == "train" and name not in failed and plan.step(name).failure.exists():
            cells = [cell for cell in plan.unfinished(job) if cell.id in begun]
            at_work |= {cell.id: CellProgress(**begun[cell.id]) for cell in cells}
    return at_work


def clear_progress(store: Store) -> None:
    for file in _progress_files(store):
        file.unlink()


def _progress_files(store: Store) -> list[Path]:
    return list(store.folder.glob(f"progress/{ID}.json"))
