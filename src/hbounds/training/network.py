"""A user's network, updated as a plain PyTorch loop would: in train mode, by torch.optim."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.weights import buffers_of
from hbounds.training.batches import Batch
from hbounds.training.settings import TrainingSettings


class LiveNetwork:
    """One cell's network, which shares its tensors with the stack that attacks see in eval mode."""

    def __init__(
        self, stack: Any, features: int, seed: int, rate: float, settings: TrainingSettings
    ):
        self.stack: ModuleStack = stack
        self.rate, self.seed, self.settings = rate, seed, settings
        self.network = stack.network(features).train()
        for name, parameter in self.network.named_parameters():
            parameter.data = stack.parameters[name][0]
        for name, buffer in buffers_of(self.network).items():
            buffer.data = stack.buffers[name][0]
        self.trained = {n: p for n, p in self.network.named_parameters() if p.requires_grad}
        parameters = list(self.trained.values()) or [stack.parameters["hbounds_classes"]]
        self.device = parameters[0].device
        shared: dict[str, Any] = {"lr": rate, "weight_decay": settings.weight_decay}
        self.optimizer: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            self.optimizer = torch.optim.SGD(parameters, momentum=settings.momentum, **shared)
        else:
            self.optimizer = torch.optim.Adam(parameters, **shared)
        # Made now and not on the first step, so that a checkpoint can be copied into it.
        moments = ["momentum_buffer"] if settings.optimizer == "sgd" else ["exp_avg", "exp_avg_sq"]
        for parameter in self.trained.values():
            state = {name: torch.zeros_like(parameter) for name in moments}
            self.optimizer.state[parameter] = state | {"step": torch.zeros((), device="cpu")}

    def precision(self) -> torch.autocast:
        """bfloat16 has float32's range, so its gradients need no scaling."""
        on_gpu = self.device.type == "cuda" and self.settings.dtype == "float32"
        mixed = on_gpu and self.settings.half_precision and torch.cuda.is_bf16_supported(False)
        return torch.autocast(self.device.type, torch.bfloat16, mixed, cache_enabled=False)

    def gradients(
        self, inputs: list[Tensor], slopes: Callable[[list[Tensor]], list[Tensor]]
    ) -> dict[str, Tensor]:
        """Each of the inputs is a batch of its own, as batch norm sees it."""
        with torch.enable_grad():
            scores = [self.stack.run(self.network, x[0], 0)[None] for x in inputs]
        with torch.autocast(self.device.type, enabled=False):
            weights = slopes([h.detach() for h in scores])
        if not self.trained:
            return {}
        found = torch.autograd.grad(scores, list(self.trained.values()), weights, allow_unused=True)
        pairs = zip(self.trained, found, strict=True)
        return {name: gradient[None] for name, gradient in pairs if gradient is not None}

    def reseed(self, step: int) -> None:
        """Dropout draws from the device's global generator, and must do so alike after a resume."""
        on_cpu, cards = self.device.type != "cuda", torch.cuda.default_generators
        source = torch.default_generator if on_cpu else cards[self.device.index]
        source.manual_seed((self.seed * 0x85EBCA6B + step) % 2**32)

    def update(self, gradients: dict[str, Tensor], batch: Batch, share: float) -> None:
        for name in gradients.keys() & self.trained.keys():
            self.trained[name].grad = gradients[name][0].div_(batch.x.shape[1])
        self.optimizer.param_groups[0]["lr"] = share * self.rate
        self.optimizer.step()
        for name, buffer in buffers_of(self.network).items():  # a layer may replace its buffer
            kept = self.stack.buffers.get(name, buffer)
            if buffer.data_ptr() != kept.data_ptr():
                buffer.data = kept[0].copy_(buffer)

    def state(self) -> dict[str, Tensor]:
        states = ((name, self.optimizer.state[p]) for name, p in self.trained.items())
        return {f"{key}.{name}": t for name, state in states for key, t in state.items()}
