"""Training a cell once more, on its evaluation rows too."""

from dataclasses import replace

import numpy as np

from hbounds.config.grid import Cell
from hbounds.core.errors import InputError
from hbounds.data.dataset import Points
from hbounds.hypotheses.stack import Stack
from hbounds.pipeline.jobs.context import DataContext, learner
from hbounds.pipeline.jobs.device import claimed_device
from hbounds.store.records import Store
from hbounds.training.trainer import Task


def refitted(store: Store, cell: Cell) -> tuple[Stack, int]:
    """With the rate that the cell chose, and how many rows it took."""
    if not cell.trained:
        raise InputError(f"cell {cell.id} is not trained by the sweep; leave out --refit")
    with claimed_device("auto") as device:
        context = DataContext(store, cell, device)
        whole = replace(cell, train_size=None) if not cell.dataset.spec.is_endless else cell
        train, test = whole.sample(context.data), context.data.test
        labels = np.vstack([train.p, test.p if test.unpooled is None else test.unpooled])
        given = [part.answers for part in (train, test) if part.answers is not None]
        answers = np.vstack(given) if given else None
        rows = Points(np.vstack([train.stored, test.stored]), labels, test.divisor, answers=answers)
        one = learner(cell, cell.seed, store.model(cell.id).values()["lr"])
        how = context.threat(cell.gamma), cell.training, cell.objective
        model = Task(cell.set, [one], context.examples(cell, rows), *how).trainer().finished()
    if not all(weights.isfinite().all() for weights in model.parameters.values()):
        raise InputError(f"on all rows cell {cell.id} diverged; export one with a lower `lr`")
    return model.to("cpu"), len(rows)
