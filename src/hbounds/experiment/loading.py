"""Stored models, for use outside the pipeline."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hbounds.errors import InputError
from hbounds.experiment.frozen import thaw
from hbounds.experiment.grid import Cell
from hbounds.experiment.store import Store
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import predict


def stored_model(store: Store, cell_id: str) -> tuple[Cell, Stack | None]:
    """A cell and its float64 model, which is absent if training diverged."""
    values, arrays = store.model(cell_id).read()
    cell: Cell = thaw(values["cell"])
    if values["status"] != "ok":
        return cell, None
    parameters = {
        name.removeprefix("parameter."): torch.tensor(a)[None] for name, a in arrays.items()
    }
    return cell, cell.set.stack_class()(cell.set, cell.norm, parameters, (cell.loss.spec.zero_sum,))


class Model(nn.Module):
    """Scores [..., c] of scaled features [..., d], in the input's precision."""

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self._stack = stack
        self._names = {name: name.replace(".", "/") for name in stack.parameters}
        for name, value in stack.parameters.items():
            self.register_parameter(self._names[name], nn.Parameter(value[0]))

    def forward(self, x: Tensor) -> Tensor:
        parameters = {
            name: getattr(self, own).to(x.dtype)[None] for name, own in self._names.items()
        }
        scores = replace(self._stack, parameters=parameters).scores(x.reshape(1, -1, x.shape[-1]))
        return scores.reshape(*x.shape[:-1], scores.shape[-1]).contiguous()


def _find(results: str | Path, cell_id: str) -> tuple[Store, Cell, Stack]:
    store = Store(Path(results))
    if not store.model(cell_id).exists():
        raise InputError(f"{results} has no model {cell_id!r}; take an id from tables/cells.csv")
    cell, stack = stored_model(store, cell_id)
    if stack is None:
        raise InputError(f"cell {cell_id} diverged, so it has no model; lower training.lr")
    return store, cell, stack


def load_model(results: str | Path, cell_id: str) -> Model:
    """A cell's model, from a sweep's folder such as `results/demo`.

    A network of kind `module` is rebuilt by running its factory's source, which the store holds.
    """
    return Model(_find(results, cell_id)[2]).eval()


def load_predictor(results: str | Path, cell_id: str) -> Callable[[Any], np.ndarray]:
    """A function from raw rows, as the dataset's file has them, to class names."""
    from hbounds.data.encoding import encode

    store, cell, stack = _find(results, cell_id)
    if cell.set.tabular:
        raise InputError(f"cell {cell_id} is of kind `all`, which cannot score new rows")
    data = store.data(cell.data_id).values()
    names, model = np.array(data["description"]["classes"], dtype=object), Model(stack)

    @torch.no_grad()
    def predictor(rows: Any) -> np.ndarray:
        x = torch.tensor(encode(data["encoding"], rows), dtype=torch.float64)
        return names[predict(torch.cat([model(part) for part in x.split(1024)])).numpy()]

    return predictor
