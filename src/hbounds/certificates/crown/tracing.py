"""A model's function as a list of steps, from a trace of PyTorch's own operations on one row.

The trace records what the network runs, whatever its modules are called, and so includes its hooks.
It is made on tensors that have a shape but no data. Code that looks at the data therefore fails to
trace, and cannot be taken for the one branch that it happened to run.
"""

import logging
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from hbounds.certificates.crown.conversion import multiplications_of, operation_of
from hbounds.certificates.crown.coverage import BATCH_NORMS, IDENTITIES, Uncovered, covered_nodes
from hbounds.certificates.crown.decompositions import DECOMPOSITIONS
from hbounds.certificates.crown.fx_nodes import argument_nodes, example_value, operation_name
from hbounds.certificates.crown.graph import GraphStep
from hbounds.certificates.crown.operations import Operation
from hbounds.hypotheses.stack import Stack


@dataclass(frozen=True)
class Trace:
    """The operations of a function of one row and of a model's tensors, whatever their values."""

    module: GraphModule
    names: tuple[str, ...]  # of the tensors, which follow the row as the module's arguments
    dependent: frozenset[Node]  # the nodes that depend on the row

    @property
    def uses_float32(self) -> bool:
        return any(example_value(node).dtype == torch.float32 for node in self.dependent)

    @property
    def normalizes(self) -> bool:
        """Whether it has a batch norm."""
        return any(operation_name(node) in BATCH_NORMS for node in self.dependent)

    def steps(
        self, tensors: Mapping[str, Tensor], like: Tensor, batch: Tensor | None = None
    ) -> list[GraphStep]:
        """For one model's tensors, and rows with the type and device of `like`.

        If there is a `batch` of rows [n, d], each batch norm takes its statistics, as in training.
        """
        row, *nodes, output = self.module.graph.nodes
        constants = self._constants(tensors, like.device)
        steps = [GraphStep(Operation(), (), example_value(row).shape, multiplications_of(row))]
        places = {row: 0}  # of each node's value, in the list of steps
        batch_values = [] if batch is None else [batch[:, None]]
        for node in nodes:
            if node not in self.dependent:
                continue
            if node.target is operator.getitem or operation_name(node) in IDENTITIES:
                places[node] = places[node.args[0]]
                continue
            inputs = tuple(places[given] for given in argument_nodes(node) if given in places)
            if batch is None:
                operation = operation_of(node, constants, like, None)
            else:
                operation = operation_of(node, constants, like, batch_values[inputs[0]])
                batch_values.append(operation(*(batch_values[place] for place in inputs)))
            places[node] = len(steps)
            shape = example_value(node).shape
            steps.append(GraphStep(operation, inputs, shape, multiplications_of(node)))
        return steps[: places[output.args[0]] + 1]

    def _constants(self, tensors: Mapping[str, Tensor], device: torch.device) -> dict[Node, Any]:
        """The value of each node that does not depend on the row."""
        names = iter(self.names)
        values: dict[Node, Any] = {}
        for node in self.module.graph.nodes:
            if node in self.dependent:
                continue
            if node.op == "placeholder":
                values[node] = tensors[next(names)]
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(self.module).to(device)
            elif node.op == "call_function":
                arguments, keywords = map_arg((node.args, node.kwargs), values.__getitem__)
                if "device" in keywords:  # the trace was made on the CPU
                    keywords = {**keywords, "device": device}
                values[node] = node.target(*arguments, **keywords)
        return values


# Certified training asks for the trace at every step, and making one takes longer than a step.
_TRACES: dict[Any, Trace] = {}
_MAX_TRACES = 8  # a job has only a few kinds of network


def traced(model: Stack, features: int) -> Trace:
    """The trace of a stack's models, on rows of so many features. It raises `Uncovered`."""
    tensors = model.tensors()
    shapes = tuple((name, tensor.shape[1:], tensor.dtype) for name, tensor in tensors.items())
    key = (type(model), model.hypothesis, features, shapes)
    if key not in _TRACES:
        if len(_TRACES) >= _MAX_TRACES:
            _TRACES.clear()
        _TRACES[key] = _trace(model[0].to("cpu"), features)
    return _TRACES[key]


def _trace(model: Stack, features: int) -> Trace:
    tensors = {name: tensor[0].detach() for name, tensor in model.tensors().items()}
    names = tuple(tensors)
    function = model.function(features)

    def scores_of(row: Tensor, *given: Tensor) -> Tensor:
        return function(dict(zip(names, given, strict=True)), row).reshape(1, -1)

    row = next(iter(model.parameters.values())).new_zeros(1, features)
    arguments = [row, *tensors.values()]
    try:
        with torch.no_grad(), _without_log("torch._subclasses"):
            module = _record(scores_of, arguments)
            # Some of PyTorch's own operations, such as circular padding, unfold into in-place ones
            # only as they are recorded. A second pass makes those pure too.
            if any(operation_name(node).endswith("_") for node in module.graph.nodes):
                module = _record(module, arguments)
    except Exception as error:  # a user's code may raise anything at a tensor without data
        raise Uncovered("cannot be traced: it may branch on its data, or read it out") from error
    module.graph.eliminate_dead_code()
    return Trace(module, names, covered_nodes(module))


def _record(function: Callable[..., Tensor], arguments: Sequence[Tensor]) -> GraphModule:
    """The function's operations, with those that work in place written as pure ones."""
    # The import is slow, and only a user's network needs it.
    from torch.fx.experimental.proxy_tensor import make_fx

    pure = torch.func.functionalize(function)
    record = make_fx(pure, DECOMPOSITIONS, tracing_mode="fake", _allow_non_fake_inputs=True)
    return record(*arguments)


@contextmanager
def _without_log(name: str) -> Iterator[None]:
    """PyTorch logs a long traceback when a trace fails, which we report in one sentence."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
