"""A user's networks, trained as a plain PyTorch loop would: one at a time, by torch.optim.

A network is attacked in eval mode, through the stack, and updated in train mode, through a live
`torch.nn.Module`. The two share their tensors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hbounds.hypotheses.module import ModuleStack
from hbounds.hypotheses.stack import Stack
from hbounds.hypotheses.weights import buffers_of
from hbounds.training.batches import Batch
from hbounds.training.block import Block, Differentiable, Gradients, ScoreGradients
from hbounds.training.optimizer import prefixed
from hbounds.training.schedule import Iteration
from hbounds.training.settings import TrainingSettings


class LiveNetwork:
    """One cell's network in train mode, with its optimizer. The `stack` is that cell alone."""

    def __init__(
        self, stack: Stack, features: int, seed: int, rate: float, settings: TrainingSettings
    ) -> None:
        assert isinstance(stack, ModuleStack)
        self.stack = stack
        self.seed = seed
        self.rate = rate
        self.settings = settings

        self.network = stack.network(features).train()
        self.trained: dict[str, Tensor] = {}
        for name, parameter in self.network.named_parameters():
            parameter.data = stack.parameters[name][0]
            if parameter.requires_grad:
                self.trained[name] = parameter
        for name, buffer in buffers_of(self.network).items():
            buffer.data = stack.buffers[name][0]

        # torch.optim refuses an empty list, so a frozen network gives it a placeholder.
        parameters = list(self.trained.values()) or [stack.parameters["hbounds_classes"]]
        self.device = parameters[0].device
        self.optimizer = self._new_optimizer(parameters)

    def _new_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        """Its state exists before the first step, so that a checkpoint can be copied into it."""
        settings = self.settings
        optimizer: torch.optim.Optimizer
        if settings.optimizer == "sgd":
            moments = ["momentum_buffer"]
            optimizer = torch.optim.SGD(
                parameters, self.rate, settings.momentum, weight_decay=settings.weight_decay
            )
        else:
            moments = ["exp_avg", "exp_avg_sq"]
            optimizer = torch.optim.Adam(parameters, self.rate, weight_decay=settings.weight_decay)
        for parameter in self.trained.values():
            state = {moment: torch.zeros_like(parameter) for moment in moments}
            state["step"] = torch.zeros((), device="cpu")
            optimizer.state[parameter] = state
        return optimizer

    def precision(self) -> torch.autocast:
        """On a GPU, bfloat16 if allowed. It has float32's range, so gradients need no scaling."""
        allowed = self.settings.half_precision and self.settings.dtype == "float32"
        on_gpu = self.device.type == "cuda"
        enabled = allowed and on_gpu and torch.cuda.is_bf16_supported(False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)

    def reseed(self, step: int) -> None:
        """Dropout draws from the device's global generator, and must do so alike after a resume."""
        if self.device.type == "cuda":
            generator = torch.cuda.default_generators[self.device.index]
        else:
            generator = torch.default_generator
        generator.manual_seed((self.seed * 0x85EBCA6B + step + 1) % 2**32)  # a hash of both

    def gradients(self, inputs: list[Tensor], score_gradients: ScoreGradients) -> Gradients:
        """Each of the inputs [1, n, d] is a batch of its own, as batch norm sees it.

        A parameter that the scores do not depend on gets no gradient.
        """
        with torch.enable_grad():
            scores = [self.stack.run(self.network, x[0], 0)[None] for x in inputs]
        with torch.autocast(self.device.type, enabled=False):
            in_scores = score_gradients([one.detach() for one in scores])
        if not self.trained:
            return {}
        parameters = list(self.trained.values())
        found = torch.autograd.grad(scores, parameters, in_scores, allow_unused=True)
        named = zip(self.trained, found, strict=True)
        return {name: gradient[None] for name, gradient in named if gradient is not None}

    def update(self, gradients: Gradients, rows: int, iteration: Iteration) -> None:
        """One step of torch.optim on the mean gradient."""
        for name, parameter in self.trained.items():
            parameter.grad = gradients[name][0] / rows if name in gradients else None
        self.optimizer.param_groups[0]["lr"] = iteration.rate_share * self.rate
        self.optimizer.step()
        self._share_buffers_again()

    def _share_buffers_again(self) -> None:
        """A layer may replace its buffer with a new tensor, which the stack would not see."""
        for name, buffer in buffers_of(self.network).items():
            shared = self.stack.buffers.get(name, buffer)
            if buffer.data_ptr() != shared.data_ptr():
                shared[0].copy_(buffer)
                buffer.data = shared[0]

    def state(self) -> dict[str, Tensor]:
        """The optimizer's tensors, by reference."""
        return {
            f"{key}.{name}": tensor
            for name, parameter in self.trained.items()
            for key, tensor in self.optimizer.state[parameter].items()
        }


@dataclass(frozen=True)
class NetworkBlock(Block):
    """A block of one cell, whose gradients come from its live network."""

    live: LiveNetwork = field(kw_only=True)

    def objective_gradients(self, objective: Differentiable, drawn: Batch) -> Gradients:
        batch = drawn.for_cells(self.streams).contiguous()
        self.live.reseed(batch.iteration.done)
        with self.live.precision():
            return objective.gradients(self, batch)

    def _backpropagated(self, inputs: list[Tensor], score_gradients: ScoreGradients) -> Gradients:
        return self.live.gradients(inputs, score_gradients)


@dataclass(frozen=True)
class NetworkOptimizers:
    """The optimizer of a stack of users' networks: each cell's own, in turn."""

    networks: Sequence[LiveNetwork]

    def step(self, by_block: Sequence[Gradients], rows: int, iteration: Iteration) -> None:
        for network, gradients in zip(self.networks, by_block, strict=True):
            network.update(gradients, rows, iteration)

    def state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for cell, network in enumerate(self.networks):
            state |= prefixed(str(cell), network.state())
        return state
