"""A user's network, one copy for each cell."""

import copy
import inspect
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hbounds.core.errors import InputError
from hbounds.core.usercode.source import Code
from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.size import Size
from hbounds.hypotheses.stack import BUFFER, Geometry, Stack, converted
from hbounds.hypotheses.weights import buffers_of, load_weights

# Empty parameters, whose shapes record the class count and the image that the network takes.
_CLASSES, _IMAGE = "hbounds_classes", "hbounds_image"


@dataclass(frozen=True)
class Blueprint:
    """A factory, with what it is told. `image` is absent unless it asks for the `shape`."""

    factory: Code
    features: int
    classes: int
    image: ImageShape | None

    @classmethod
    def of(
        cls, factory: Code, features: int, classes: int, image: ImageShape | None
    ) -> "Blueprint":
        shape = inspect.signature(factory.load()).parameters.get("shape")
        if shape and not image and shape.default is shape.empty:
            raise InputError(
                f"{factory} takes a `shape`, but the data holds no images; give the dataset "
                "`shape: [channels, height, width]`, or remove the parameter"
            )
        return cls(factory, features, classes, image if shape else None)

    def build(self, seed: int = 0) -> nn.Module:
        """A network of the caller's own, in float32 and eval mode, after a trial on two rows."""
        network = copied(self.make(seed)) if _shares_tensors(self) else self.make(seed)
        rows = self.inputs(torch.zeros(2, self.features, device="cpu"))
        fault = f"makes a network that fails on inputs of shape {list(rows.shape)}"
        with self.factory.blamed(fault):
            scores = _cast(network, torch.float32).eval()(rows)
        require_tensor(f"the network of {self.factory}", scores)
        if list(scores.shape) != [2, self.classes]:
            raise InputError(
                f"{self.factory} makes a network that turns {list(rows.shape)} into "
                f"{list(scores.shape)}; it must give [2, {self.classes}]"
            )
        return network

    def make(self, seed: int) -> nn.Module:
        make, factory, values = self.factory.load(), self.factory, [self.features, self.classes]
        named: dict[str, Any] = {}
        if self.image:  # which makes the number of features needless, so it may be left out
            others = [p for p in inspect.signature(make).parameters.values() if p.name != "shape"]
            needed = [p.name for p in [p for p in others if p.default is p.empty] or others[:2]]
            named = dict(zip(needed[1::-1], values[::-1], strict=False), shape=self.image[:3])
            values = []
        with _seeded(seed), factory.blamed(f"fails for ({self.features}, {self.classes})"):
            network = make(*values, **named)
        if not isinstance(network, nn.Module):
            raise InputError(
                f"{factory} returns a {type(network).__name__}; return a torch.nn.Module"
            )
        return network

    def inputs(self, rows: Tensor) -> Tensor:
        """A copy, so that code which works in place cannot change the data."""
        rows = self.image.unflatten(rows) if self.image else rows
        return rows.clone(memory_format=torch.contiguous_format)

    def tensors(self, network: nn.Module) -> dict[str, Tensor]:
        named: dict[str, Tensor] = dict(network.named_parameters())
        named |= {BUFFER + name: buffer for name, buffer in buffers_of(network).items()}
        named[_CLASSES] = torch.zeros(self.classes, 0, device="cpu")
        if self.image:
            named[_IMAGE] = torch.zeros(*map(int, self.image), 0, device="cpu")
        return {name: converted(tensor.detach(), torch.float64) for name, tensor in named.items()}


class ModuleStack(Stack):
    """Its scores are always those of eval mode: a bound is about one fixed function of x."""

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        shape = len(geometry.centre), geometry.classes, geometry.image
        blueprint = Blueprint.of(hypothesis.factory, *shape)
        network = blueprint.build(generator.initial_seed())
        if hypothesis.weights:
            load_weights(network, hypothesis.weights, hypothesis.weights_key)
        return blueprint.tensors(network)

    @classmethod
    def default_rate(cls, hypothesis: Any, features: int) -> float:
        return 0.0005 if hypothesis.weights else 0.01

    @property
    def image(self) -> ImageShape | None:
        if _IMAGE not in self.parameters:
            return None
        _, channels, height, width, interleaved, _ = self.parameters[_IMAGE].shape
        return ImageShape(channels, height, width, bool(interleaved))

    def _blueprint(self, features: int) -> Blueprint:
        classes = self.parameters[_CLASSES].shape[1]
        return Blueprint(self.hypothesis.factory, features, classes, self.image)

    def bulk(self, features: int) -> int:
        usual = 8 * max(features, self.hypothesis.width(0))  # a network gains from larger batches
        return max(1, size_of(self._blueprint(features)).width // usual)

    def network(self, features: int) -> nn.Module:
        """A new one with the stack's type and device, whose tensors are yet to be set."""
        like = self.parameters[_CLASSES]
        return _cast(self._blueprint(features).build(), like.dtype, like.device)

    def state_dict(self, features: int) -> dict[str, Tensor]:
        """Of its first cell, as the factory's network names them: a shared layer has every name.

        A tensor that PyTorch leaves out of one is added, unless the factory always makes the same.
        """
        blueprint = self._blueprint(features)
        own = {name.removeprefix(BUFFER): tensor[0] for name, tensor in self.tensors().items()}
        network, other = blueprint.build(0), blueprint.build(1)
        named = dict(network.named_parameters()) | buffers_of(network)
        name_of = {id(tensor): name for name, tensor in named.items() if name in own}
        registered = network.state_dict(keep_vars=True)
        state = {name: own[name_of[id(t)]] for name, t in registered.items() if id(t) in name_of}
        for made in (network, other):
            for name, tensor in buffers_of(made).items():
                if name in own and not torch.equal(own[name].to(tensor), tensor):
                    state[name] = own[name]
        return state

    def run(self, network: Any, x: Tensor, cell: int, dtype: torch.dtype | None = None) -> Tensor:
        """A cell's scores [n, c], as `network` computes them from rows [n, d]."""
        rows = self._blueprint(x.shape[-1]).inputs(x.to(dtype or x.dtype))
        with self.hypothesis.factory.blamed(f"makes a network that fails on {list(rows.shape)}"):
            scores = torch.atleast_2d(network(rows)).to(x.dtype)  # `squeeze` drops a batch of one
        return scores - scores.mean(-1, keepdim=True) if self.zero_sum[cell] else scores

    def scores(self, x: Tensor) -> Tensor:
        return self._scores(x, _template(self._blueprint(x.shape[-1]), x.dtype, x.device))

    def _scores(self, x: Tensor, template: tuple[nn.Module, torch.dtype, set[str]]) -> Tensor:
        (network, dtype, frozen), results = template, []
        parameters = {n: p for n, p in self.parameters.items() if n not in (_CLASSES, _IMAGE)}
        for cell in range(len(self)):
            own = {n: (p.detach() if n in frozen else p)[cell] for n, p in parameters.items()}
            own |= {name: buffer[cell].clone() for name, buffer in self.buffers.items()}
            own = {n: converted(t, dtype) for n, t in own.items()}
            lent = partial(torch.func.functional_call, network, own)
            results.append(self.run(lent, x[cell], cell, dtype))
        return torch.stack(results)

    def function(self, features: int) -> Callable[[dict[str, Tensor], Tensor], Tensor]:
        """On a network of its own, in which a trace may leave anything behind."""
        like = self.parameters[_CLASSES]
        template = _template.__wrapped__(self._blueprint(features), like.dtype, like.device)

        def scores(tensors: dict[str, Tensor], x: Tensor) -> Tensor:
            stacked = {name: tensor[None] for name, tensor in tensors.items()}
            return self.of(self.hypothesis, self.norm, stacked, [False])._scores(x[None], template)

        return scores


@lru_cache(maxsize=8)
def size_of(blueprint: Blueprint) -> Size:
    """Counted, not timed: what one more row adds to a pass that keeps all for its gradient."""
    from torch.utils.flop_counter import FlopCounterMode

    def counts(rows: int) -> np.ndarray:
        x = torch.zeros(rows, blueprint.features, device="cpu", requires_grad=True)
        kept: dict[int, int] = {}

        def keep(tensor: Tensor) -> Tensor:
            kept[tensor.data_ptr()] = tensor.numel()
            return tensor

        saving = torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor)
        with FlopCounterMode(display=False) as counter, saving, blueprint.factory.running():
            network(blueprint.inputs(x))
        return np.array([counter.get_total_flops() // 2, sum(kept.values())])

    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        network = blueprint.build()
        products, width = (counts(3) - counts(2)).clip(min=1).tolist()
    return Size(products, width, sum(t.numel() for t in blueprint.tensors(network).values()))


@lru_cache(maxsize=8)
def _shares_tensors(blueprint: Blueprint) -> bool:
    """Whether the factory hands out a network, or a part of one, that it keeps."""
    networks = blueprint.make(0), blueprint.make(0)
    first, second = ({*map(id, [*n.parameters(), *n.buffers()])} for n in networks)
    return bool(first & second)


def copied(network: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses the weights that pruning and weight normalization work out."""
    values = (value for module in network.modules() for value in vars(module).values())
    derived = (v for v in values if isinstance(v, Tensor) and not v.is_leaf)
    return copy.deepcopy(network, {id(v): v.detach().clone().requires_grad_() for v in derived})


def require_tensor(name: str, output: Any) -> None:
    if not isinstance(output, Tensor):
        raise InputError(
            f"{name} returns a {type(output).__name__}; return only the scores, [n, c]"
        )


def refuse_probabilities(name: str, output: Tensor) -> None:
    if (output >= 0).all() and ((output.sum(-1) - 1).abs() < 1e-4).all():
        raise InputError(
            f"{name} returns probabilities, but a loss takes scores; remove its last softmax"
        )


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
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@lru_cache(maxsize=8)
def _template(
    blueprint: Blueprint, dtype: torch.dtype, device: torch.device
) -> tuple[nn.Module, torch.dtype, set[str]]:
    """A network to lend tensors to, its type, and its frozen parameters.

    The type is float32 if the network casts its input to that.
    """
    network = _cast(blueprint.build(), dtype, device)
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass for eval mode
            layer.train().dropout = 0.0
    frozen = {name for name, p in network.named_parameters() if not p.requires_grad}
    rows = blueprint.inputs(torch.zeros(2, blueprint.features, dtype=dtype, device=device))
    try:
        with blueprint.factory.running():
            network(rows)
    except RuntimeError:
        return _cast(network, torch.float32, device), torch.float32, frozen
    return network, dtype, frozen
