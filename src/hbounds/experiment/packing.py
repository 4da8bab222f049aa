"""Cutting a grid into jobs that are worth queueing, yet many enough to share out."""

import math
from collections import defaultdict
from collections.abc import Hashable
from itertools import groupby

from hbounds.experiment import cost
from hbounds.experiment.cost import Shape
from hbounds.experiment.grid import Cell, Config
from hbounds.experiment.plan import Job
from hbounds.files import digest
from hbounds.theory.calibration.curve import MAX_CLASSES

_SHORTEST = 15.0  # seconds; starting a job costs about three
_MOST = 120  # jobs, roughly
_COSTS = {"run": cost.run_seconds, "fit": cost.fit_seconds, "calibrate": cost.curve_seconds}


def stack_key(cell: Cell) -> Hashable:
    """Cells that agree in it train as one tensor program. A user's code gets a stack to itself."""
    warm_code = cell.loss.warm_start and cell.loss.warm_start.code
    return cell.data_id, cell.train_size, cell.set, cell.gamma, cell.loss.spec.code, warm_code


def pack(config: Config, shapes: dict[str, Shape]) -> dict[str, Job]:
    """The jobs by name, from the shape of each prepared dataset."""
    work = {
        kind: [(cell, _COSTS[kind](config, cell, shapes[cell.data_id])) for cell in cells]
        for kind, cells in _cells_by_kind(config, shapes).items()
    }
    total = sum(seconds for items in work.values() for _, seconds in items)
    # More work gets both longer jobs and more of them.
    wanted = min(max(2 * math.sqrt(total), _SHORTEST), 60 * config.resources.job_minutes)
    jobs = {}
    for kind, items in work.items():
        by_download = defaultdict(list)
        for cell, seconds in items:
            by_download[cell.data_id if cell.dataset.spec.needs_download else None].append(
                (cell, seconds)
            )
        for download, group in by_download.items():
            for members in _cut(group, max(wanted, total / _MOST)):
                cells = [cell for cell, _ in members]
                same_data = [list(run) for _, run in groupby(cells, lambda cell: cell.data_id)]
                megabytes = max(
                    cost.job_megabytes(config, run, shapes[run[0].data_id]) for run in same_data
                )
                ids, seconds = [cell.id for cell in cells], round(sum(s for _, s in members), 2)
                jobs[f"{kind}-{digest(ids)}"] = Job(kind, ids, download, seconds, megabytes)
    return jobs


def _cells_by_kind(config: Config, shapes: dict[str, Shape]) -> dict[str, list[Cell]]:
    cells = [cell for cell in config.cells.values() if not cell.skipped]
    fits: dict[str, Cell] = {}
    curves: dict[Hashable, Cell] = {}
    for cell in cells:
        if config.evaluation.best_in_class and not cell.gapless:
            fits.setdefault(cell.problem, cell)
        classes = shapes[cell.data_id].classes
        if config.evaluation.calibrate and not cell.given and classes <= MAX_CLASSES:
            size = cell.data_id if cell.dataset.spec.needs_download else classes
            curves.setdefault((size, cell.loss.spec), cell)
    return {"run": cells, "fit": list(fits.values()), "calibrate": list(curves.values())}


def _cut(items: list[tuple[Cell, float]], wanted: float) -> list[list[tuple[Cell, float]]]:
    """Stacks stay whole where they fit in a job, since a wider stack is cheaper for each cell."""
    jobs: list[list[tuple[Cell, float]]] = [[]]
    filled = 0.0
    for _, run in groupby(items, lambda item: stack_key(item[0])):
        stack = list(run)
        pieces = max(1, round(sum(seconds for _, seconds in stack) / wanted))
        size = math.ceil(len(stack) / pieces)
        for first in range(0, len(stack), size):
            piece = stack[first : first + size]
            seconds = sum(seconds for _, seconds in piece)
            if jobs[-1] and filled + seconds / 2 > wanted:
                jobs.append([])
                filled = 0.0
            jobs[-1] += piece
            filled += seconds
    return jobs
