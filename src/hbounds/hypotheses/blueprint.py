"""Building a user's network from their factory, and counting its size."""

import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hbounds.core.errors import InputError
from hbounds.core.usercode.source import Code
from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.networks import cast, copied, require_tensor
from hbounds.hypotheses.size import Size
from hbounds.hypotheses.stack import BUFFER, converted
from hbounds.hypotheses.weights import buffers_of

# A stored model is only its tensors. So two empty parameters record, in their shapes, the number of
# classes and the image that the factory was given.
CLASSES_MARKER = "hbounds_classes"
IMAGE_MARKER = "hbounds_image"


@dataclass(frozen=True)
class Blueprint:
    """A factory with its arguments. `image` is None unless the factory takes a `shape`."""

    factory: Code
    features: int
    classes: int
    image: ImageShape | None

    @classmethod
    def of(
        cls, factory: Code, features: int, classes: int, image: ImageShape | None
    ) -> "Blueprint":
        """The blueprint for some data, whose rows may be images."""
        shape = inspect.signature(factory.load()).parameters.get("shape")
        if shape is None:
            return cls(factory, features, classes, image=None)
        if image is None and shape.default is shape.empty:
            raise InputError(
                f"{factory} takes a `shape`, but the data holds no images; give the dataset "
                "`shape: [channels, height, width]`, or remove the parameter"
            )
        return cls(factory, features, classes, image)

    def build(self, seed: int = 0) -> nn.Module:
        """A network that nobody else holds, in float32 and eval mode, after a trial on two rows."""
        shares_tensors = _shares_tensors(self)
        network = self.call_factory(seed)
        if shares_tensors:
            network = copied(network)

        inputs = self.inputs(torch.zeros(2, self.features, device="cpu"))
        input_shape = list(inputs.shape)
        with self.factory.blamed(f"makes a network that fails on inputs of shape {input_shape}"):
            cast(network, torch.float32).eval()
            scores = network(inputs)
        require_tensor(f"the network of {self.factory}", scores)
        if list(scores.shape) != [2, self.classes]:
            raise InputError(
                f"{self.factory} makes a network that turns {input_shape} into "
                f"{list(scores.shape)}; it must give [2, {self.classes}]"
            )
        return network

    def call_factory(self, seed: int) -> nn.Module:
        """The network as the factory returns it, with its random numbers drawn from `seed`."""
        factory = self.factory.load()
        positional, keywords = self._arguments(factory)
        with _seeded(seed), self.factory.blamed(f"fails for ({self.features}, {self.classes})"):
            network = factory(*positional, **keywords)
        if not isinstance(network, nn.Module):
            raise InputError(
                f"{self.factory} returns a {type(network).__name__}; return a torch.nn.Module"
            )
        return network

    def inputs(self, rows: Tensor) -> Tensor:
        """Rows [n, d] as the network takes them: in a copy, which it is free to overwrite."""
        if self.image:
            rows = self.image.unflatten(rows)
        return rows.clone(memory_format=torch.contiguous_format)

    def tensors(self, network: nn.Module) -> dict[str, Tensor]:
        """All that is stored of a network, in float64 and named as `Stack.of` takes it."""
        tensors: dict[str, Tensor] = dict(network.named_parameters())
        for name, buffer in buffers_of(network).items():
            tensors[BUFFER + name] = buffer
        tensors[CLASSES_MARKER] = torch.zeros(self.classes, 0, device="cpu")
        if self.image:
            channels, height, width, interleaved = self.image
            marker_shape = (channels, height, width, int(interleaved), 0)
            tensors[IMAGE_MARKER] = torch.zeros(marker_shape, device="cpu")
        return {name: converted(tensor.detach(), torch.float64) for name, tensor in tensors.items()}

    def _arguments(self, factory: Callable[..., Any]) -> tuple[list[int], dict[str, Any]]:
        """`factory(features, classes)`. With a `shape`, it may do without the features, or both."""
        if self.image is None:
            return [self.features, self.classes], {}

        parameters = inspect.signature(factory).parameters.values()
        others = [parameter for parameter in parameters if parameter.name != "shape"]
        required = [parameter for parameter in others if parameter.default is parameter.empty]
        names = [parameter.name for parameter in required or others]
        keywords: dict[str, Any] = {"shape": self.image[:3]}
        if len(names) == 1:
            keywords[names[0]] = self.classes
        elif names:
            keywords[names[0]] = self.features
            keywords[names[1]] = self.classes
        return [], keywords


@lru_cache(maxsize=8)
def size_of(blueprint: Blueprint) -> Size:
    """The network's cost for a row, as the difference between passes on three rows and on two.

    It is counted and not timed, so that a plan is the same on every machine.
    """
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        network = blueprint.build()
        three_rows = _size_of_pass(blueprint, network, rows=3)
        two_rows = _size_of_pass(blueprint, network, rows=2)
    return Size(
        products=max(1, three_rows.products - two_rows.products),
        width=max(1, three_rows.width - two_rows.width),
        parameters=two_rows.parameters,
    )


def _size_of_pass(blueprint: Blueprint, network: nn.Module, rows: int) -> Size:
    """The multiplications of a forward pass, and the values that it saves for the backward one."""
    from torch.utils.flop_counter import FlopCounterMode

    saved_sizes: dict[int, int] = {}  # by address, since several operations may save one tensor

    def count(tensor: Tensor) -> Tensor:
        saved_sizes[tensor.data_ptr()] = tensor.numel()
        return tensor

    x = torch.zeros(rows, blueprint.features, device="cpu", requires_grad=True)
    counting_saved = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
    with FlopCounterMode(display=False) as counter, counting_saved, blueprint.factory.running():
        network(blueprint.inputs(x))
    return Size(
        products=counter.get_total_flops() // 2,  # each comes with an addition
        width=sum(saved_sizes.values()),
        parameters=sum(tensor.numel() for tensor in blueprint.tensors(network).values()),
    )


@lru_cache(maxsize=8)
def _shares_tensors(blueprint: Blueprint) -> bool:
    """Whether the factory hands out a network, or a part of one, that it keeps."""

    def tensor_ids(network: nn.Module) -> set[int]:
        return {id(tensor) for tensor in [*network.parameters(), *network.buffers()]}

    first = blueprint.call_factory(0)
    second = blueprint.call_factory(0)
    return not tensor_ids(first).isdisjoint(tensor_ids(second))


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed every global generator that a factory is likely to draw from, and restore it after."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
