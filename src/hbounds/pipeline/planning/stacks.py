"""Which cells can train together, as one tensor program."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from hbounds.config.grid import Cell


def stack_key(cell: Cell) -> Hashable:
    """Cells that agree in it can share a stack. A user's code gets a stack to itself."""
    rows: Hashable = cell.train_size
    if cell.train_size and not cell.held_out and cell.set.trainer == "minibatch":
        # Samples of several sizes can share a stack if their batches and steps agree.
        batch_size = min(cell.train_size, cell.training.batch_size)
        rows = batch_size, cell.training.steps_for(cell.train_size)
    warm_start = cell.loss.warm_start
    return (
        cell.data_id,
        cell.dataset.corruption,
        cell.dataset.draws_labels,
        rows,
        cell.held_out,
        cell.set,
        cell.gamma,
        cell.objective,
        replace(cell.training, lr=None),  # each model has a rate of its own
        cell.target,
        cell.weighted,
        (cell.loss.spec.takes_priors, cell.loss.spec.priors),  # they weigh the evaluation labels
        cell.loss.spec.code,
        warm_start.code if warm_start else None,
        None if cell.set.batched else cell.id,  # networks would only wait for each other
    )


def stacks_of(cells: Iterable[Cell]) -> list[list[Cell]]:
    """The widest stacks, whatever memory they take."""
    stacks = defaultdict(list)
    for cell in cells:
        stacks[stack_key(cell)].append(cell)
    return list(stacks.values())
