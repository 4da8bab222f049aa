"""A user's network, one copy for each cell."""

from functools import cache

import torch
from torch import Tensor, nn

from hbounds.errors import InputError
from hbounds.hypotheses.sets import Module
from hbounds.hypotheses.stack import Geometry, Stack
from hbounds.usercode import UserCode

_CLASSES = "hbounds_classes"  # an empty parameter whose shape records the class count


class ModuleStack(Stack):
    """The network always runs in eval mode: a bound is about one fixed function of x."""

    @classmethod
    def draw(
        cls, hypothesis: Module, geometry: Geometry, generator: torch.Generator
    ) -> dict[str, Tensor]:
        assert hypothesis.factory is not None
        features, classes = len(geometry.centre), geometry.classes
        network = build(hypothesis.factory, features, classes, generator.initial_seed())
        parameters = {name: p.detach().double() for name, p in network.named_parameters()}
        return parameters | {_CLASSES: torch.zeros(classes, 0, dtype=torch.float64)}

    @classmethod
    def default_rate(cls, hypothesis: Module, features: int) -> float:
        return 0.01

    def scores(self, x: Tensor) -> Tensor:
        classes = self.parameters[_CLASSES].shape[1]
        network = _template(self.hypothesis.factory, x.shape[-1], classes, x.dtype, x.device)
        results = []
        for cell, zero_sum in enumerate(self.zero_sum):
            own = {name: p[cell] for name, p in self.parameters.items() if name != _CLASSES}
            scores = torch.func.functional_call(network, own, x[cell].contiguous())
            results.append(scores - scores.mean(-1, keepdim=True) if zero_sum else scores)
        return torch.stack(results)


def build(factory: UserCode, features: int, classes: int, seed: int = 0) -> nn.Module:
    """The factory's network, after a trial on two rows."""
    make = factory.load()
    with torch.random.fork_rng(devices=[]), factory.blamed(f"fails for ({features}, {classes})"):
        torch.manual_seed(seed)
        network = make(features, classes)
    if not isinstance(network, nn.Module):
        raise InputError(f"{factory} returns a {type(network).__name__}; return a torch.nn.Module")
    with factory.blamed(f"makes a network that fails on inputs of shape [2, {features}]"):
        shape = list(network.float().eval()(torch.zeros(2, features)).shape)
    if shape != [2, classes] or not list(network.parameters()):
        raise InputError(
            f"{factory} makes a network that turns [2, {features}] into {shape}; "
            f"it must have parameters and give [2, {classes}]"
        )
    return network


@cache
def _template(
    factory: UserCode, features: int, classes: int, dtype: torch.dtype, device: torch.device
) -> nn.Module:
    return build(factory, features, classes).to(device, dtype)
