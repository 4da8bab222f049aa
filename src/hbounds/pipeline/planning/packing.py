"""Cutting a grid into jobs that are worth queueing, yet many enough to share out."""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import groupby

from hbounds.calibration.curve import MAX_CLASSES
from hbounds.config.grid import Cell, Config
from hbounds.core.files import digest
from hbounds.pipeline.planning import cost
from hbounds.pipeline.planning.cost import Shape
from hbounds.store.plan import Job

_SHORTEST = 20.0  # seconds; starting a job costs about two
_MOST = 120  # jobs, roughly
_GPU_SPEED, _NETWORK_PASS = 50, 0.01  # guesses: times a core's speed, and seconds
_COSTS = {"run": cost.run_seconds, "fit": cost.fit_seconds, "calibrate": cost.curve_seconds}


def stack_key(cell: Cell) -> Hashable:
    """Cells that agree in it train as one tensor program. A user's code gets a stack to itself."""
    warm_code = cell.loss.warm_start and cell.loss.warm_start.code
    alone = None if cell.set.batched else cell.id  # nothing is gained by waiting
    training = replace(cell.training, lr=None)  # each model has a rate of its own
    rows: Hashable = cell.train_size
    if cell.train_size and not cell.held_out and cell.set.trainer == "minibatch":
        rows = min(cell.train_size, training.batch_size), training.steps_for(cell.train_size)
    shape = cell.data_id, rows, cell.held_out, cell.set, cell.gamma, cell.objective, training
    return *shape, cell.target, cell.weighted, cell.loss.spec.code, warm_code, alone


def pack(config: Config, shapes: dict[str, Shape]) -> dict[str, Job]:
    """The jobs by name, from the shape of each prepared dataset."""
    work = {
        kind: [(cell, _seconds(kind, config, cell, shapes[cell.data_id])) for cell in cells]
        for kind, cells in _cells_by_kind(config, shapes).items()
    }
    total = sum(map(_total, work.values()))
    # More work gets both longer jobs and more of them. A GPU is dearer to start and to queue for.
    shortest = _SHORTEST * (8 if config.needs_gpu else 1)
    wanted = min(max(2 * math.sqrt(total), shortest), 60 * config.resources.job_minutes)
    wanted, jobs = max(wanted, total / _MOST), {}
    curves = _total(work["calibrate"]) * (_total(work["calibrate"]) < wanted / 2)
    for kind, items in work.items():
        for members in _cut(items, wanted, curves * (kind == "fit")) if items else ():
            cells = [cell for cell, _ in members]
            runs = groupby(cells, lambda cell: cell.data_id)
            megabytes = max(cost.job_megabytes(config, [*run], shapes[key]) for key, run in runs)
            ids, seconds = [cell.id for cell in cells], round(_total(members), 2)
            jobs[f"{kind}-{digest(ids)}"] = Job(kind, ids, seconds, megabytes)
    return jobs


def _seconds(kind: str, config: Config, cell: Cell, shape: Shape) -> float:
    seconds = _COSTS[kind](config, cell, shape)
    if kind == "calibrate" or not config.needs_gpu:
        return seconds
    # A stack's cells share each kernel's launch. A user's networks run one after another.
    if cell.set.batched or kind != "run":
        return seconds / _GPU_SPEED
    launches = cell.training.steps_for(cell.train_size or shape.train_rows) * cost.training_passes(
        cell
    )
    chunks = math.ceil(shape.test_rows / (8 * cost.network_rows(cell, shape)))
    launches += chunks * cost.network_passes(config, cell, shape)
    return seconds / _GPU_SPEED + _NETWORK_PASS * launches


def _cells_by_kind(config: Config, shapes: dict[str, Shape]) -> dict[str, list[Cell]]:
    cells = [cell for cell in config.cells.values() if not cell.skipped]
    fits: dict[str, Cell] = {}
    curves: dict[Hashable, Cell] = {}
    for cell in cells:
        if config.evaluation.best_in_class and not cell.gapless:
            fits.setdefault(cell.problem, cell)
        classes = shapes[cell.data_id].classes + len(cell.target.actions)
        # The curve is for the 0/1 target, and carries over only to a loss's weighted form.
        speaks = not cell.given and (cell.weighted or cell.target.name == "zero_one")
        if config.evaluation.calibrate and speaks and classes <= MAX_CLASSES:
            curves.setdefault((classes, cell.loss.spec), cell)
    return {"run": cells, "fit": list(fits.values()), "calibrate": list(curves.values())}


def _cut(
    items: list[tuple[Cell, float]], wanted: float, spare: float
) -> list[list[tuple[Cell, float]]]:
    """Stacks stay whole where they fit in a job, since a wider stack is cheaper for each cell.

    One job is shorter by the `spare` seconds of a small one that will follow it.
    """
    stacks, pieces = defaultdict(list), []
    for item in items:
        stacks[stack_key(item[0])].append(item)
    for stack in stacks.values():
        size = math.ceil(len(stack) / max(1, round(_total(stack) / wanted)))
        pieces += [stack[first : first + size] for first in range(0, len(stack), size)]
    # An even number of equal jobs, so that no core of a small machine is left with the last one.
    total = _total(items)
    count = 2 * round(total / wanted / 2) if total > 1.5 * wanted else 1
    loads, places = [(spare * (job == count - 1), job) for job in range(count)], {}
    for index in sorted(range(len(pieces)), key=lambda index: -_total(pieces[index])):
        load, places[index] = loads[0]
        heapq.heapreplace(loads, (load + _total(pieces[index]), places[index]))
    jobs: dict[int, list[tuple[Cell, float]]] = defaultdict(list)
    for index, piece in enumerate(pieces):
        jobs[places[index]] += piece
    return [*jobs.values()]


def _total(items: list[tuple[Cell, float]]) -> float:
    return sum(seconds for _, seconds in items)
