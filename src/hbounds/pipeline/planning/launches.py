"""Rough counts of the kernels that a job launches. On a GPU, small models wait for little else.

A stack launches as many for one seed as for a hundred, and more for each further loss. The counts
are those of PyTorch's operators in default sweeps, rounded.
"""

import math
from dataclasses import dataclass

from hbounds.config.grid import Cell, Config
from hbounds.pipeline.planning import cost
from hbounds.pipeline.planning.shapes import Shape
from hbounds.training.objectives import PGD

SECONDS = 2e-5  # for one launch, with the Python around it


@dataclass(frozen=True)
class Count:
    """So many for a stack, and so many more for each of its losses."""

    fixed: float
    per_loss: float

    def of(self, stack: list[Cell]) -> float:
        return self.fixed + self.per_loss * len({cell.loss.spec for cell in stack})


_UPDATE = Count(70, 25)  # a training step without its attack
_ATTACK_STEP = Count(25, 1.5)
# What a projection adds to a step of an attack, by the norm. Under ℓ∞ it adds nothing.
_PROJECTION = {1.0: 100, 2.0: 25}
_CLEAN_EVALUATION = Count(0, 1300)
_ATTACKED_EVALUATION = Count(3000, 8000)  # at one γ, with the certificates
_CLEAN_FIT = Count(10_000, 60_000)
_ATTACKED_FIT = Count(500_000, 60_000)
_NETWORK_PASS = 500  # through a user's network, as for a ResNet-18
_GPU_CHUNK = 8  # in chunks of a CPU


def of_training_job(config: Config, stack: list[Cell], shape: Shape) -> float:
    """To train cells that can share a stack, and to evaluate them at every γ."""
    cell = stack[0]
    if cell.given:
        return 0
    rows = shape.test_rows if cell.set.tabular else cell.train_size or shape.train_rows
    steps = cell.training.steps_for(rows) if cell.set.trained else 0
    if not cell.set.batched:
        chunks = math.ceil(shape.test_rows / (_GPU_CHUNK * cost.network_rows(cell, shape)))
        training_passes = cell.training.candidates * steps * cost.training_passes(cell)
        return _NETWORK_PASS * (training_passes + chunks * cost.network_passes(config, cell, shape))

    launches = steps * _of_step(stack)
    for gamma in config.attacked_at(cell):
        if gamma:
            launches += _ATTACKED_EVALUATION.of(stack) * _attack_factor(stack)
        else:
            launches += _CLEAN_EVALUATION.of(stack)
    stacks_that_fit_in_memory = math.ceil(len(stack) / cost.stack_size(config, cell, shape))
    return stacks_that_fit_in_memory * launches


def of_fit(config: Config, stack: list[Cell], shape: Shape) -> float:
    """To fit the reference and R*, with the searches and the frontier."""
    if not stack[0].set.batched:  # a user's network is not fitted
        return 0
    if not stack[0].gamma:
        return _CLEAN_FIT.of(stack)
    return _ATTACKED_FIT.of(stack) * _attack_factor(stack)


def _of_step(stack: list[Cell]) -> float:
    cell = stack[0]
    launches = _UPDATE.of(stack)
    if not cell.gamma:
        return launches
    launches += cell.training.attack_steps * _ATTACK_STEP.of(stack) * _attack_factor(stack)
    return launches if cell.objective == PGD else 2 * launches


def _attack_factor(stack: list[Cell]) -> float:
    """How many times as many launches an attack takes under this norm as under ℓ∞."""
    return 1 + _PROJECTION.get(stack[0].norm, 0) / _ATTACK_STEP.of(stack)
