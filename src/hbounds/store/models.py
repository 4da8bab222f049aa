"""Models in the store: a cell's in its `model.npz`, and a frontier's members in their fit."""

from typing import Any

import torch

from hbounds.config.frozen import thaw
from hbounds.config.grid import Cell
from hbounds.hypotheses.stack import Stack
from hbounds.store.migration.source import with_present_imports
from hbounds.store.records import Record, Store

# How the names of their arrays begin.
_MODEL = "parameter."
_FRONTIER = "frontier."


def model_arrays(model: Stack) -> dict[str, Any]:
    """The whole function of a stack of one."""
    return {_MODEL + name: tensor[0].cpu().numpy() for name, tensor in model.tensors().items()}


def frontier_arrays(members: Stack) -> dict[str, Any]:
    return {_FRONTIER + name: tensor.cpu().numpy() for name, tensor in members.tensors().items()}


def stored_model(record: Record) -> tuple[Cell, Stack | None]:
    """A cell and its float64 model, which is absent if training diverged."""
    values, arrays = record.read()
    cell: Cell = thaw(values["cell"])
    if values["status"] != "ok":
        return cell, None
    tensors = {name.removeprefix(_MODEL): array for name, array in arrays.items()}
    return cell, _stack_of_one(cell, tensors)


def member_of(cell: Cell, arrays: dict[str, Any], place: int) -> Stack | None:
    """The frontier's member at that place, if a fit's arrays hold a frontier."""
    tensors = {
        name.removeprefix(_FRONTIER): array[place]
        for name, array in arrays.items()
        if name.startswith(_FRONTIER)
    }
    return _stack_of_one(cell, tensors) if tensors else None


def stored_member(store: Store, name: str) -> tuple[Cell, Stack | None] | None:
    """By a cell's id, or by a frontier's `<fit id>-<place>`; None if there is no such model.

    A frontier's member comes with a cell of its set and loss.
    """
    fit_id, _, place = name.partition("-")
    record = store.fit(fit_id) if place else store.model(name)
    if not record.path.exists():
        return None
    if not place:
        return stored_model(record)
    values, arrays = record.read()
    if name not in (point["member_id"] for point in values.get("frontier", ())):
        return None
    cell = thaw(values["cell"])
    return cell, member_of(cell, arrays, int(place))


def _stack_of_one(cell: Cell, arrays: dict[str, Any]) -> Stack:
    tensors = {name: torch.from_numpy(array)[None] for name, array in arrays.items()}
    hypothesis = with_present_imports(cell.set)
    return hypothesis.stack_class().of(hypothesis, cell.norm, tensors, [cell.loss.spec.zero_sum])
