"""The last part of training a ρ-margin loss: the search that takes it to its minimum.

A ρ-margin loss is flat on errors, so the first 60% of the steps train on the hinge with the same
margin. `max/rho` starts on the cross-entropy at T = 2ρ instead, because `max/hinge` stays at h = 0
where no label has a majority.

In a linear or ReLU set the search of `ramp_search.py` follows, for half as many steps again and at
most 300. The model is its best iterate, or the best constant if that is better. There is no search
with `weight_decay`, `augment`, or an objective with a further term.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch

from hbounds.best_in_class.descent import Member
from hbounds.best_in_class.ramp_search import ramp_minimizers
from hbounds.evaluation.distribution import Distribution
from hbounds.training.task import Task
from hbounds.training.trainer import Trainer

_SHARE_OF_STEPS = 0.5  # of training's, so that a brief trial stays brief


def ramp_cells(task: Task, trainer: Trainer) -> list[int]:
    """Those of a finished trainer that the search is for."""
    if not (task.minimizes_risk and trainer.stack.affine):
        return []
    cells = (cell for cell, loss in enumerate(task.losses) if loss.ramp)
    return [cell for cell in cells if trainer.stack[cell].is_finite()]


@torch.no_grad()
def minimize_ramps_(task: Task, trainer: Trainer, rows: Mapping[int, Distribution]) -> None:
    """Replace the models of these cells by the best that is found on their training `rows`."""
    members = []
    for cell, own_rows in rows.items():
        if not task.objective.adversarial:
            own_rows = own_rows.once(_without_adversary)
        members.append(Member(trainer.stack[cell].exactly_inside(), task.losses[cell], own_rows))

    steps = round(_SHARE_OF_STEPS * trainer.steps)
    minimizers = ramp_minimizers(members, steps, task.settings.dtype)
    for cell, minimizer in zip(rows, minimizers, strict=True):
        for name, parameter in trainer.stack[cell].parameters.items():
            parameter.copy_(minimizer.parameters[name])


def _without_adversary(rows: Distribution) -> Distribution:
    return replace(rows, threat=replace(rows.threat, gamma=0.0))
