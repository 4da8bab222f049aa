"""The trials that a user's network passes before any training."""

import math
from typing import Any

import torch

from hbounds.core.errors import InputError
from hbounds.core.usercode.row_function import require_row_function
from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.module import Blueprint, ModuleStack, refuse_probabilities
from hbounds.hypotheses.weights import buffers_of, load_weights


def try_network(hypothesis: Any, features: int, classes: int, image: ImageShape | None) -> bool:
    """Refuse a network that its stored tensors would not make one fixed function of a row.

    The result says whether its trainable parameters are all of it.
    """
    factory, generator = hypothesis.factory, torch.Generator().manual_seed(0)
    blueprint = Blueprint.of(factory, features, classes, image)
    network = blueprint.build()
    if hypothesis.weights:
        load_weights(network, hypothesis.weights, hypothesis.weights_key)
    if hypothesis.train and not any(p.requires_grad for p in network.parameters()):
        raise InputError(
            f"{factory} makes a network with no parameter to train; unfreeze some, make each layer "
            "an attribute of the module, or say `train: false`"
        )
    with torch.no_grad():
        for parameter in network.parameters():  # a layer that starts at 0 would hide all before it
            size = 0.1 / math.sqrt(max(1, parameter[:1].numel() if parameter.ndim else 1))
            parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=size)
    tensors = {name: tensor[None] for name, tensor in blueprint.tensors(network).items()}
    model = ModuleStack.of(hypothesis, 2.0, tensors, (False,)).to(torch.float32)
    x, name = torch.rand(8, features, generator=generator), f"the network of {factory}"
    require_row_function(name, lambda rows: model.scores(rows[None])[0], x)
    require_row_function(name, lambda rows: model.run(network, rows, 0), x)

    direct, stored = model.run(network, x, 0).detach(), model.scores(x[None])[0]
    refuse_probabilities(name, direct)
    if not torch.allclose(stored, direct, 1e-3, 1e-3 * float(direct.abs().max()), equal_nan=True):
        raise InputError(
            f"{factory} makes a network that depends on random values outside its parameters and "
            "buffers, so it cannot be stored; keep them in a tensor, with register_buffer"
        )
    # A constant buffer, like a fresh batch norm's, is the same in every copy.
    varied = any(buffer.unique().numel() > 1 for buffer in buffers_of(network).values())
    return not varied and all(parameter.requires_grad for parameter in network.parameters())
