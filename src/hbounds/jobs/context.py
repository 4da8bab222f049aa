"""What a job works with: one dataset on one device, and a way to work through its stacks."""

import logging
import platform
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch

from hbounds import __version__
from hbounds.adversary.threat import Threat
from hbounds.data.dataset import Points
from hbounds.evaluation.distribution import Distribution
from hbounds.experiment.cost import Shape, member_bytes
from hbounds.experiment.grid import Cell
from hbounds.experiment.packing import stack_key
from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import load_dataset
from hbounds.experiment.store import FORMAT
from hbounds.training.trainer import Learner

log = logging.getLogger("hbounds")


class JobContext:
    def __init__(self, plan: Plan, example: Cell, device: torch.device) -> None:
        self.plan, self.config, self.store, self.device = plan, plan.config, plan.store, device
        self.data_id, self.norm = example.data_id, example.norm
        self.data = load_dataset(plan.store, example.data_id)
        example.dataset.check_sizes(len(self.data.train))
        self._distributions: dict[Any, Distribution] = {}

    def tensors(self, points: Points) -> tuple[torch.Tensor, torch.Tensor]:
        x, p = (torch.as_tensor(values, device=self.device) for values in (points.x, points.p))
        return x, p

    def threat(self, gamma: float) -> Threat:
        radii = None if (self.data.radii == 1).all() else torch.as_tensor(self.data.radii)
        clip = None if self.data.clip is None else torch.as_tensor(self.data.clip)
        return Threat(self.norm, gamma, radii, clip).to(self.device)

    @cached_property
    def _test(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.tensors(self.data.test)

    def distribution(self, cell: Cell, gamma: float) -> Distribution:
        """The evaluation distribution. It is kept, and with it each loss's C*."""
        key = cell.set, gamma, cell.target
        if key not in self._distributions:
            self._distributions[key] = Distribution(
                *self._test, cell.set, self.threat(gamma), cell.target
            )
        return self._distributions[key]

    def stacks(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """The cells in groups that can train together within the memory budget."""
        groups = defaultdict(list)
        for cell in cells:
            groups[stack_key(cell)].append(cell)
        train, test = self.data.train, self.data.test
        shape = Shape(len(train), len(test), train.x.shape[1], train.p.shape[1], 1.0)
        stacks = []
        for group in groups.values():
            each = member_bytes(group[0], shape) * group[0].training.candidates
            size = max(1, self.config.resources.stack_mb * 2**20 // each)
            stacks += [group[first : first + size] for first in range(0, len(group), size)]
        return stacks

    @cached_property
    def provenance(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        versions = {
            "hbounds": __version__,
            "python": platform.python_version(),
            **{module.__name__: str(module.__version__) for module in (torch, np, scipy)},
        }
        return {
            "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
            "device": torch.cuda.get_device_name(self.device) if on_gpu else "cpu",
            "data_hash": self.store.data(self.data_id).values()["sha256"],
            "format": FORMAT,
        }


def learner(cell: Cell, seed: int, rate: float | None) -> Learner:
    loss, warm_start = cell.loss.spec.build(), cell.loss.warm_start
    return Learner(loss, warm_start.build() if warm_start else loss.relaxed(), seed, rate)


def halving(work: Callable[[list[Cell]], None], cells: list[Cell]) -> None:
    """Do `work` on a stack; if memory runs out, on each half."""
    try:
        return work(cells)
    except (torch.OutOfMemoryError, MemoryError):
        if len(cells) == 1:
            raise
    # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
    log.warning("out of memory with %d cells; halving the stack", len(cells))
    torch.cuda.empty_cache()
    halving(work, cells[: len(cells) // 2])
    return halving(work, cells[len(cells) // 2 :])
