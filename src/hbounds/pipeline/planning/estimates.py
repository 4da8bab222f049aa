"""A job's time and memory, from the costs of its cells."""

from collections.abc import Mapping
from itertools import groupby

from hbounds.config.grid import Cell, Config
from hbounds.pipeline.planning import cost, launches
from hbounds.pipeline.planning.shapes import Shape
from hbounds.pipeline.planning.stacks import stacks_of

_GPU_SPEED = 50  # of its arithmetic, in CPU cores; a guess

_CPU_SECONDS = {
    "train": cost.train_seconds,
    "fit": cost.fit_seconds,
    "calibrate": cost.curve_seconds,
}
_LAUNCHES = {"train": launches.of_training_job, "fit": launches.of_fit}


def job_seconds(kind: str, config: Config, cells: list[Cell], shapes: Mapping[str, Shape]) -> float:
    """On one CPU core; or on a GPU, where small models mostly wait for kernels to be launched."""
    cpu_seconds = sum(_CPU_SECONDS[kind](config, cell, shapes[cell.data_id]) for cell in cells)
    if kind == "calibrate" or not config.needs_gpu:
        return cpu_seconds
    stacks = stacks_of(cells)
    kernels = sum(_LAUNCHES[kind](config, stack, shapes[stack[0].data_id]) for stack in stacks)
    return cpu_seconds / _GPU_SPEED + kernels * launches.SECONDS


def job_megabytes(config: Config, cells: list[Cell], shapes: Mapping[str, Shape]) -> int:
    """A job holds one fold of one dataset at a time."""
    folds = groupby(cells, lambda cell: cell.data_id)
    needs = (cost.job_megabytes(config, list(fold), shapes[data_id]) for data_id, fold in folds)
    return max(needs, default=cost.BASE_MEGABYTES)
