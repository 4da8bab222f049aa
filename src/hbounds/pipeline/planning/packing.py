"""Cutting a grid into jobs that are worth queueing, yet many enough to share out.

Each kind of work is cut by itself. Its cells are grouped into stacks, and the stacks are dealt to
jobs by the rule of the longest processing time: the longest first, each to the emptiest job.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from hbounds.calibration.curve import MAX_CLASSES
from hbounds.config.grid import Cell, Config
from hbounds.core.files import digest
from hbounds.pipeline.planning import cost
from hbounds.pipeline.planning.cost import Shape
from hbounds.store.plan import Job

_SHORTEST_JOB = 20.0  # seconds; starting one takes about two
_SHORTEST_GPU_JOB = 160.0  # a GPU is dearer to start and to queue for
_MOST_JOBS = 120  # roughly
_GPU_SPEED = 50  # times a core's; a guess
_GPU_CHUNK = 8  # times as many rows as go through a network together on a CPU
_GPU_PASS_SECONDS = 0.01  # to launch the kernels of one pass through a user's network; a guess

_SECONDS_BY_KIND = {
    "run": cost.run_seconds,
    "fit": cost.fit_seconds,
    "calibrate": cost.curve_seconds,
}


@dataclass(frozen=True)
class CellWork:
    """What a job does for one cell, with the estimate of its time."""

    cell: Cell
    seconds: float


def stack_key(cell: Cell) -> Hashable:
    """Cells that agree in it train as one tensor program. A user's code gets a stack to itself."""
    rows: Hashable = cell.train_size
    if cell.train_size and not cell.held_out and cell.set.trainer == "minibatch":
        # Samples of several sizes can share a stack if their batches and steps agree.
        batch_size = min(cell.train_size, cell.training.batch_size)
        rows = batch_size, cell.training.steps_for(cell.train_size)
    warm_start = cell.loss.warm_start
    return (
        cell.data_id,
        rows,
        cell.held_out,
        cell.set,
        cell.gamma,
        cell.objective,
        replace(cell.training, lr=None),  # each model has a rate of its own
        cell.target,
        cell.weighted,
        cell.loss.spec.code,
        warm_start.code if warm_start else None,
        None if cell.set.batched else cell.id,  # networks would only wait for each other
    )


def pack(config: Config, shapes: dict[str, Shape]) -> dict[str, Job]:
    """The jobs by name, from the shape of each prepared dataset."""
    work_by_kind = {
        kind: [CellWork(cell, _seconds(kind, config, cell, shapes[cell.data_id])) for cell in cells]
        for kind, cells in _cells_by_kind(config, shapes).items()
    }
    job_seconds = _job_seconds(config, sum(map(_total, work_by_kind.values())))
    # Curves that make only a short job run last, on the core whose fits were cut shorter for them.
    curve_seconds = _total(work_by_kind["calibrate"])
    spare_seconds = {"fit": curve_seconds} if curve_seconds < job_seconds / 2 else {}

    jobs = {}
    for kind, work in work_by_kind.items():
        for share in _cut(work, job_seconds, spare_seconds.get(kind, 0.0)):
            cells = [one.cell for one in share]
            ids = [cell.id for cell in cells]
            megabytes = _megabytes(config, cells, shapes)
            jobs[f"{kind}-{digest(ids)}"] = Job(kind, ids, round(_total(share), 2), megabytes)
    return jobs


def _job_seconds(config: Config, total_seconds: float) -> float:
    """The length to aim for. By the square root, more work gets both longer and more jobs."""
    shortest = _SHORTEST_GPU_JOB if config.needs_gpu else _SHORTEST_JOB
    longest = 60 * config.resources.job_minutes
    seconds = min(max(2 * math.sqrt(total_seconds), shortest), longest)
    return max(seconds, total_seconds / _MOST_JOBS)


def _megabytes(config: Config, cells: list[Cell], shapes: dict[str, Shape]) -> int:
    """A job holds one dataset at a time."""
    runs = groupby(cells, lambda cell: cell.data_id)
    return max(cost.job_megabytes(config, list(run), shapes[data_id]) for data_id, run in runs)


def _seconds(kind: str, config: Config, cell: Cell, shape: Shape) -> float:
    cpu_seconds = _SECONDS_BY_KIND[kind](config, cell, shape)
    if kind == "calibrate" or not config.needs_gpu:
        return cpu_seconds
    seconds = cpu_seconds / _GPU_SPEED
    if kind == "run" and not cell.set.batched:
        # A stack's cells share each kernel's launch, but a user's networks run one after another.
        steps = cell.training.steps_for(cell.train_size or shape.train_rows)
        chunks = math.ceil(shape.test_rows / (_GPU_CHUNK * cost.network_rows(cell, shape)))
        passes = steps * cost.training_passes(cell)
        passes += chunks * cost.network_passes(config, cell, shape)
        seconds += _GPU_PASS_SECONDS * passes
    return seconds


def _cells_by_kind(config: Config, shapes: dict[str, Shape]) -> dict[str, list[Cell]]:
    """Every cell that can run, and one cell for each fit and each calibration curve."""
    cells = [cell for cell in config.cells.values() if not cell.skipped]
    fits: dict[str, Cell] = {}
    curves: dict[Hashable, Cell] = {}
    for cell in cells:
        if config.evaluation.best_in_class and not cell.gapless:
            fits.setdefault(cell.problem, cell)
        outputs = shapes[cell.data_id].classes + len(cell.target.actions)
        if config.evaluation.calibrate and _has_curve(cell) and outputs <= MAX_CLASSES:
            curves.setdefault((outputs, cell.loss.spec), cell)
    return {"run": cells, "fit": list(fits.values()), "calibrate": list(curves.values())}


def _has_curve(cell: Cell) -> bool:
    """The curve is for the 0/1 target, and carries over only to a loss's weighted form."""
    return not cell.given and (cell.weighted or cell.target.is_zero_one)


def _cut(work: list[CellWork], job_seconds: float, spare_seconds: float) -> list[list[CellWork]]:
    """Into jobs of about equal length, of which the last is shorter by the `spare_seconds`."""
    pieces = _pieces(work, job_seconds)
    # An even number, so that no core of a small machine is left alone with the last job.
    total = _total(work)
    count = 2 * round(total / job_seconds / 2) if total > 1.5 * job_seconds else 1

    loads = [(0.0, job) for job in range(count - 1)] + [(spare_seconds, count - 1)]  # a heap
    job_of_piece = {}
    longest_first = sorted(range(len(pieces)), key=lambda index: -_total(pieces[index]))
    for index in longest_first:
        least_load, job = loads[0]
        job_of_piece[index] = job
        heapq.heapreplace(loads, (least_load + _total(pieces[index]), job))

    # Within a job the grid's order is kept, so that each dataset is loaded once.
    jobs: dict[int, list[CellWork]] = defaultdict(list)
    for index, piece in enumerate(pieces):
        jobs[job_of_piece[index]] += piece
    return list(jobs.values())


def _pieces(work: list[CellWork], job_seconds: float) -> list[list[CellWork]]:
    """The stacks. One is divided only if it outlasts a job: a cell costs less in a wide one."""
    stacks = defaultdict(list)
    for one in work:
        stacks[stack_key(one.cell)].append(one)
    pieces = []
    for stack in stacks.values():
        count = max(1, round(_total(stack) / job_seconds))
        size = math.ceil(len(stack) / count)
        pieces += [stack[first : first + size] for first in range(0, len(stack), size)]
    return pieces


def _total(work: Iterable[CellWork]) -> float:
    return sum(one.seconds for one in work)
