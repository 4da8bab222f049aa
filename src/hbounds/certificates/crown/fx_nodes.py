"""What a node of a `torch.fx` trace says about the operation that it records."""

from typing import Any

from torch import Tensor
from torch.fx import Node
from torch.fx.node import map_arg


def operation_name(node: Node) -> str:
    """ATen's name for it, without the overload: `add` for `aten.add.Tensor`."""
    function = getattr(node.target, "overloadpacket", node.target)
    return getattr(function, "__name__", "")


def example_value(node: Any) -> Tensor:
    """A tensor with the shape and type of its result, or of the first of several, but no data."""
    value = node.meta["val"]
    return value[0] if isinstance(value, tuple | list) else value


def argument_nodes(node: Node) -> list[Node]:
    """The nodes among its arguments: in order, and as often as they occur."""
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found
