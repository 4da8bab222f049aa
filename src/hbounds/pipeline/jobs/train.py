"""Train one stack of cells, and store each cell's model with its training curve."""

import math
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from hbounds.best_in_class.convex_fit import has_quick_gap, minimizes
from hbounds.config.frozen import freeze
from hbounds.config.grid import Cell
from hbounds.core.files import digest
from hbounds.data.dataset import Dataset, Points
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.risks import estimated_risks, examined
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.pipeline.jobs.context import JobContext, learner
from hbounds.pipeline.jobs.resumable import train_to_end
from hbounds.store.models import model_arrays
from hbounds.theory.finite_sample import Covering, independent_rows, ramp_constants
from hbounds.training.batches import Examples
from hbounds.training.objectives import PGD
from hbounds.training.rates import score_scale
from hbounds.training.trainer import Task, Trainer

# Shares of the steps after which the curve gets a point.
_SNAPSHOTS = (0.005, 0.015, 0.04, 0.1, 0.4, 0.8, 1.0)
_CERTIFIED = EvaluationSettings(attack_steps=1, branches=0, milp_programs=0, loss_branches=0)
_Drawn = tuple[int, int | None]  # what tells the samples of a stack apart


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
    parts = {key: context.parted(cell) for key, cell in {_drawn(c): c for c in cells}.items()}
    samples = {key: context.examples(first, data.train) for key, data in parts.items()}
    learners = [
        replace(learner(cell, cell.seed, rate), sample=samples[_drawn(cell)])
        for cell in cells
        for rate in cell.training.lr or [None]
    ]
    threat, usual = context.threat(first.gamma), _usual_examples(context, first)
    trainer = Task(first.set, learners, usual, threat, settings, first.objective).trainer()
    history = _History(context, cells, parts, trainer)
    checkpoint = context.store.checkpoint(digest(history.notes["cells"]))
    every = context.config.resources.checkpoint_seconds
    train_to_end(trainer, checkpoint, every, history.notes, history.snapshot)
    ranks = history.validation_risks().tolist() if settings.candidates > 1 else [0] * len(cells)
    for index, cell in enumerate(cells):
        candidates = range(index * settings.candidates, (index + 1) * settings.candidates)
        alive = [i for i in candidates if history.is_finite(i)]
        chosen = min(alive or candidates, key=ranks.__getitem__)
        values = {"cell": freeze(cell), **context.provenance, "lr": trainer.rates[chosen]}
        values |= {"steps": trainer.steps, "train_rows": len(parts[_drawn(cell)].train)}
        if alive:
            values |= {"status": "ok", **history.of(cell, chosen)}
        else:
            values |= {"status": "diverged", "nan_slope": bool(trainer.nan_slope[chosen])}
        arrays = model_arrays(trainer.stack[chosen].exactly_inside()) if alive else {}
        context.store.add_model(cell.id, values, arrays)
    checkpoint.path.unlink(missing_ok=True)


def _drawn(cell: Cell) -> _Drawn:
    return cell.seed, cell.train_size


def _usual_examples(context: JobContext, cell: Cell) -> Examples:
    """A sample that is the same whichever seeds share the stack."""
    return context.examples(cell, context.parted(replace(cell, seed=0)).train)


class _History:
    """Estimates of a stack's risks as it trains. The `notes` are saved with each checkpoint."""

    def __init__(
        self, context: JobContext, cells: list[Cell], parts: dict[_Drawn, Dataset], trainer: Trainer
    ) -> None:
        self.context, self.cell, self.parts, self.trainer = context, cells[0], parts, trainer
        self.losses = [one.loss for one in trainer.task.learners]
        self.drawn = [_drawn(cell) for cell in cells for _ in range(cell.training.candidates)]
        self.marks = sorted({math.ceil(share * trainer.steps) for share in _SNAPSHOTS})
        self.notes: dict[str, Any] = {"cells": [c.id for c in cells], "curve": [], "training": []}
        # In a user's network each pair costs as much as a row of training.
        pairs = (1024 if self.cell.gamma else 8192) // (1 if self.cell.set.batched else 8)
        self.rows, self.test = self._sample(context.data.test, pairs)
        self._whole: dict[int, Distribution] = {}
        self.train = {key: self._sample(data.train, pairs)[1] for key, data in parts.items()}

    def _sample(self, points: Points, pairs: int) -> tuple[np.ndarray, Distribution]:
        """The rows that hold about so many pairs of a point and a possible label."""
        size = max(32, round(pairs / (np.count_nonzero(points.p) / len(points))))
        rows = points.sample(None if self.cell.set.tabular else size)
        on = self.context.over(self.cell, self.cell.gamma, points, rows)
        return rows, on.to(self.trainer.dtype)

    def snapshot(self) -> None:
        trainer, done = self.trainer, self.trainer.done
        if done in self.marks:
            risks = estimated_risks(trainer.stack, self.losses, self.test)
            self.notes["curve"].append([done, risks.tolist()])
        if done in self.marks[-3:]:
            models = trainer.stack if done == trainer.steps else trainer.averaged
            self.notes["training"].append(self._by_part(models, self.train)[:, 1].tolist())

    def validation_risks(self) -> torch.Tensor:
        held = {key: data.validation for key, data in self.parts.items() if data.validation}
        return self._by_part(self.trainer.stack, {s: self._sample(held[s], 8192)[1] for s in held})

    def _by_part(self, models: Stack, parts: dict[_Drawn, Distribution]) -> torch.Tensor:
        """Each model's risks on its own part, [cells, 2]."""
        risks = torch.zeros(len(models), 2, dtype=torch.float64, device="cpu")
        for key, on in parts.items():
            own = [i for i, drawn in enumerate(self.drawn) if drawn == key]
            risks[own] = estimated_risks(models[own], [self.losses[i] for i in own], on).cpu()
        return risks

    def _minimizes(self, cell: Cell, index: int) -> bool | None:
        """By a duality gap, where the objective is the loss's risk alone and has one."""
        settings, rows = cell.training, self.parts[_drawn(cell)].train
        if settings.weight_decay or settings.augment or (cell.gamma and cell.objective != PGD):
            return None
        if not has_quick_gap(self.losses[index], self.train[_drawn(cell)], len(rows)):
            return None
        if (on := self._whole.get(id(rows))) is None:  # seeds with the same rows share its findings
            on = self._whole[id(rows)] = self.context.over(cell, cell.gamma, rows, slice(None))
        return minimizes(self.trainer.stack[index].exactly_inside(), self.losses[index], on)

    def _covering(self, cell: Cell, index: int) -> Covering | None:
        """On a bounded set only ρ-margin losses have theorems. Balancing weights are a sample's."""
        loss, rows, test = self.losses[index], self.parts[_drawn(cell)].train, self.test
        cover = cell.set.cover(test.x.shape[1], test.outputs)
        if not (cover and loss.ramp) or cell.target.name == "balanced":
            return None
        on = self.context.over(cell, cell.gamma, rows, slice(None))
        model = self.trainer.stack[index].exactly_inside()
        with torch.no_grad():
            risk = float(examined(model, [loss], on, _CERTIFIED).surrogate.hi[0, 0].mean())
        parts = on, self.context.distribution(cell, cell.gamma)
        size = max(float(on.range_at(on.threat.greatest_size(part.x)).max()) for part in parts)
        most, slope = ramp_constants(loss, on.outputs)
        surest = np.pad(
            np.eye(rows.p.shape[1]), ((0, 0), (0, on.target.experts)), constant_values=1
        )
        weight = float(on.target.mass(surest, cell.weighted).sum(-1).max())
        draws = independent_rows(rows.groups, len(rows))
        return Covering(risk, draws, cover[0], weight * most, weight * slope * cover[1] * size)

    def is_finite(self, index: int) -> bool:
        weights = self.trainer.stack[index].parameters.values()
        risk = self.notes["training"][-1][index]
        return math.isfinite(risk) and all(w.isfinite().all() for w in weights)

    def of(self, cell: Cell, index: int) -> dict[str, Any]:
        """The `curve` has rows of the step and the estimated target and surrogate regrets."""
        one, mass = self.trainer.task.learners[index], self.train[_drawn(cell)].mass
        risks = [risks[index] for risks in self.notes["training"]]
        risks = risks[-2:] if one.warm_start != one.loss else risks
        # A heuristic: late in training the risk no longer moved by much.
        scale = score_scale(one.loss, mass.shape[1]) * float(mass.sum(-1).mean())
        settled = abs(risks[0] - risks[-1]) <= 0.05 * scale + 0.1 * abs(risks[-1])
        on = self.context.distribution(cell, cell.gamma)
        least = [end.hi[self.rows].mean() for end in (on.target_minimum, on.minimum(one.loss))]
        curve = [[s, *np.fmax(0, np.subtract(at[index], least))] for s, at in self.notes["curve"]]
        proved = self._minimizes(cell, index)
        basis = "estimate" if proved is None else "duality gap"
        verdict: dict[str, Any] = {"converged_basis": basis}
        verdict["converged"] = settled if proved is None else proved
        if covering := self._covering(cell, index):
            verdict["covering"] = asdict(covering)
        return {"training_risk": risks[-1], "curve": curve, **verdict}
