"""The files of an export that need PyTorch alone: the network, and its weights."""

import warnings
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from hbounds.api.loading import Model
from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.stack import Stack

_TRACED_ROWS = 2  # torch.export would take a batch of 1 for a constant
_CHECKED_ROWS = (1, 5)


class NotExportable(Exception):
    """The message says why `torch.export` cannot follow a network."""


def weights_of(stack: Stack, features: int) -> dict[str, Tensor]:
    """For a user's network, what `load_state_dict` takes. No two share their memory."""
    if isinstance(stack, ModuleStack):
        tensors = stack.state_dict(features)
    else:
        tensors = {name: tensor[0] for name, tensor in stack.tensors().items() if tensor.numel()}
    return {name: tensor.contiguous().clone() for name, tensor in tensors.items()}


def exported_program(stack: Stack, features: int) -> torch.export.ExportedProgram:
    """The model as a program that takes any number of rows."""
    model = Model(stack).requires_grad_(False)
    rows = _rows(_TRACED_ROWS, features)
    model(rows)  # a user's network is built on its first call, which must not be traced
    # Unlike `Dim.AUTO`, a named dimension fails where the code fixes it.
    shapes: Any = [{0: torch.export.Dim("rows")}]
    try:
        with patch("builtins.len", _symbolic_len), warnings.catch_warnings(action="ignore"):
            # Before PyTorch 2.8 the default is `strict`, which cannot follow a `Model`.
            program = torch.export.export(model, (rows,), dynamic_shapes=shapes, strict=False)
        exported = program.module()
        for count in _CHECKED_ROWS:
            other = _rows(count, features)
            torch.testing.assert_close(exported(other), model(other), rtol=1e-4, atol=1e-5)
    except Exception as error:
        raise NotExportable(str(error).strip().partition("\n")[0]) from error
    return program


def _symbolic_len(value: Any, length: Any = len) -> Any:
    """Python's own makes a constant of the batch size, as in `x.view(len(x), -1)`."""
    return value.shape[0] if isinstance(value, Tensor) and value.ndim else length(value)


def _rows(count: int, features: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.rand(count, features, generator=generator, dtype=torch.float64)
