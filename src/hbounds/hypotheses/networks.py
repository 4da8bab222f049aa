"""Copying, casting and checking a `torch.nn.Module`, however unusually it keeps its tensors."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from hbounds.core.errors import InputError
from hbounds.hypotheses.stack import converted

_SOFTMAX_ROUNDING = 1e-4  # by which a float32 softmax may miss a sum of 1


def plain_tensors(module: nn.Module) -> dict[str, Tensor]:
    """The tensors that one layer holds as ordinary attributes, which PyTorch does not track."""
    return {name: value for name, value in vars(module).items() if isinstance(value, Tensor)}


def copied(network: nn.Module) -> nn.Module:
    """A deep copy. `deepcopy` alone refuses the weights that pruning and weight norm compute."""
    copies_by_id = {}
    for module in network.modules():
        for tensor in plain_tensors(module).values():
            if not tensor.is_leaf:
                copies_by_id[id(tensor)] = tensor.detach().clone().requires_grad_()
    return copy.deepcopy(network, memo=copies_by_id)


def cast(network: nn.Module, dtype: torch.dtype, device: Any = "cpu") -> nn.Module:
    """`network.to(device, dtype)`, in place, with its `plain_tensors` too."""
    for module in network.to(device, dtype).modules():
        for name, tensor in plain_tensors(module).items():
            vars(module)[name] = converted(tensor, device, dtype)
    return network


def require_tensor(name: str, output: Any) -> None:
    """Refuse a network whose output is a tuple, a dictionary or the like."""
    if not isinstance(output, Tensor):
        raise InputError(
            f"{name} returns a {type(output).__name__}; return only the scores, [n, c]"
        )


def refuse_probabilities(name: str, output: Tensor) -> None:
    """Refuse a network whose output [n, c] looks like that of a softmax."""
    sums_to_one = (output.sum(-1) - 1).abs() < _SOFTMAX_ROUNDING
    if (output >= 0).all() and sums_to_one.all():
        raise InputError(
            f"{name} returns probabilities, but a loss takes scores; remove its last softmax"
        )
