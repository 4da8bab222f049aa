"""A user's network, one copy for each cell."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hbounds.errors import InputError
from hbounds.hypotheses.stack import BUFFER, Geometry, Stack, converted
from hbounds.usercode.row_function import require_row_function
from hbounds.usercode.source import Code

_CLASSES = "hbounds_classes"  # an empty parameter whose shape records the class count


class ModuleStack(Stack):
    """The network always runs in eval mode: a bound is about one fixed function of x."""

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        features, classes = len(geometry.centre), geometry.classes
        return _tensors(
            build(hypothesis.factory, features, classes, generator.initial_seed()), classes
        )

    @classmethod
    def default_rate(cls, hypothesis: Any, features: int) -> float:
        return 0.01

    def scores(self, x: Tensor) -> Tensor:
        factory, marker = self.hypothesis.factory, self.parameters[_CLASSES]
        network, dtype = _template(factory, x.shape[-1], marker.shape[1], x.dtype, x.device)
        frozen = {name for name, p in network.named_parameters() if not p.requires_grad}
        results = []
        for cell, zero_sum in enumerate(self.zero_sum):
            own = {n: (p.detach() if n in frozen else p)[cell] for n, p in self.parameters.items()}
            # Copies, so that code which works in place changes neither the data nor the model.
            own |= {name: buffer[cell].clone() for name, buffer in self.buffers.items()}
            own = {name: converted(t, dtype) for name, t in own.items() if name != _CLASSES}
            rows = x[cell].to(dtype).clone(memory_format=torch.contiguous_format)
            with factory.blamed(f"makes a network that fails on shape {list(rows.shape)}"):
                scores = torch.func.functional_call(network, own, rows).to(x.dtype)
            results.append(scores - scores.mean(-1, keepdim=True) if zero_sum else scores)
        # The empty sum keeps the scores differentiable when every parameter is frozen.
        return torch.stack(results) + marker.sum()


def build(factory: Code, features: int, classes: int, seed: int = 0) -> nn.Module:
    """The factory's network in float32, after a trial on two rows."""
    make = factory.load()
    with _seeded(seed), factory.blamed(f"fails for ({features}, {classes})"):
        network = make(features, classes)
    if not isinstance(network, nn.Module):
        raise InputError(f"{factory} returns a {type(network).__name__}; return a torch.nn.Module")
    with factory.blamed(f"makes a network that fails on inputs of shape [2, {features}]"):
        shape = list(_cast(network, torch.float32).eval()(torch.zeros(2, features)).shape)
    if shape != [2, classes]:
        raise InputError(
            f"{factory} makes a network that turns [2, {features}] into {shape}; "
            f"it must give [2, {classes}]"
        )
    return network


def try_network(hypothesis: Any, features: int, classes: int) -> bool:
    """Refuse a network that its stored tensors would not make one fixed function of a row.

    The result says whether its trainable parameters are all of it, as format 1 assumed.
    """
    factory, generator = hypothesis.factory, torch.Generator().manual_seed(0)
    network = build(factory, features, classes)
    with torch.no_grad():
        for parameter in network.parameters():  # a layer that starts at 0 would hide all before it
            parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=0.05)
    tensors = {name: tensor[None] for name, tensor in _tensors(network, classes).items()}
    model = ModuleStack.of(hypothesis, 2.0, tensors, (False,))
    x = torch.rand(16, features, generator=generator, dtype=torch.float64)
    require_row_function(f"the network of {factory}", lambda rows: model.scores(rows[None])[0], x)
    with factory.blamed("makes a network that fails on random rows"), torch.no_grad():
        require_row_function("it", lambda rows: network(rows.float().clone()), x)
        direct = network(x.float()).double()
    stored = model.scores(x[None])[0]
    if not torch.allclose(stored, direct, 1e-3, 1e-3 * float(direct.abs().max()), equal_nan=True):
        raise InputError(
            f"{factory} makes a network that depends on random values outside its parameters and "
            "buffers, so it cannot be stored; keep them in a tensor, with register_buffer"
        )
    # A constant buffer, like a fresh batch norm's, is the same in every copy.
    varied = any(buffer.unique().numel() > 1 for buffer in _buffers(network).values())
    return not varied and all(parameter.requires_grad for parameter in network.parameters())


def _buffers(network: nn.Module) -> dict[str, Tensor]:
    """Registered or not: a plain tensor attribute is as much a part of the function."""
    return dict(network.named_buffers()) | {
        f"{path}.{name}".lstrip("."): value
        for path, module in network.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, Tensor)
    }


def _tensors(network: nn.Module, classes: int) -> dict[str, Tensor]:
    named = dict(network.named_parameters()) | {BUFFER + n: b for n, b in _buffers(network).items()}
    named[_CLASSES] = torch.zeros(classes, 0)
    return {name: converted(tensor.detach(), torch.float64) for name, tensor in named.items()}


def _cast(network: nn.Module, dtype: torch.dtype, device: Any = "cpu") -> nn.Module:
    for module in network.to(device, dtype).modules():
        plain = {n: t for n, t in vars(module).items() if isinstance(t, Tensor)}
        vars(module).update({n: converted(t, device, dtype) for n, t in plain.items()})
    return network


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Every global generator that a factory is likely to draw from."""
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@lru_cache(maxsize=8)
def _template(
    factory: Code, features: int, classes: int, dtype: torch.dtype, device: torch.device
) -> tuple[nn.Module, torch.dtype]:
    """A network to lend tensors to, and its type: float32 if it casts its input to that."""
    network = _cast(build(factory, features, classes), dtype, device)
    try:
        with factory.running():
            network(torch.zeros(2, features, dtype=dtype, device=device))
    except RuntimeError:
        return _cast(network, torch.float32, device), torch.float32
    return network, dtype
