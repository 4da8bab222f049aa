"""Cutting a grid into jobs that are worth queueing, yet many enough to share out.

The cut needs the config alone, so the jobs are known before any data are read. The cells of one
dataset, set and γ are grouped into stacks, and the stacks are dealt to parts by the rule of the
longest processing time: the longest first, each to the emptiest part.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from hbounds.calibration.curve import MAX_CLASSES
from hbounds.config.grid import Cell, Config
from hbounds.config.wildcards import cells_by_experiment
from hbounds.pipeline.planning.estimates import job_megabytes, job_seconds
from hbounds.pipeline.planning.shapes import Shape, guessed_shape, stated_classes
from hbounds.pipeline.planning.stacks import stacks_of
from hbounds.store.plan import Job

_SHORTEST_JOB = 20.0  # seconds; starting one takes about two
_SHORTEST_GPU_JOB = 160.0  # a GPU is dearer to start and to queue for
_MOST_JOBS = 120  # roughly, unless there are more datasets, sets and γ than that
_AS_READ = "as-read"  # the `{classes}` of the datasets whose config does not tell them


@dataclass(frozen=True)
class _Piece:
    """Cells that train together, with a guess of their time."""

    cells: list[Cell]
    seconds: float


def pack(config: Config, shapes: Mapping[str, Shape]) -> dict[str, Job]:
    """The jobs by name. The datasets' `shapes`, by id, give each job's time and memory."""
    cells_by_job = _parts(config) | _calibrations(config, shapes)
    jobs = {}
    for name, cells in cells_by_job.items():
        kind = name.partition("/")[0]
        seconds = round(job_seconds(kind, config, cells, shapes), 2)
        megabytes = job_megabytes(config, cells, shapes)
        jobs[name] = Job(kind, [cell.id for cell in cells], seconds, megabytes)
    return jobs


def _parts(config: Config) -> dict[str, list[Cell]]:
    """The cells of each job of `train` and `fit`."""
    guesses = {cell.data_id: guessed_shape(cell.dataset) for cell in config.cells.values()}
    experiments = cells_by_experiment(config)
    work: dict[str, list[_Piece]] = {}
    for kind in ("train", "fit"):
        for wildcards, cells in experiments.items():
            wanted = [cell for cell in cells if not cell.skipped]
            if kind == "fit":
                wanted = _one_for_each_fit(config, wanted)
            work[f"{kind}/{wildcards}"] = [
                _Piece(stack, job_seconds(kind, config, stack, guesses))
                for stack in stacks_of(wanted)
            ]

    sweep_seconds = sum(map(_total, work.values()))
    parts = {}
    for experiment, stacks in work.items():
        if stacks:
            seconds = _part_seconds(config, _total(stacks), sweep_seconds)
            for part, cells in enumerate(_cut(stacks, seconds), start=1):
                parts[f"{experiment}/{part}"] = cells
    return parts


def _one_for_each_fit(config: Config, cells: list[Cell]) -> list[Cell]:
    fits: dict[str, Cell] = {}
    for cell in cells:
        if config.evaluation.best_in_class and not cell.gapless:
            fits.setdefault(cell.problem, cell)
    return list(fits.values())


def _part_seconds(config: Config, experiment_seconds: float, sweep_seconds: float) -> float:
    """The length to aim for. By the square root, more work gets both longer and more parts."""
    shortest = _SHORTEST_GPU_JOB if config.needs_gpu else _SHORTEST_JOB
    longest = 60 * config.resources.job_minutes
    seconds = min(max(3 * math.sqrt(experiment_seconds), shortest), longest)
    # A power of two, so that adding to a sweep seldom cuts its other experiments anew.
    for_few_jobs = 2 ** math.ceil(math.log2(sweep_seconds / _MOST_JOBS))
    return max(seconds, for_few_jobs)


def _cut(stacks: list[_Piece], part_seconds: float) -> list[list[Cell]]:
    """Into parts of about equal length."""
    pieces = [piece for stack in stacks for piece in _divided(stack, part_seconds)]
    count = max(1, round(_total(pieces) / part_seconds))

    loads = [(0.0, part) for part in range(count)]  # a heap
    part_of_piece = {}
    for index in sorted(range(len(pieces)), key=lambda index: -pieces[index].seconds):
        least_load, part = loads[0]
        part_of_piece[index] = part
        heapq.heapreplace(loads, (least_load + pieces[index].seconds, part))

    # Within a part the grid's order is kept, so that each fold is loaded once.
    parts: dict[int, list[Cell]] = defaultdict(list)
    for index, piece in enumerate(pieces):
        parts[part_of_piece[index]] += piece.cells
    return list(parts.values())


def _divided(stack: _Piece, part_seconds: float) -> list[_Piece]:
    """A stack is divided only if it outlasts a part: a cell costs less in a wide one."""
    count = max(1, round(stack.seconds / part_seconds))
    size = math.ceil(len(stack.cells) / count)
    slices = [stack.cells[first : first + size] for first in range(0, len(stack.cells), size)]
    return [_Piece(cells, stack.seconds * len(cells) / len(stack.cells)) for cells in slices]


def _total(pieces: Iterable[_Piece]) -> float:
    return sum(piece.seconds for piece in pieces)


def _calibrations(config: Config, shapes: Mapping[str, Shape]) -> dict[str, list[Cell]]:
    """The cells of each job of `calibrate`, one for each curve.

    The job for `_AS_READ` is there whatever the data show, and may turn out to have none.
    """
    jobs: dict[str, list[Cell]] = defaultdict(list)
    curves: set[Hashable] = set()
    cells = filter(_has_curve, config.cells.values()) if config.evaluation.calibrate else []
    for cell in sorted(cells, key=lambda cell: stated_classes(cell.dataset) is None):
        outputs = shapes[cell.data_id].classes + len(cell.target.actions)
        is_stated = stated_classes(cell.dataset) is not None
        if is_stated and outputs > MAX_CLASSES:
            continue
        of_job = jobs[f"calibrate/{outputs if is_stated else _AS_READ}"]
        if outputs <= MAX_CLASSES and (outputs, cell.loss.spec) not in curves:
            curves.add((outputs, cell.loss.spec))
            of_job.append(cell)
    return jobs


def _has_curve(cell: Cell) -> bool:
    """The curve is for the 0/1 target, and carries over only to a loss's weighted form.

    It is shared by all datasets, and so cannot be of a loss that takes one's priors.
    """
    if cell.given or cell.skipped or cell.loss.spec.takes_priors:
        return False
    return cell.weighted or cell.target.is_zero_one
