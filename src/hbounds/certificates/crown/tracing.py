"""A model's function as a list of steps, from a trace of PyTorch's own operations on one row.

The trace is on tensors without values, so code that looks at the data cannot be traced at all.
"""

import logging
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from hbounds.certificates.crown.decompositions import DECOMPOSITIONS
from hbounds.certificates.crown.operations import (
    Affine,
    MaxPool,
    Operation,
    Rearranged,
    Relu,
)
from hbounds.hypotheses.stack import Stack

_SAME = {"clone", "alias", "detach", "_to_copy"}
_REARRANGING = {
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "permute", "transpose", "t"),
    *("expand", "slice", "select", "index", "index_select", "flip", "repeat", "cat", "stack"),
    *("mean", "sum", "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
    *("add", "slice_scatter", "select_scatter", "constant_pad_nd"),
    *(f"{mode}_pad{axes}d" for mode in ("reflection", "replication") for axes in (1, 2, 3)),
}
_SUMS, _PRODUCTS = {"add", "sub", "rsub", "neg"}, {"mul", "mm", "bmm", "addmm"}
_OF_THE_FIRST = {"div", "convolution"}
_BATCH_NORMS = {
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
}
_POOLS = {"max_pool2d_with_indices", "adaptive_max_pool2d"}
_FLOATS = (torch.float32, torch.float64)


class Uncovered(Exception):
    """The message says what the network does that no certificate covers."""


@dataclass(frozen=True)
class Step:
    """Its `inputs` are places in the list of steps. The first step is the row, and does nothing."""

    operation: Operation
    inputs: tuple[int, ...]
    shape: torch.Size
    products: int  # about how many multiplications it takes for a row


@dataclass(frozen=True)
class Trace:
    """Of a function of named tensors and a row. The `live` nodes depend on the row."""

    module: GraphModule
    names: tuple[str, ...]
    live: frozenset[Node]

    @property
    def single(self) -> bool:
        """Whether any of it runs in float32."""
        return any(_value(node).dtype == torch.float32 for node in self.live)

    @property
    def normalizes(self) -> bool:
        return any(_name(node) in _BATCH_NORMS for node in self.live)

    def steps(
        self, tensors: Mapping[str, Tensor], like: Tensor, batch: Tensor | None = None
    ) -> list[Step]:
        """For one model's tensors. Batch norm takes the statistics of any `batch` [n, d]."""
        given, known = iter([tensors[name] for name in self.names]), dict[Node, Any]()
        steps: list[Step] = []
        places: dict[Node, int] = {}
        flowing = [] if batch is None else [batch[:, None]]
        for node in self.module.graph.nodes:
            if node.op == "output":
                return steps[: places[node.args[0]] + 1]
            if node not in self.live:
                known[node] = (
                    next(given) if node.op == "placeholder" else self._constant(node, known, like)
                )
            elif node.target is operator.getitem or _name(node) in _SAME:
                places[node] = places[node.args[0]]
            else:
                inputs = tuple(places[arg] for arg in _arguments(node) if arg in self.live)
                values = [flowing[place] for place in inputs] if flowing else []
                operation = _operation(node, known, like, *values[:1]) if inputs else Operation()
                flowing += [operation(*values)] if values else []
                places[node] = len(steps)
                steps.append(Step(operation, inputs, _value(node).shape, _products(node)))
        raise AssertionError("a graph ends in its output")

    def _constant(self, node: Node, known: Mapping[Node, Any], like: Tensor) -> Any:
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self.module).to(like.device)
        arguments, keywords = map_arg((node.args, node.kwargs), known.__getitem__)
        keywords = {key: like.device if key == "device" else one for key, one in keywords.items()}
        return node.target(*arguments, **keywords)  # type: ignore[operator]


_TRACES: dict[Any, Trace | Uncovered] = {}


def traced(model: Stack, features: int) -> Trace:
    """Of a stack's first model, whatever its weights. It raises `Uncovered`."""
    tensors = {name: tensor[0] for name, tensor in model.tensors().items()}
    shapes = tuple((name, tensor.shape, tensor.dtype) for name, tensor in tensors.items())
    if (key := (type(model), model.hypothesis, features, shapes)) not in _TRACES:
        if len(_TRACES) > 8:
            _TRACES.clear()
        try:
            _TRACES[key] = _trace(model[0].to("cpu"), features)
        except Uncovered as error:
            _TRACES[key] = error
    if isinstance(found := _TRACES[key], Uncovered):
        raise Uncovered(*found.args)
    return found


def _recorded(function: Callable[..., Tensor], arguments: Sequence[Tensor]) -> GraphModule:
    """The function's operations, with those that work in place written as pure ones."""
    from torch.fx.experimental.proxy_tensor import make_fx

    pure = torch.func.functionalize(function)
    return make_fx(pure, DECOMPOSITIONS, "fake", _allow_non_fake_inputs=True)(*arguments)


def _trace(model: Stack, features: int) -> Trace:
    tensors = {name: tensor[0].detach() for name, tensor in model.tensors().items()}
    function, names = model.function(features), tuple(tensors)

    def of_row(row: Tensor, *given: Tensor) -> Tensor:
        return function(dict(zip(names, given, strict=True)), row).reshape(1, -1)

    row = next(iter(model.parameters.values())).new_zeros(1, features)
    arguments = [row, *tensors.values()]
    quiet = logging.getLogger("torch._subclasses")
    level = quiet.level
    try:
        quiet.setLevel(logging.CRITICAL)
        with torch.no_grad():
            module = _recorded(of_row, arguments)
            # Some of PyTorch's own operations, such as circular padding, unfold into in-place ones
            # only as they are recorded. A second pass makes those pure too.
            if any(_name(node).endswith("_") for node in module.graph.nodes):
                module = _recorded(module, arguments)
    except Exception as error:
        raise Uncovered("cannot be traced: it may branch on its data, or read it out") from error
    finally:
        quiet.setLevel(level)
    module.graph.eliminate_dead_code()
    live = {next(iter(module.graph.nodes))}
    for node in module.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise Uncovered(f"draws random numbers, by `{_name(node)}`")
        if node.op == "call_function" and live.intersection(node.all_input_nodes):
            _require_covered(node, live)
            live.add(node)
        elif node.op == "output" and node.args[0] not in live:
            raise Uncovered("does not use its input")
    return Trace(module, names, frozenset(live))


def _require_covered(node: Node, live: set[Node]) -> None:
    name, given = _name(node), [arg for arg in _arguments(node) if arg in live]
    first_alone = given == [node.args[0]] if node.args else False
    if node.target is operator.getitem:
        covered, name = node.args[1] == 0, f"the further results of {_name(given[0])}"
    elif name in _PRODUCTS:
        covered, name = len(given) == 1, f"{name} of two values that depend on the input"
    elif name in _BATCH_NORMS:
        training = len(node.args) != 7 and True in (a for a in node.args if isinstance(a, bool))
        covered, name = first_alone and not training, "batch_norm with the batch's own statistics"
    elif name in _OF_THE_FIRST:
        covered = first_alone and not node.kwargs.get("rounding_mode")
    else:
        covered = name in _SAME | _REARRANGING | _SUMS | _POOLS | {"relu"}
    if not covered:
        raise Uncovered(f"uses `{name}`")
    if _value(node).dtype not in _FLOATS:
        raise Uncovered(f"computes in {_value(node).dtype}")


def _name(node: Node) -> str:
    return getattr(getattr(node.target, "overloadpacket", node.target), "__name__", "")


def _value(node: Any) -> Tensor:
    """A tensor of its shape and type; of several results, the first."""
    value = node.meta["val"]
    return value[0] if isinstance(value, tuple | list) else value


def _arguments(node: Node) -> list[Node]:
    """In order, and as often as they occur."""
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def _products(node: Node) -> int:
    size, name = _value(node).numel(), _name(node)
    if name == "convolution":
        return size * _value(node.args[1])[0].numel()
    return size * _value(node.args[-1]).shape[-2] if name in _PRODUCTS - {"mul"} else size


def _operation(
    node: Node, known: Mapping[Node, Any], like: Tensor, batch: Tensor | None = None
) -> Operation:
    name, arguments = _name(node), _arguments(node)
    zeros = [like.new_zeros(_value(arg).shape) for arg in arguments if arg not in known]
    constants = {
        arg: known[arg].to(like.dtype) if known[arg].is_floating_point() else known[arg]
        for arg in arguments
        if arg in known
    }

    def bound(change: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
        fixed = {arg: change(value) for arg, value in constants.items()}

        def function(*values: Tensor) -> Tensor:
            inputs = iter(values)
            given = map_arg(
                (node.args, node.kwargs), lambda a: fixed[a] if a in fixed else next(inputs)
            )
            return node.target(*given[0], **given[1])  # type: ignore[operator]

        return function

    if name == "relu":
        return Relu()
    if name in _POOLS:
        return MaxPool(_windows(node).to(like.device), _value(node).shape)
    if name in _BATCH_NORMS:
        scale, shift = _scaling(
            *map_arg(node.args[1:5], constants.get), node.args[-1], zeros[0], batch
        )
        return Affine(lambda x: x * scale + shift, lambda x: x * scale.abs(), zeros)
    if name in _REARRANGING and "alpha" not in node.kwargs:
        return Rearranged(bound(lambda value: value), zeros)
    return Affine(bound(lambda value: value), bound(torch.abs), zeros)


def _scaling(*given: Any) -> tuple[Tensor, Tensor]:
    """A batch norm as a factor and a shift."""
    weight, bias, mean, variance, epsilon, like, batch = given
    if batch is not None:
        variance, mean = torch.var_mean(batch.transpose(0, 2).flatten(1), 1, correction=0)
    scale = (1 if weight is None else weight) * (variance + epsilon).rsqrt()
    shift, shape = (0 if bias is None else bias) - mean * scale, (-1, *[1] * (like.ndim - 2))
    return scale.reshape(shape), shift.reshape(shape)


def _windows(node: Node) -> Tensor:
    """For each output of a pooling of the last two axes, the places of its inputs."""
    before, after, spans = _value(node.args[0]).shape, _value(node).shape, []
    for axis in (-2, -1):
        output, length = torch.arange(after[axis], device="cpu")[:, None], before[axis]
        if _name(node).startswith("adaptive"):
            start, end = output * length // after[axis], -(-(output + 1) * length // after[axis])
            places = start + torch.arange(int((end - start).max()), device="cpu")
            spans.append(places.masked_fill(places >= end, -1))
            continue
        given: Any = [*node.args[1:], None, None, None]
        usual: Any = None, given[0], [0], [1]
        size, stride, padding, dilation = (
            (list(g or u) * 2)[axis] for g, u in zip(given, usual, strict=False)
        )
        places = output * stride - padding + dilation * torch.arange(size, device="cpu")
        spans.append(places.masked_fill(places >= length, -1))
    rows, columns = spans[0][:, None, :, None], spans[1][None, :, None, :]
    planes = torch.arange(math.prod(before[:-2]), device="cpu").view(-1, 1, 1, 1, 1)
    places = (planes * before[-2] + rows) * before[-1] + columns
    return places.masked_fill((rows < 0) | (columns < 0), before.numel()).flatten(3).flatten(0, 2)
