"""Which of PyTorch's operations the certificates cover, by their names in ATen.

Only the nodes of a trace that depend on the row have to be covered. The others compute constants,
and may do anything that is not random. To cover another operation, name it here, and have
conversion.py build its `Operation`.
"""

import operator

import torch
from torch.fx import GraphModule, Node

from hbounds.certificates.crown.fx_nodes import argument_nodes, example_value, operation_name

# These leave a value as it is, and become no step.
IDENTITIES = {"clone", "alias", "detach", "_to_copy"}
# These are affine, with no negative weight.
INCREASING = {
    *("view", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "permute", "transpose", "t"),
    *("expand", "slice", "select", "index", "index_select", "flip", "repeat", "cat", "stack"),
    *("mean", "sum", "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
    *("add", "slice_scatter", "select_scatter", "constant_pad_nd"),
    *("reflection_pad1d", "reflection_pad2d", "reflection_pad3d"),
    *("replication_pad1d", "replication_pad2d", "replication_pad3d"),
}
# These are affine in all their arguments together.
DIFFERENCES = {"sub", "rsub", "neg"}
# These are affine if only one argument depends on the row.
MATRIX_PRODUCTS = {"mm", "bmm", "addmm"}
PRODUCTS = {"mul", *MATRIX_PRODUCTS}
# These are affine if only their first argument depends on the row.
AFFINE_IN_FIRST = {"div", "convolution"}
# So are these, if they use their running statistics.
BATCH_NORMS = {
    "native_batch_norm",
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_no_training",
}
MAX_POOLS = {"max_pool2d_with_indices", "adaptive_max_pool2d"}

_ALWAYS_COVERED = IDENTITIES | INCREASING | DIFFERENCES | MAX_POOLS | {"relu"}


class Uncovered(Exception):
    """The message completes "its network …", with what it does that no certificate covers."""


def covered_nodes(module: GraphModule) -> frozenset[Node]:
    """The nodes that depend on the row, which is the first. It raises `Uncovered` at any fault."""
    row, *others = module.graph.nodes
    dependent = {row}
    for node in others:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise Uncovered(f"draws random numbers, by `{operation_name(node)}`")
        if node.op == "output" and node.args[0] not in dependent:
            raise Uncovered("does not use its input")
        inputs = [argument for argument in argument_nodes(node) if argument in dependent]
        if node.op != "call_function" or not inputs:
            continue
        fault = _uncovered_use(node, inputs)
        if fault:
            raise Uncovered(f"uses `{fault}`")
        if example_value(node).dtype not in (torch.float32, torch.float64):
            raise Uncovered(f"computes in {example_value(node).dtype}")
        dependent.add(node)
    return frozenset(dependent)


def _uncovered_use(node: Node, inputs: list[Node]) -> str:
    """What the node does that has no rules, or "". Its `inputs` are what depends on the row."""
    name = operation_name(node)
    only_first = inputs == list(node.args[:1])
    if node.target is operator.getitem:
        is_first_result = node.args[1] == 0
        return "" if is_first_result else f"the further results of {operation_name(inputs[0])}"
    if name in PRODUCTS:
        return "" if len(inputs) == 1 else f"{name} of two values that depend on the input"
    if name in BATCH_NORMS:
        # The only flag that any of them has is `training`.
        is_training = any(argument is True for argument in node.args)
        is_affine = only_first and not is_training
        return "" if is_affine else "batch_norm with the batch's own statistics"
    if name in AFFINE_IN_FIRST:
        return "" if only_first and not node.kwargs.get("rounding_mode") else name
    return "" if name in _ALWAYS_COVERED else name or str(node.target)
