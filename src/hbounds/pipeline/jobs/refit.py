"""Train a cell once more, on its evaluation rows too, for `hbounds export --refit`."""

from dataclasses import replace

import numpy as np

from hbounds.best_in_class.ramp_training import minimize_ramps_, ramp_cells
from hbounds.config.grid import Cell
from hbounds.core.errors import InputError
from hbounds.data.class_shares import shares_of
from hbounds.data.dataset import Dataset, Points
from hbounds.hypotheses.stack import Stack
from hbounds.pipeline.jobs.context import DataContext, learner
from hbounds.pipeline.jobs.device import claimed_device
from hbounds.store.records import Store
from hbounds.training.task import Task


def refitted(store: Store, cell: Cell) -> tuple[Stack, int]:
    """The model, trained at the rate that the cell chose, and the number of its rows."""
    if not cell.trained:
        raise InputError(f"cell {cell.id} is not trained by the sweep; leave out --refit")
    rate = store.model(cell.id).values()["lr"]
    with claimed_device("auto") as device:
        context = DataContext(store, cell, device)
        rows = _all_rows(cell, context.data)
        priors = tuple(shares_of(rows.p.sum(axis=0)).tolist())
        task = Task(
            hypothesis=cell.set,
            learners=[learner(cell.loss.with_priors(priors), cell.seed, rate)],
            examples=context.examples(cell, rows),
            threat=context.threat(cell.gamma),
            settings=cell.training,
            objective=cell.objective,
        )
        trainer = task.trainer()
        trainer.advance_to(trainer.steps)
        if ramp_cells(task, trainer):
            minimize_ramps_(task, trainer, {0: context.over(cell, cell.gamma, rows, slice(None))})
        model = trainer.finished()
    if not model.is_finite():
        raise InputError(
            f"cell {cell.id} diverged when trained on all rows; export one with a lower `lr`"
        )
    return model.to("cpu"), len(rows)


def _all_rows(cell: Cell, data: Dataset) -> Points:
    """The training and the evaluation rows, each with its own label."""
    # A generator has no last row, so there the cell's `train_size` stands.
    if not cell.dataset.spec.is_endless:
        cell = replace(cell, train_size=None)
    train = cell.sample(data)
    test = data.test
    stored = np.vstack([train.stored, test.stored])
    test_labels = test.p if test.unpooled is None else test.unpooled
    labels = np.vstack([train.p, test_labels])
    experts_answers = [part.answers for part in (train, test) if part.answers is not None]
    answers = np.vstack(experts_answers) if experts_answers else None
    return Points(stored, labels, test.divisor, answers=answers)
