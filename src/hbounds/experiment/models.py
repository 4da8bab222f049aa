"""Models in the store."""

from typing import Any

import torch

from hbounds.experiment.frozen import thaw
from hbounds.experiment.grid import Cell
from hbounds.experiment.store import Record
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
    tensors = {
        name.removeprefix(_PREFIX): torch.tensor(a, device="cpu")[None]
        for name, a in arrays.items()
    }
    return cell, cell.set.stack_class().of(cell.set, cell.norm, tensors, [cell.loss.spec.zero_sum])
