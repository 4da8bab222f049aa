"""A stack of a user's networks.

Like any stack, it holds only tensors. To score a cell, `torch.func.functional_call` runs a network
from the user's factory with that cell's tensors in place of its own.

A network is updated in train mode, and attacked and measured in eval mode. Its parameters and
buffers are stored, and its frozen parameters are left alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from hbounds.hypotheses.blueprint import CLASSES_MARKER, IMAGE_MARKER, Blueprint, size_of
from hbounds.hypotheses.images import ImageShape
from hbounds.hypotheses.networks import cast
from hbounds.hypotheses.size import Size
from hbounds.hypotheses.stack import BUFFER, Geometry, Stack, converted
from hbounds.hypotheses.weights import buffers_of, load_weights

# Adam's peak learning rates. Given weights get a small one, so that fine-tuning keeps them useful.
_RATE_FROM_SCRATCH = 0.01
_RATE_OF_FINE_TUNING = 0.0005
# A transformer needs a far smaller one: 0.00005 already wrecks the features of DINOv2-small.
_RATE_OF_FINE_TUNING_A_TRANSFORMER = 0.00001
_LEAST_WEIGHTS_OF_A_TRANSFORMER = 1_000_000
# A network gains from large batches, so it gets smaller ones only once a row takes this many times
# the memory that its set expects.
_TOLERATED_WIDTH_RATIO = 8


@dataclass(frozen=True)
class _Template:
    """A network that runs with any cell's tensors.

    Attributes:
        network: from the factory, in eval mode.
        dtype: in which it computes. That is float32 if it fails in the type that was asked for.
        frozen: the names of the parameters that the factory does not want trained.
    """

    network: nn.Module
    dtype: torch.dtype
    frozen: set[str]


class ModuleStack(Stack):
    """Its scores are always those of eval mode: a bound is about one fixed function of x."""

    @classmethod
    def draw(
        cls, hypothesis: Any, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        blueprint = _blueprint_for(hypothesis, geometry)
        network = blueprint.build(generator.initial_seed())
        if hypothesis.weights:
            load_weights(
                network, hypothesis.weights, hypothesis.weights_key, hypothesis.weights_skip
            )
        return blueprint.tensors(network)

    @classmethod
    def default_rate(cls, hypothesis: Any, geometry: Geometry) -> float:
        if not (hypothesis.weights or hypothesis.pretrained):
            return _RATE_FROM_SCRATCH
        if _is_transformer(_blueprint_for(hypothesis, geometry)):
            return _RATE_OF_FINE_TUNING_A_TRANSFORMER
        return _RATE_OF_FINE_TUNING

    def scores(self, x: Tensor) -> Tensor:
        template = _shared_template(self._blueprint(x.shape[-1]), x.dtype, x.device)
        return self._scores_by(template, x)

    def function(self, features: int) -> Callable[[dict[str, Tensor], Tensor], Tensor]:
        """It has a template of its own, since tracing may leave anything behind in a network."""
        marker = self.parameters[CLASSES_MARKER]
        template = _new_template(self._blueprint(features), marker.dtype, marker.device)

        def scores(tensors: dict[str, Tensor], x: Tensor) -> Tensor:
            member = self.of_one(self.hypothesis, self.norm, tensors)
            return member._scores_by(template, x[None])[0]

        return scores

    def memory_factor(self, features: int) -> int:
        expected_width = max(features, self.hypothesis.width(0))
        return max(1, self.size(features).width // (_TOLERATED_WIDTH_RATIO * expected_width))

    def size(self, features: int) -> Size:
        return size_of(self._blueprint(features))

    @property
    def image(self) -> ImageShape | None:
        """The image that the network takes, or None if it takes flat rows."""
        if IMAGE_MARKER not in self.parameters:
            return None
        _, channels, height, width, interleaved, _ = self.parameters[IMAGE_MARKER].shape
        return ImageShape(channels, height, width, bool(interleaved))

    def network(self, features: int) -> nn.Module:
        """A new network with the stack's dtype and device, whose tensors are yet to be set."""
        marker = self.parameters[CLASSES_MARKER]
        return cast(self._blueprint(features).build(), marker.dtype, marker.device)

    def run(self, network: Any, x: Tensor, cell: int, dtype: torch.dtype | None = None) -> Tensor:
        """The scores [n, c] that `network` computes in `dtype` from rows x [n, d].

        They are of x's dtype, and centred if the `cell` is a zero-sum one.
        """
        inputs = self._blueprint(x.shape[-1]).inputs(x.to(dtype or x.dtype))
        with self.hypothesis.factory.blamed(f"makes a network that fails on {list(inputs.shape)}"):
            # A `squeeze` in the network drops the axis of a batch of one row.
            scores = torch.atleast_2d(network(inputs)).to(x.dtype)
        if self.zero_sum[cell]:
            return scores - scores.mean(-1, keepdim=True)
        return scores

    def state_dict(self, features: int) -> dict[str, Tensor]:
        """The first cell's tensors, as the factory's network names them in its state dict.

        A layer that is used twice has both names. A tensor that PyTorch leaves out of a state dict
        is added, unless the factory always makes the same one.
        """
        stored = {name.removeprefix(BUFFER): tensor[0] for name, tensor in self.tensors().items()}
        blueprint = self._blueprint(features)
        network = blueprint.build(seed=0)

        tensors = dict(network.named_parameters()) | buffers_of(network)
        stored_name_by_id = {id(tensor): name for name, tensor in tensors.items() if name in stored}
        state = {}
        for name, tensor in network.state_dict(keep_vars=True).items():
            if id(tensor) in stored_name_by_id:
                state[name] = stored[stored_name_by_id[id(tensor)]]

        for fresh_network in (network, blueprint.build(seed=1)):
            for name, buffer in buffers_of(fresh_network).items():
                if name in stored and not torch.equal(stored[name].to(buffer), buffer):
                    state[name] = stored[name]
        return state

    def _blueprint(self, features: int) -> Blueprint:
        classes = self.parameters[CLASSES_MARKER].shape[1]
        return Blueprint(self.hypothesis.factory, features, classes, self.image)

    def _scores_by(self, template: _Template, x: Tensor) -> Tensor:
        scores = []
        for cell in range(len(self)):
            tensors = self._tensors_for(template, cell)
            network = partial(torch.func.functional_call, template.network, tensors)
            scores.append(self.run(network, x[cell], cell, template.dtype))
        return torch.stack(scores)

    def _tensors_for(self, template: _Template, cell: int) -> dict[str, Tensor]:
        """One cell's tensors, as the template's network takes them."""
        tensors = {}
        for name, parameter in self.parameters.items():
            if name in template.frozen:
                tensors[name] = parameter.detach()[cell]
            elif name not in (CLASSES_MARKER, IMAGE_MARKER):
                tensors[name] = parameter[cell]
        for name, buffer in self.buffers.items():
            tensors[name] = buffer[cell].clone()  # a forward pass may write to it
        return {name: converted(tensor, template.dtype) for name, tensor in tensors.items()}


def _new_template(blueprint: Blueprint, dtype: torch.dtype, device: torch.device) -> _Template:
    network = cast(blueprint.build(), dtype, device)
    for layer in network.modules():
        if isinstance(layer, nn.RNNBase):
            # cuDNN has no backward pass for eval mode. Without dropout, train mode is the same.
            layer.train()
            layer.dropout = 0.0
    frozen = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}

    inputs = blueprint.inputs(torch.zeros(2, blueprint.features, dtype=dtype, device=device))
    try:
        with blueprint.factory.running():
            network(inputs)
    except RuntimeError:  # it casts its input to float32, in which `build` has seen it work
        return _Template(cast(network, torch.float32, device), torch.float32, frozen)
    return _Template(network, dtype, frozen)


# An attack asks for scores at every step, and must not call the factory each time.
_shared_template = lru_cache(maxsize=8)(_new_template)


def _blueprint_for(hypothesis: Any, geometry: Geometry) -> Blueprint:
    return Blueprint.of(hypothesis.factory, geometry.features, geometry.classes, geometry.image)


@lru_cache(maxsize=8)
def _is_transformer(blueprint: Blueprint) -> bool:
    """Each library has its own class for attention, so we look for layer norm and many weights."""
    network = blueprint.call_factory(seed=0)
    weights = sum(parameter.numel() for parameter in network.parameters())
    has_layer_norm = any(isinstance(layer, nn.LayerNorm) for layer in network.modules())
    return has_layer_norm and weights >= _LEAST_WEIGHTS_OF_A_TRANSFORMER
