"""The `Operation` that a covered node of a trace stands for, with one model's constants in it."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg

from hbounds.certificates.crown.coverage import BATCH_NORMS, INCREASING, MATRIX_PRODUCTS, MAX_POOLS
from hbounds.certificates.crown.fx_nodes import argument_nodes, example_value, operation_name
from hbounds.certificates.crown.operations import (
    Affine,
    IncreasingAffine,
    MaxPool,
    Operation,
    ReluLayer,
)

_PADDING = -1  # in place of a position, where a window reaches outside its input


def operation_of(
    node: Node, constants: Mapping[Node, Any], like: Tensor, batch: Tensor | None
) -> Operation:
    """The node's operation, on values with the type and device of `like`.

    `constants` has the values of the earlier nodes that do not depend on the row. If there is a
    `batch` [n, …] of the node's input, then a batch norm takes its statistics.
    """
    name = operation_name(node)
    if name == "relu":
        return ReluLayer()
    if name in MAX_POOLS:
        return MaxPool(_pooling_windows(node).to(like.device), example_value(node).shape)

    fixed = {}
    zeros = []
    for argument in argument_nodes(node):
        if argument not in constants:
            zeros.append(like.new_zeros(example_value(argument).shape))
        elif constants[argument].is_floating_point():
            fixed[argument] = constants[argument].to(like.dtype)
        else:
            fixed[argument] = constants[argument]

    if name in BATCH_NORMS:
        return _batch_norm(node, fixed, zeros[0], batch)
    # A sum with a factor `alpha` may subtract.
    if name in INCREASING and "alpha" not in node.kwargs:
        return IncreasingAffine(_function_of_inputs(node, fixed), zeros)
    magnitudes = {argument: value.abs() for argument, value in fixed.items()}
    return Affine(_function_of_inputs(node, fixed), _function_of_inputs(node, magnitudes), zeros)


def multiplications_of(node: Node) -> int:
    """About how many the node takes for one row."""
    outputs = example_value(node).numel()
    name = operation_name(node)
    if name == "convolution":
        return outputs * example_value(node.args[1])[0].numel()
    if name in MATRIX_PRODUCTS:
        return outputs * example_value(node.args[-1]).shape[-2]
    return outputs


def _function_of_inputs(node: Node, fixed: Mapping[Node, Tensor]) -> Callable[..., Tensor]:
    """The node's call, as a function of the arguments that are not `fixed`."""
    call: Any = node.target

    def function(*values: Tensor) -> Tensor:
        inputs = iter(values)

        def value_of(argument: Node) -> Tensor:
            return fixed[argument] if argument in fixed else next(inputs)

        arguments, keywords = map_arg((node.args, node.kwargs), value_of)
        return call(*arguments, **keywords)

    return function


def _batch_norm(
    node: Node, fixed: Mapping[Node, Tensor], zero: Tensor, batch: Tensor | None
) -> Affine:
    """weight·(x − mean)/√(variance + ε) + bias for each channel, as scale·x + shift."""
    parameters: Any = map_arg(node.args[1:5], fixed.get)
    weight, bias, mean, variance = parameters
    epsilon = node.args[-1]
    if batch is not None:
        by_channel = batch.transpose(0, 2).flatten(1)
        variance, mean = torch.var_mean(by_channel, dim=1, correction=0)
    scale = (variance + epsilon).rsqrt()
    if weight is not None:
        scale = weight * scale
    shift = -mean * scale
    if bias is not None:
        shift = bias + shift

    along_channels = [-1] + [1] * (zero.ndim - 2)
    scale = scale.reshape(along_channels)
    shift = shift.reshape(along_channels)
    return Affine(lambda x: x * scale + shift, lambda x: x * scale.abs(), [zero])


def _pooling_windows(node: Node) -> Tensor:
    """The `windows` of a `MaxPool` over the last two axes, [outputs, window]."""
    input_shape = example_value(node.args[0]).shape
    *channel_shape, height, width = input_shape
    is_adaptive = operation_name(node).startswith("adaptive")
    positions = _adaptive_positions if is_adaptive else _sliding_positions
    # These broadcast to [channels, output row, output column, window row, window column].
    rows = positions(node, axis=-2)[:, None, :, None]
    columns = positions(node, axis=-1)[None, :, None, :]
    channels = torch.arange(math.prod(channel_shape), device="cpu").view(-1, 1, 1, 1, 1)
    places = (channels * height + rows) * width + columns
    places = places.masked_fill((rows == _PADDING) | (columns == _PADDING), input_shape.numel())
    return places.flatten(3).flatten(0, 2)


def _adaptive_positions(node: Node, axis: int) -> Tensor:
    """Along one axis, the input positions in each output's window: [outputs, longest window]."""
    length = example_value(node.args[0]).shape[axis]
    count = example_value(node).shape[axis]
    outputs = torch.arange(count, device="cpu")[:, None]
    # PyTorch's window i is from ⌊i·length/count⌋ up to ⌈(i + 1)·length/count⌉.
    starts = outputs * length // count
    ends = ((outputs + 1) * length + count - 1) // count
    positions = starts + torch.arange(int((ends - starts).max()), device="cpu")
    return positions.masked_fill(positions >= ends, _PADDING)


def _sliding_positions(node: Node, axis: int) -> Tensor:
    """The same for max_pool2d(input, kernel_size, stride, padding, dilation)."""

    def setting(place: int, default: int) -> int:
        """The argument may be left out or empty, or give one number for both axes."""
        given: Any = node.args[place] if place < len(node.args) else None
        if not given:
            return default
        return given[axis] if len(given) == 2 else given[0]

    size = setting(1, default=1)
    stride = setting(2, default=size)
    padding = setting(3, default=0)
    dilation = setting(4, default=1)
    length = example_value(node.args[0]).shape[axis]
    outputs = torch.arange(example_value(node).shape[axis], device="cpu")[:, None]
    positions = outputs * stride - padding + dilation * torch.arange(size, device="cpu")
    return positions.masked_fill((positions < 0) | (positions >= length), _PADDING)
