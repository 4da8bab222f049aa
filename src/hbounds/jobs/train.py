"""Train one stack of cells, and store each cell's model with its training curve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hbounds.data import strata
from hbounds.data.dataset import Points
from hbounds.experiment.frozen import freeze
from hbounds.experiment.grid import Cell
from hbounds.experiment.models import model_arrays
from hbounds.files import digest
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.jobs.context import JobContext, learner
from hbounds.jobs.resumable import train_to_end
from hbounds.training.monitor import Monitor
from hbounds.training.rates import score_scale
from hbounds.training.trainer import Task

# Shares of the steps after which the curve gets a point.
_SNAPSHOTS = (0.005, 0.015, 0.04, 0.1, 0.4, 0.8, 1.0)


@dataclass(frozen=True)
class _Parts:
    train: Points
    validation: Points | None


def store_given(context: JobContext, cell: Cell) -> None:
    """A model that needs no training: given weights, or a witness's constant scores."""
    if cell.given:
        bias = np.array(cell.given)
        arrays = {"parameter.weight": np.zeros((len(bias), 1)), "parameter.bias": bias}
    else:
        some = context.examples(cell, context.data.test[:2])
        geometry = Geometry.of(some.stored, some.mass.shape[1], some.divisor, some.image)
        shape = cell.norm, geometry, [cell.seed], [cell.loss.spec.zero_sum]
        arrays = model_arrays(cell.set.stack_class().fresh(cell.set, *shape))
    values = {"status": "ok", "steps": 0, "curve": [], "train_rows": 0}
    context.store.add_model(cell.id, {"cell": freeze(cell), **context.provenance, **values}, arrays)


def train_stack(context: JobContext, cells: list[Cell]) -> None:
    first, settings = cells[0], cells[0].training
    parts, threat = _parts(context, first), context.threat(first.gamma)
    learners = [learner(cell, cell.seed, rate) for cell in cells for rate in settings.lr or [None]]
    examples = context.examples(first, parts.train)
    trainer = Task(first.set, learners, examples, threat, settings, first.objective).trainer()
    losses = [one.loss for one in learners]

    def monitor(points: Points, rows: np.ndarray) -> Monitor:
        x, p = (part.to(trainer.dtype) for part in context.tensors(points[rows]))
        return Monitor(x, p, threat, context.target(first, points), first.weighted)

    pairs = None if first.set.tabular else 1024 if first.gamma else 8192
    if pairs and first.set.trainer == "network":  # each costs as much as a row of training
        pairs //= 8
    watched = _sample(context.data.test, pairs)
    on_test = monitor(context.data.test, watched)
    on_train = monitor(parts.train, _sample(parts.train, pairs))
    marks = {math.ceil(share * trainer.steps) for share in _SNAPSHOTS}
    notes: dict[str, Any] = {"cells": [cell.id for cell in cells], "curve": [], "training": []}

    def snapshot() -> None:
        if trainer.done in marks:
            notes["curve"].append([trainer.done, on_test.risks(trainer.stack, losses).tolist()])
            if trainer.done in sorted(marks)[-3:]:
                models = trainer.stack if trainer.done == trainer.steps else trainer.averaged
                notes["training"].append(on_train.risks(models, losses)[:, 1].tolist())

    checkpoint = context.store.checkpoint(digest(notes["cells"]))
    train_to_end(trainer, checkpoint, context.config.resources.checkpoint_seconds, notes, snapshot)

    ranks = torch.zeros(len(learners), 2, device="cpu")
    if parts.validation:
        ranks = monitor(parts.validation, _sample(parts.validation, 8192)).risks(
            trainer.stack, losses
        )
    for index, cell in enumerate(cells):
        candidates = range(index * settings.candidates, (index + 1) * settings.candidates)
        alive = [i for i in candidates if _finite(trainer.stack[i], notes["training"][-1][i])]
        chosen = min(alive or candidates, key=lambda i: ranks[i].tolist())
        values = {"cell": freeze(cell), **context.provenance, "lr": trainer.rates[chosen]}
        values |= {"steps": trainer.steps, "train_rows": len(parts.train)}
        if not alive:
            values |= {
                "status": "diverged",
                "curve": [],
                "nan_slope": bool(trainer.nan_slope[chosen]),
            }
            context.store.add_model(cell.id, values, {})
            continue
        risks = [risks[chosen] for risks in notes["training"]]
        warm_started = learners[chosen].warm_start != learners[chosen].loss
        scale = score_scale(losses[chosen], examples.mass.shape[1]) * float(
            examples.mass.sum(-1).mean()
        )
        values |= {
            "status": "ok",
            "training_risk": risks[-1],
            "converged": _settled(risks[-2:] if warm_started else risks, scale),
            "curve": _curve(context, cell, watched, [(s, at[chosen]) for s, at in notes["curve"]]),
        }
        context.store.add_model(
            cell.id, values, model_arrays(trainer.stack[chosen].exactly_inside())
        )
    checkpoint.path.unlink(missing_ok=True)


def _parts(context: JobContext, cell: Cell) -> _Parts:
    if cell.set.tabular:
        return _Parts(
            context.data.test, context.data.test if cell.training.candidates > 1 else None
        )
    train = context.data.train[: cell.train_size]
    if cell.training.candidates == 1:
        return _Parts(train, None)
    held = strata.held_out(train.p, train.groups, cell.training.validation)
    return _Parts(train[~held], train[held]) if held.any() else _Parts(train, None)


def _sample(points: Points, pairs: int | None) -> np.ndarray:
    """The rows that hold about so many pairs of a point and a possible label."""
    return points.sample(
        pairs and max(32, round(pairs / (np.count_nonzero(points.p) / len(points))))
    )


def _finite(model: Stack, risk: float) -> bool:
    return math.isfinite(risk) and all(p.isfinite().all() for p in model.parameters.values())


def _settled(risks: list[float], scale: float) -> bool:
    """A heuristic: late in training the risk no longer moved by much."""
    return abs(risks[0] - risks[-1]) <= 0.05 * scale + 0.1 * abs(risks[-1])


def _curve(
    context: JobContext, cell: Cell, rows: np.ndarray, risks: list[tuple[int, list[float]]]
) -> list[list[float]]:
    """Rows of the step and the estimated target and surrogate regrets."""
    on = context.distribution(cell, cell.gamma)
    least_target = float(on.target_minimum.hi[rows].mean())
    least = float(on.minimum(cell.loss.spec.build()).hi[rows].mean())
    return [[step, max(0.0, t - least_target), max(0.0, s - least)] for step, (t, s) in risks]
