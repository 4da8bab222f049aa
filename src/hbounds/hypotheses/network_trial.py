"""The trials that a user's network passes before any training."""

import math
from typing import Any

import torch
from torch import nn

from hbounds.core.errors import InputError
from hbounds.core.usercode.row_function import require_row_function
from hbounds.hypotheses.blueprint import Blueprint
from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.networks import refuse_probabilities
from hbounds.hypotheses.weights import buffers_of, load_weights

_TRIAL_ROWS = 8
_NOISE = 0.1  # added to each weight, over the root of its fan-in: a tenth of a usual start
_RELATIVE_TOLERANCE = 1e-3  # well above the rounding of a float32 network


def try_network(hypothesis: Any, features: int, classes: int, image: ImageShape | None) -> bool:
    """Refuse a network that its stored tensors would not make one fixed function of a row.

    Returns:
        Whether its trainable parameters alone determine it.
    """
    factory = hypothesis.factory
    blueprint = Blueprint.of(factory, features, classes, image)
    network = blueprint.build()
    if hypothesis.weights:
        load_weights(network, hypothesis.weights, hypothesis.weights_key, hypothesis.weights_skip)
    is_trainable = [parameter.requires_grad for parameter in network.parameters()]
    if hypothesis.train and not any(is_trainable):
        raise InputError(
            f"{factory} makes a network with no parameter to train; unfreeze some, make each layer "
            "an attribute of the module, or say `train: false`"
        )

    generator = torch.Generator().manual_seed(0)
    _add_noise(network, generator)
    stack = ModuleStack.of_one(hypothesis, norm=2.0, tensors=blueprint.tensors(network))
    stack = stack.to(torch.float32)
    x = torch.rand(_TRIAL_ROWS, features, generator=generator)
    name = f"the network of {factory}"
    require_row_function(name, lambda rows: stack.scores(rows[None])[0], x)
    require_row_function(name, lambda rows: stack.run(network, rows, cell=0), x)

    live_scores = stack.run(network, x, cell=0).detach()
    refuse_probabilities(name, live_scores)
    stored_scores = stack.scores(x[None])[0]
    tolerance = _RELATIVE_TOLERANCE * float(live_scores.abs().max())
    if not torch.allclose(
        stored_scores, live_scores, rtol=_RELATIVE_TOLERANCE, atol=tolerance, equal_nan=True
    ):
        raise InputError(
            f"{factory} makes a network that depends on random values outside its parameters and "
            "buffers, so it cannot be stored; keep them in a tensor, with register_buffer"
        )

    # A constant buffer, like a fresh batch norm's, is the same in every copy.
    has_varied_buffer = any(buffer.unique().numel() > 1 for buffer in buffers_of(network).values())
    return all(is_trainable) and not has_varied_buffer


def ignores_the_seed(blueprint: Blueprint) -> bool:
    """Whether most of the weights that will be trained are the same under two seeds.

    Frozen ones do not count, since a fresh head on a frozen network needs the rate of a fresh one.
    """
    pairs = zip(blueprint.build(0).parameters(), blueprint.build(1).parameters(), strict=True)
    equal = 0
    total = 0
    for first, second in pairs:
        if first.requires_grad:
            equal += int((first == second).sum())
            total += first.numel()
    return equal > total / 2


@torch.no_grad()
def _add_noise(network: nn.Module, generator: torch.Generator) -> None:
    """A layer that starts at 0 would hide the faults of all the layers before it."""
    for parameter in network.parameters():
        fan_in = max(1, math.prod(parameter.shape[1:]))
        noise = torch.randn(parameter.shape, generator=generator)
        parameter.add_(noise, alpha=_NOISE / math.sqrt(fan_in))
