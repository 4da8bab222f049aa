"""Models in the store."""

from typing import Any

import torch

from hbounds.experiment.config.frozen import thaw
from hbounds.experiment.config.grid import Cell
from hbounds.experiment.store.records import Record
from hbounds.hypotheses.stack import Stack

_PREFIX = "parameter."


def model_arrays(model: Stack) -> dict[str, Any]:
    """The whole function of a stack of one."""
    return {_PREFIX + name: tensor[0].cpu().numpy() for name, tensor in model.tensors().items()}


def stored_model(record: Record) -> tuple[Cell, Stack | None]:
    """A cell and its float64 model, which is absent if training diverged."""
    values, arrays = record.read()
    cell: Cell = thaw(values["cell"])
    if values["status"] != "ok":
        return cell, None
    tensors = {n.removeprefix(_PREFIX): torch.from_numpy(a)[None] for n, a in arrays.items()}
    return cell, cell.set.stack_class().of(cell.set, cell.norm, tensors, [cell.loss.spec.zero_sum])
