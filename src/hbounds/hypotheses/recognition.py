"""A network that was passed to `hb.evaluate`, as a stack of one.

A linear model, or a ReLU network with one hidden layer, becomes a member of that built-in set, and
so gets its sharper certificates. Any other network becomes one of kind `module`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hbounds.core.errors import InputError
from hbounds.core.usercode.row_function import require_row_function
from hbounds.core.usercode.source import LiveCode
from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.networks import copied, refuse_probabilities, require_tensor
from hbounds.hypotheses.sets import HypothesisSet, Linear, Module, Relu
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.hypotheses.weights import buffers_of

_IDENTITIES_IN_EVAL_MODE = (nn.Identity, nn.Dropout)
_TRIAL_ROWS = 16


@torch.no_grad()
def as_member(network: nn.Module, x: Tensor, norm: float, zero_sum: bool) -> Stack:
    """The network as a function of the flattened rows of x [n, ...]. It is left unchanged."""
    network = copied(network).cpu().eval()
    recognized = _as_built_in(network, takes_flat_rows=x.ndim == 2)
    if recognized is None:
        return _as_module(network, x, norm, zero_sum)

    hypothesis, tensors = recognized
    given_features = x.flatten(1).shape[1]
    taken_features = tensors["weight"].shape[1]
    if given_features != taken_features:
        raise InputError(f"x has {given_features} features, but the network takes {taken_features}")
    return hypothesis.stack_class().of_one(hypothesis, norm, tensors, zero_sum).exactly_inside()


def _as_module(network: nn.Module, x: Tensor, norm: float, zero_sum: bool) -> Stack:
    """A stack of kind `module`, after a trial on the first rows of x."""
    row_shape = x.shape[1:]
    rows = x.flatten(1)[:_TRIAL_ROWS]
    on_flat_rows = nn.Sequential(nn.Unflatten(1, row_shape), network)
    as_given = copied(on_flat_rows)  # the trial rounds float64 weights, and so does a `Blueprint`
    with LiveCode(network).blamed(f"fails on rows of shape {list(row_shape)}"):
        scores = on_flat_rows.float()(rows.float())
    require_tensor("the network", scores)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise InputError("the network must return a tensor with a score for each class, [n, c]")
    refuse_probabilities("the network", scores)

    def given_network(features: int, classes: int) -> nn.Module:
        return copied(on_flat_rows)

    hypothesis = Module(LiveCode(given_network))
    geometry = Geometry.of(rows, classes=scores.shape[1])
    stack = ModuleStack.fresh(hypothesis, norm, geometry, seeds=[0], zero_sum=[zero_sum])
    for name, parameter in as_given.named_parameters():
        stack.parameters[name].copy_(parameter.detach())
    for name, buffer in buffers_of(as_given).items():
        stack.buffers[name].copy_(buffer.detach())
    require_row_function("the network", lambda some: stack.scores(some[None])[0], rows)
    return stack


def _as_built_in(
    network: nn.Module, takes_flat_rows: bool
) -> tuple[HypothesisSet, dict[str, Tensor]] | None:
    """The set that the network is in and its tensors there, or None.

    Only PyTorch's exact classes count, since a subclass may compute another function.
    """
    if any(_is_altered(module) for module in network.modules()):
        return None
    layers = _layers_of(network)
    if layers and _flattens_rows(layers[0]):
        layers = layers[1:]
    elif not takes_flat_rows:
        return None

    kinds = [type(layer) for layer in layers]
    if kinds == [nn.Linear]:
        weight, bias = _weight_and_bias(layers[0])
        return Linear(), {"weight": weight, "bias": bias}
    if kinds == [nn.Linear, nn.ReLU, nn.Linear]:
        weight, bias = _weight_and_bias(layers[0])
        outer, outer_bias = _weight_and_bias(layers[2])
        # The set has no output bias. One more unit, which is always 1, carries it.
        tensors = {
            "weight": pad(weight, (0, 0, 0, 1)),
            "bias": pad(bias, (0, 1), value=1.0),
            "outer": torch.cat([outer, outer_bias[:, None]], 1),
        }
        return Relu(hidden=len(bias) + 1), tensors
    return None


def _is_altered(module: nn.Module) -> bool:
    """Whether hooks, or a `forward` set on the instance, may change what its class computes."""
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _flattens_rows(layer: nn.Module) -> bool:
    return type(layer) is nn.Flatten and layer.start_dim == 1 and layer.end_dim == -1


def _layers_of(network: nn.Module) -> list[nn.Module]:
    """The layers of nested `Sequential`s in order, without those that do nothing."""
    if type(network) is nn.Sequential:
        return [layer for part in network for layer in _layers_of(part)]
    if type(network) in _IDENTITIES_IN_EVAL_MODE:
        return []
    return [network]


def _weight_and_bias(linear: Any) -> tuple[Tensor, Tensor]:
    weight = linear.weight.detach().double()
    if linear.bias is None:
        return weight, weight.new_zeros(len(weight))
    return weight, linear.bias.detach().double()
