"""Train one stack of cells, and store each cell's model with its training curve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from hbounds.data.dataset import Points
from hbounds.experiment.frozen import freeze
from hbounds.experiment.grid import Cell
from hbounds.files import digest
from hbounds.hypotheses.stack import Stack
from hbounds.jobs.resumable import train_to_end
from hbounds.jobs.workbench import Workbench, learner
from hbounds.theory.minimal_risk import target_minimum
from hbounds.training.monitor import Monitor
from hbounds.training.trainer import Trainer

# Shares of the steps after which the curve gets a point.
_SNAPSHOTS = (0.005, 0.015, 0.04, 0.1, 0.4, 0.8, 1.0)


@dataclass(frozen=True)
class _Parts:
    train: Points
    validation: Points | None


def store_given(bench: Workbench, cell: Cell) -> None:
    """A witness is the constant function with its scores."""
    bias = np.array(cell.given)
    arrays = {"parameter.weight": np.zeros((len(bias), 1)), "parameter.bias": bias}
    values = {"status": "ok", "steps": 0, "curve": [], "train_rows": 0}
    bench.store.add_model(cell.id, {"cell": freeze(cell), **bench.provenance, **values}, arrays)


def train_stack(bench: Workbench, cells: list[Cell]) -> None:
    first, settings = cells[0], cells[0].training
    parts, threat = _parts(bench, first), bench.threat(first.gamma)
    learners = [learner(cell, cell.seed, rate) for cell in cells for rate in settings.lr or [None]]
    trainer = Trainer(first.set, learners, *bench.tensors(parts.train), threat, settings)
    losses, like = [one.loss for one in learners], trainer.sampler.x
    pairs = None if first.set.tabular else 1024 if first.gamma else 8192
    on_test, on_train = (Monitor(p, pairs, threat, like) for p in (bench.data.test, parts.train))
    marks = {math.ceil(share * trainer.steps) for share in _SNAPSHOTS}
    notes: dict[str, Any] = {"cells": [cell.id for cell in cells], "curve": [], "training": []}

    def snapshot() -> None:
        if trainer.done in marks:
            notes["curve"].append([trainer.done, on_test.risks(trainer.stack, losses).tolist()])
            if trainer.done in sorted(marks)[-3:]:
                models = trainer.stack if trainer.done == trainer.steps else trainer.averaged
                notes["training"].append(on_train.risks(models, losses)[:, 1].tolist())

    checkpoint = bench.store.checkpoint(digest(notes["cells"]))
    train_to_end(trainer, checkpoint, bench.config.resources.checkpoint_seconds, notes, snapshot)

    ranks = torch.zeros(len(learners), 2)
    if parts.validation:
        ranks = Monitor(parts.validation, 8192, threat, like).risks(trainer.stack, losses)
    for index, cell in enumerate(cells):
        candidates = range(index * settings.candidates, (index + 1) * settings.candidates)
        alive = [i for i in candidates if _finite(trainer.stack[i], notes["training"][-1][i])]
        chosen = min(alive or candidates, key=lambda i: ranks[i].tolist())
        values = {"cell": freeze(cell), **bench.provenance, "lr": trainer.rates[chosen]}
        values |= {"steps": trainer.steps, "train_rows": len(parts.train)}
        if not alive:
            bench.store.add_model(cell.id, values | {"status": "diverged", "curve": []}, {})
            continue
        risks = [risks[chosen] for risks in notes["training"]]
        warm_started = learners[chosen].warm_start != learners[chosen].loss
        values |= {
            "status": "ok",
            "training_risk": risks[-1],
            "converged": _settled(risks[-2:] if warm_started else risks, losses[chosen].scale),
            "curve": _curve(bench, cell, on_test, [(s, at[chosen]) for s, at in notes["curve"]]),
        }
        model = trainer.stack[chosen].exactly_inside()
        arrays = {f"parameter.{name}": p[0].cpu().numpy() for name, p in model.parameters.items()}
        bench.store.add_model(cell.id, values, arrays)
    checkpoint.path.unlink(missing_ok=True)


def _parts(bench: Workbench, cell: Cell) -> _Parts:
    if cell.set.tabular:
        return _Parts(bench.data.test, bench.data.test if cell.training.candidates > 1 else None)
    train = bench.data.train[: cell.train_size]
    if cell.training.candidates == 1 or len(train) == 1:
        return _Parts(train, None)
    kept = min(len(train) - 1, max(1, round(len(train) * (1 - cell.training.validation))))
    return _Parts(train[:kept], train[kept:])


def _finite(model: Stack, risk: float) -> bool:
    return math.isfinite(risk) and all(p.isfinite().all() for p in model.parameters.values())


def _settled(risks: list[float], scale: float) -> bool:
    """A heuristic: late in training the risk no longer moved by much."""
    return abs(risks[0] - risks[-1]) <= 0.05 * scale + 0.1 * abs(risks[-1])


def _curve(
    bench: Workbench, cell: Cell, monitor: Monitor, risks: list[tuple[int, list[float]]]
) -> list[list[float]]:
    """Rows of the step and the estimated target and surrogate regrets."""
    on = bench.distribution(cell, cell.gamma)
    least_target = float(target_minimum(on.p, on.reach).hi[monitor.rows].mean())
    least = float(on.minimum(cell.loss.spec.build()).hi[monitor.rows].mean())
    return [[step, max(0.0, t - least_target), max(0.0, s - least)] for step, (t, s) in risks]
