"""A given network as a stack of one: of a built-in set, with its certificate, if it is in one."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hbounds.core.errors import InputError
from hbounds.core.usercode.row_function import require_row_function
from hbounds.core.usercode.source import LiveCode
from hbounds.hypotheses.module import ModuleStack, copied, refuse_probabilities, require_tensor
from hbounds.hypotheses.sets import HypothesisSet, Linear, Module, Relu
from hbounds.hypotheses.stack import Geometry, Stack

_IDLE = (nn.Identity, nn.Dropout)  # in eval mode


@torch.no_grad()
def as_member(network: nn.Module, x: Tensor, norm: float, zero_sum: bool) -> Stack:
    """A function of the flattened rows of x [n, …]. The network is left unchanged."""
    network, flat = copied(network).cpu().eval(), x.flatten(1)
    if found := _affine(network, x.ndim):
        hypothesis, tensors = found
        if (features := tensors["weight"].shape[1]) != flat.shape[1]:
            raise InputError(f"x has {flat.shape[1]} features, but the network takes {features}")
        stacked = {name: tensor[None] for name, tensor in tensors.items()}
        return hypothesis.stack_class().of(hypothesis, norm, stacked, [zero_sum]).exactly_inside()

    shaped = nn.Sequential(nn.Unflatten(1, x.shape[1:]), network)
    with LiveCode(network).blamed(f"fails on rows of shape {list(x.shape[1:])}"):
        scores = shaped.float()(flat[:16].float())
    require_tensor("the network", scores)
    if scores.ndim != 2 or scores.shape[1] < 2:
        raise InputError("the network must return a tensor with a score for each class, [n, c]")
    refuse_probabilities("the network", scores)

    def given_network(features: int, classes: int) -> nn.Module:
        return copied(shaped)

    hypothesis = Module(LiveCode(given_network))
    geometry = Geometry.of(flat[:2], scores.shape[1])
    model = ModuleStack.fresh(hypothesis, norm, geometry, [0], [zero_sum])
    require_row_function("the network", lambda rows: model.scores(rows[None])[0], flat[:16])
    return model


def _affine(network: nn.Module, axes: int) -> tuple[HypothesisSet, dict[str, Tensor]] | None:
    """Exact types only, with no hooks: anything else may compute another function."""
    modules = list(network.modules())
    if any(m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in modules):
        return None
    layers = _layers(network)
    first = next(iter(layers), None)
    if type(first) is nn.Flatten and (first.start_dim, first.end_dim) == (1, -1):
        layers, axes = layers[1:], 2
    kinds = [type(layer) for layer in layers] if axes == 2 else []
    if kinds == [nn.Linear]:
        return Linear(), dict(zip(("weight", "bias"), _weights(layers[0]), strict=True))
    if kinds != [nn.Linear, nn.ReLU, nn.Linear]:
        return None
    (weight, bias), (outer, shift) = _weights(layers[0]), _weights(layers[2])
    # One more unit, which is always 1, carries the output bias.
    units = {"weight": pad(weight, (0, 0, 0, 1)), "bias": pad(bias, (0, 1), value=1.0)}
    return Relu(len(bias) + 1), units | {"outer": torch.cat([outer, shift[:, None]], 1)}


def _layers(network: nn.Module) -> list[nn.Module]:
    if type(network) is nn.Sequential:
        return [layer for part in network for layer in _layers(part)]
    return [] if type(network) in _IDLE else [network]


def _weights(layer: Any) -> tuple[Tensor, Tensor]:
    weight = layer.weight.detach().double()
    return weight, 0 * weight[:, 0] if layer.bias is None else layer.bias.detach().double()
