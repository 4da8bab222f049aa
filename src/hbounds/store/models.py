"""Models in the store."""

from typing import Any

import torch

from hbounds.config.frozen import thaw
from hbounds.config.grid import Cell
from hbounds.hypotheses.stack import Stack
from hbounds.store.records import Record, Store

_PREFIX, _FRONTIER = "parameter.", "frontier."


def model_arrays(model: Stack) -> dict[str, Any]:
    """The whole function of a stack of one."""
    return {_PREFIX + name: tensor[0].cpu().numpy() for name, tensor in model.tensors().items()}


def frontier_arrays(members: Stack) -> dict[str, Any]:
    return {_FRONTIER + name: tensor.cpu().numpy() for name, tensor in members.tensors().items()}


def member_of(cell: Cell, arrays: dict[str, Any], place: int) -> Stack | None:
    """Of the frontier among a fit's arrays, if there is one."""
    own = {n.removeprefix(_FRONTIER): a[place] for n, a in arrays.items() if _FRONTIER in n}
    return _member(cell, own)[1] if own else None


def stored_member(store: Store, name: str) -> tuple[Cell, Stack | None] | None:
    """By a cell's id, or by a frontier's member's, which comes with a cell of its set and loss."""
    fit, _, place = name.partition("-")
    if not place:
        return stored_model(store.model(name)) if store.model(name).path.exists() else None
    values, arrays = store.fit(fit).read() if store.fit(fit).path.exists() else ({}, {})
    if name not in (row["member_id"] for row in values.get("frontier", ())):
        return None
    return (cell := thaw(values["cell"])), member_of(cell, arrays, int(place))


def stored_model(record: Record) -> tuple[Cell, Stack | None]:
    """A cell and its float64 model, which is absent if training diverged."""
    values, arrays = record.read()
    cell: Cell = thaw(values["cell"])
    if values["status"] != "ok":
        return cell, None
    return _member(cell, {name.removeprefix(_PREFIX): array for name, array in arrays.items()})


def _member(cell: Cell, arrays: dict[str, Any]) -> tuple[Cell, Stack]:
    tensors = {name: torch.from_numpy(array)[None] for name, array in arrays.items()}
    return cell, cell.set.stack_class().of(cell.set, cell.norm, tensors, [cell.loss.spec.zero_sum])
