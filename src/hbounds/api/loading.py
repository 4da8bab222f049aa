"""Stored models and data, for use outside the pipeline."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from hbounds.config.grid import Cell
from hbounds.core.errors import InputError
from hbounds.hypotheses.stack import Stack, converted
from hbounds.store.migration.datasets import training_rows
from hbounds.store.models import stored_member, stored_model
from hbounds.store.prepared import load_dataset
from hbounds.store.records import Record, Store


class Model(nn.Module):
    """Scores [..., c] of scaled features [..., d], in the input's precision.

    A network that takes images is also given them as [n, channels, height, width].
    """

    def __init__(self, stack: Stack) -> None:
        super().__init__()
        self._stack = stack
        # An empty tensor only carries a shape, and torch.export cannot save one.
        filled = {name: value for name, value in stack.tensors().items() if value.numel()}
        self._names = {name: name.replace(".", "/") for name in filled}
        for name, value in filled.items():
            if name in stack.parameters:
                self.register_parameter(self._names[name], nn.Parameter(value[0]))
            else:
                self.register_buffer(self._names[name], value[0])

    def forward(self, x: Tensor) -> Tensor:
        own = {n: converted(getattr(self, key), x.dtype)[None] for n, key in self._names.items()}
        own = self._stack.tensors() | own
        stack = self._stack.of(self._stack.hypothesis, self._stack.norm, own, self._stack.zero_sum)
        if (image := getattr(stack, "image", None)) and x.shape[1:] == image[:3]:
            x = image.flatten(x)
        scores = stack.scores(x.reshape(1, -1, x.shape[-1]))
        return scores.reshape(*x.shape[:-1], scores.shape[-1]).contiguous()


@dataclass(frozen=True)
class Data:
    """Float64 tensors: features [n, d], scaled as the model saw them, and labels, [n, c]."""

    train_x: Tensor
    train_p: Tensor
    test_x: Tensor
    test_p: Tensor
    classes: tuple[str, ...]


def stored(results: str | Path, cell_id: str) -> tuple[Store, Cell, Stack | None]:
    if not (found := stored_member(store := Store(Path(results)), cell_id)):
        raise InputError(
            f"{results} has no model {cell_id!r}; take an id from tables/cells.csv or frontier.csv"
        )
    return store, *found


def load_data(results: str | Path, cell_id: str) -> Data:
    """A cell's training rows, with any held out for validation, and its evaluation points."""
    store, cell, _ = stored(results, cell_id)
    data = load_dataset(store, cell.data_id)
    train = training_rows(cell, data)
    test = data.test
    train_x, train_p, test_x, test_p = map(torch.tensor, (train.x, train.p, test.x, test.p))
    return Data(train_x, train_p, test_x, test_p, data.description.classes)


def usable(cell: Cell, stack: Stack | None) -> Stack:
    if stack is None:
        raise InputError(f"cell {cell.id} diverged, so it has no model; lower training.lr")
    return stack


def load_model(results: str | Path, cell_id: str | None = None) -> Model:
    """A cell's model, from a sweep's folder such as `results/demo`, or from its `model.npz` alone.

    A `member_id` of `frontier.csv` also serves as the `cell_id`.

    A network of kind `module` is rebuilt by running its factory's source, which the record holds.
    """
    if not cell_id and not Record(Path(results)).exists():
        raise InputError(f"{results} is not a model.npz; give one, or a sweep's folder and a cell")
    found = stored(results, cell_id)[1:] if cell_id else stored_model(Record(Path(results)))
    return Model(usable(*found)).eval()
