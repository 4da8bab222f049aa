"""Train one stack of cells, and store each cell's model with what is known of its training.

A cell has one learner in the stack for each of its learning rates, and keeps the best of them.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from hbounds.best_in_class.convergence import convergence_of
from hbounds.best_in_class.ramp_training import minimize_ramps_, ramp_cells
from hbounds.config.frozen import freeze
from hbounds.config.grid import Cell
from hbounds.core.files import digest
from hbounds.data.dataset import Dataset, Points
from hbounds.evaluation import training_history
from hbounds.evaluation.covering import covering_of, has_covering
from hbounds.evaluation.distribution import Distribution, slices
from hbounds.evaluation.training_history import (
    TrainingHistory,
    affordable_pairs,
    least_risks,
    points_for_pairs,
)
from hbounds.evaluation.validation import quick_validation_scores
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.pipeline.jobs.context import JobContext, learner
from hbounds.pipeline.jobs.resumable import train_to_end
from hbounds.store.models import model_arrays
from hbounds.store.progress import CellProgress, write_progress
from hbounds.training.candidates import best_candidate
from hbounds.training.task import Task

# A cell's seed and `train_size`. The cells of a stack that agree in them have the same rows.
_SampleKey = tuple[int, int | None]
_VALUES_OF_ROWS = 2**24  # of the training rows that are held in float64 at once: 128 MB


def store_given(context: JobContext, cell: Cell) -> None:
    """Store a model that needs no training: a witness's constant scores, or given weights."""
    if cell.given:
        bias = np.array(cell.given)
        arrays = {"parameter.weight": np.zeros((len(bias), 1)), "parameter.bias": bias}
    else:
        # A fresh member of such a set has the given weights, and needs the data only for its shape.
        examples = context.examples(cell, context.data.test[:2])
        classes = examples.mass.shape[1]
        geometry = Geometry.of(examples.stored, classes, examples.divisor, examples.image)
        fresh = cell.set.stack_class().fresh
        model = fresh(cell.set, cell.norm, geometry, [cell.seed], [cell.loss.spec.zero_sum])
        arrays = model_arrays(model)
    values = {"status": "ok", "steps": 0, "curve": [], "train_rows": 0}
    values |= dict.fromkeys(("started_at", "trained_at"), time.time())
    context.store.add_model(cell.id, {"cell": freeze(cell), **context.provenance, **values}, arrays)


def train_stack(context: JobContext, cells: list[Cell]) -> None:
    """Train the cells together, from their checkpoint if there is one, and store their models."""
    cell_ids = [cell.id for cell in cells]
    checkpoint = context.store.checkpoint(digest(cell_ids))
    earlier_notes = checkpoint.values() if checkpoint.exists() else {}
    started_at = earlier_notes.get("started_at", time.time())
    notes = {"cells": cell_ids, "started_at": started_at}

    run = _StackRun(context, cells, started_at)
    every = context.config.resources.checkpoint_seconds
    train_to_end(run.trainer, checkpoint, every, notes, run.history, run.write_progress)
    run.minimize_ramps()
    run.store(run.chosen_learners())
    checkpoint.path.unlink(missing_ok=True)


def _sample_key(cell: Cell) -> _SampleKey:
    return cell.seed, cell.train_size


class _StackRun:
    """A stack's trainer, with the rows that it needs. An `index` counts the stack's learners."""

    def __init__(self, context: JobContext, cells: list[Cell], started_at: float) -> None:
        self.context = context
        self.started_at = started_at
        self.first = cells[0]  # for all that a stack's cells have in common
        self.cell_of = [cell for cell in cells for _ in range(cell.training.candidates)]
        self.parts: dict[_SampleKey, Dataset] = {}
        for cell in cells:
            if _sample_key(cell) not in self.parts:
                self.parts[_sample_key(cell)] = context.with_training_rows(cell)

        self.task = self._task(cells)
        self.trainer = self.task.trainer()

        pairs = affordable_pairs(self.first.set, self.first.gamma)
        self.curve_rows = self._sampled_rows(context.data.test, pairs)
        train = {key: self._sample(part.train, pairs) for key, part in self.parts.items()}
        self.history = TrainingHistory(
            trainer=self.trainer,
            losses=self.task.losses,
            training_rows=[train[_sample_key(cell)] for cell in self.cell_of],
            test_rows=self._sample(context.data.test, pairs),
        )

    def _task(self, cells: list[Cell]) -> Task:
        context = self.context
        first = self.first
        samples = {key: context.examples(first, part.train) for key, part in self.parts.items()}
        learners = [
            replace(learner(context.loss(cell), cell.seed, rate), sample=samples[_sample_key(cell)])
            for cell in cells
            for rate in cell.training.lr or [None]
        ]
        # Seed 0's rows size the batches and steps, whichever seeds happen to share the stack.
        sizing_rows = context.with_training_rows(replace(first, seed=0)).train
        return Task(
            hypothesis=first.set,
            learners=learners,
            examples=context.examples(first, sizing_rows),
            threat=context.threat(first.gamma),
            settings=first.training,
            objective=first.objective,
        )

    def _sampled_rows(self, points: Points, pairs: int) -> np.ndarray:
        """Those that hold about so many pairs of a point and a label. A table needs them all."""
        return points.sample(None if self.first.set.tabular else points_for_pairs(pairs, points.p))

    def _sample(self, points: Points, pairs: int) -> Distribution:
        rows = self._sampled_rows(points, pairs)
        distribution = self.context.over(self.first, self.first.gamma, points, rows)
        return distribution.to(self.trainer.dtype)

    def _with_all_rows(
        self, indices: list[int]
    ) -> Iterator[tuple[list[int], Callable[[int], Distribution]]]:
        """These learners in groups whose rows fit in memory, each with a way to a learner's."""
        keys = list(dict.fromkeys(_sample_key(self.cell_of[index]) for index in indices))
        values = max(part.train.stored.size for part in self.parts.values())
        for some in slices(len(keys), max(1, _VALUES_OF_ROWS // values)):
            group = [index for index in indices if _sample_key(self.cell_of[index]) in keys[some]]
            yield group, partial(self._all_rows, {})

    def _all_rows(self, kept: dict[_SampleKey, Distribution], index: int) -> Distribution:
        cell = self.cell_of[index]
        key = _sample_key(cell)
        if key not in kept:
            kept[key] = self.context.over(cell, cell.gamma, self.parts[key].train, slice(None))
        return kept[key]

    def _curve(self, index: int) -> list[list[float]]:
        """A learner's training curve so far."""
        test = self.context.distribution(self.first, self.first.gamma)
        least = least_risks(test, self.task.losses[index], self.curve_rows)
        return [list(point) for point in self.history.curve(index, least)]

    def write_progress(self) -> None:
        progress = {cell.id: CellProgress(self.started_at) for cell in self.cell_of}
        for index, cell in enumerate(self.cell_of):
            rate = f"{self.task.rates[index]:g}" if cell.training.candidates > 1 else ""
            progress[cell.id].curves[rate] = self._curve(index)
        write_progress(self.context.store, progress)

    def minimize_ramps(self) -> None:
        for group, rows in self._with_all_rows(ramp_cells(self.task, self.trainer)):
            minimize_ramps_(self.task, self.trainer, {index: rows(index) for index in group})
            self.history.record()

    def chosen_learners(self) -> list[int]:
        """The index of each cell's best learner."""
        count = len(self.cell_of)
        candidates = self.first.training.candidates
        if candidates == 1:
            return list(range(count))

        held_out = {}
        for key, part in self.parts.items():
            assert part.validation  # the planner has checked that
            held_out[key] = self._sample(part.validation, training_history.OPTIONS.pairs)
        scores = quick_validation_scores(
            models=self.trainer.stack,
            losses=self.task.losses,
            rows=[held_out[_sample_key(cell)] for cell in self.cell_of],
            diverged=[self.history.has_diverged(index) for index in range(count)],
        )
        return [
            best_candidate({index: scores[index] for index in range(first, first + candidates)})
            for first in range(0, count, candidates)
        ]

    def store(self, indices: list[int]) -> None:
        """Store these learners' models as their cells'."""
        diverged = [index for index in indices if self.history.has_diverged(index)]
        for index in diverged:
            nan_slope = bool(self.trainer.had_nan_gradient[index])
            self._add_model(index, {"status": "diverged", "nan_slope": nan_slope}, {})

        for group, rows in self._with_all_rows([i for i in indices if i not in diverged]):
            found = convergence_of(self.task, self.history, group, rows)
            for index, convergence in zip(group, found, strict=True):
                model = self.trainer.stack[index].exactly_inside()
                findings = {"status": "ok", "curve": self._curve(index), **asdict(convergence)}
                findings |= self._covering(index, model, rows)
                self._add_model(index, findings, model_arrays(model))

    def _covering(
        self, index: int, model: Stack, rows: Callable[[int], Distribution]
    ) -> dict[str, Any]:
        """What the finite-sample bound needs, if there is one."""
        cell = self.cell_of[index]
        loss = self.task.losses[index]
        test = self.context.distribution(cell, cell.gamma)
        if not has_covering(loss, test):
            return {}
        groups = self.parts[_sample_key(cell)].train.groups
        return {"covering": asdict(covering_of(model, loss, rows(index), groups, test))}

    def _add_model(self, index: int, findings: dict[str, Any], arrays: dict[str, Any]) -> None:
        cell = self.cell_of[index]
        rows = self.parts[_sample_key(cell)].train
        values = {
            "cell": freeze(cell),
            **self.context.provenance,
            "lr": self.task.rates[index],
            "steps": self.trainer.steps,
            "train_rows": len(rows),
            "class_rows": rows.p.sum(axis=0).tolist(),
            "started_at": self.started_at,
            "trained_at": time.time(),
        }
        self.context.store.add_model(cell.id, values | findings, arrays)
