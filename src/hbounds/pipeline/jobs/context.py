"""What a job works with: one dataset on one device, and a way to work through its stacks."""

import logging
import platform
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import scipy
import torch

from hbounds import __version__
from hbounds.attacks.threat import Threat
from hbounds.config.grid import Cell
from hbounds.core.errors import is_out_of_memory
from hbounds.data.dataset import Dataset, Points
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.memory import in_less_room as in_less_room
from hbounds.hypotheses.stack import Stack
from hbounds.pipeline.planning.cost import Shape, member_bytes
from hbounds.pipeline.planning.packing import stack_key
from hbounds.store.models import stored_model
from hbounds.store.plan import Plan
from hbounds.store.prepared import load_dataset
from hbounds.store.records import FORMAT, Record, Store
from hbounds.targets.base import Target
from hbounds.training.batches import Examples
from hbounds.training.trainer import Learner

log = logging.getLogger("hbounds")


class DataContext:
    def __init__(self, store: Store, example: Cell, device: torch.device) -> None:
        self.store, self.device = store, device
        self.data_id, self.norm = example.data_id, example.norm
        self.data = load_dataset(store, example.data_id)
        example.dataset.check_sizes(len(self.data.train))
        self._test = self._tensors(self.data.test.x, self.data.test.outcomes)
        self._distributions: dict[Any, Distribution] = {}

    def parted(self, cell: Cell) -> Dataset:
        """With the rows that this cell trains on, and any that it is validated on."""
        data = self.data
        if cell.set.tabular:
            return replace(data, train=data.test, validation=data.test if cell.held_out else None)
        return data.parted(cell.sample(data), cell.held_out)

    def target(self, cell: Cell, points: Points) -> Target:
        described = self.data.description
        repeats = described.repeats if points is self.data.test else ()
        return cell.target.on(described.classes, points.p, repeats)

    def examples(self, cell: Cell, points: Points) -> Examples:
        stored, p = self._tensors(points.stored, points.outcomes)
        mass = self.target(cell, points).mass(p, cell.weighted)
        return Examples(stored, mass, points.divisor, self.data.description.image)

    def threat(self, gamma: float) -> Threat:
        radii = None if (self.data.radii == 1).all() else torch.from_numpy(self.data.radii)
        clip = None if self.data.clip is None else torch.from_numpy(self.data.clip)
        return Threat(self.norm, gamma, radii, clip).to(self.device)

    def over(self, cell: Cell, gamma: float, points: Points, rows: Any) -> Distribution:
        """Some `rows` of a part of the data, as this cell is judged on them."""
        x, p = self._tensors(points[rows].x, points.outcomes[rows])
        target = self.target(cell, points)
        return Distribution(x, p, cell.set, self.threat(gamma), target, cell.weighted)

    def distribution(self, cell: Cell, gamma: float) -> Distribution:
        """The evaluation distribution. It is kept, and with it each loss's C*."""
        if (key := (cell.set, gamma, cell.target, cell.weighted)) not in self._distributions:
            target, repeats = self.target(cell, self.data.test), self.data.description.repeats
            shape, test = (*self._test, cell.set, self.threat(gamma)), self.data.test
            labels = None if test.unpooled is None else shape[1].new_tensor(test.own_outcomes)
            self._distributions[key] = Distribution(*shape, target, cell.weighted, repeats, labels)
        return self._distributions[key]

    def _tensors(self, x: np.ndarray, p: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        return torch.as_tensor(x, device=self.device), torch.as_tensor(p, device=self.device)


class JobContext(DataContext):
    def __init__(self, plan: Plan, example: Cell, device: torch.device) -> None:
        super().__init__(plan.store, example, device)
        self.plan = plan
        self.config = plan.config
        self.searches: dict[Any, dict] = defaultdict(dict)  # for the target's R*, by its problem

    def unmeasured(
        self, cells: Iterable[Cell], name: Callable[[Cell], str]
    ) -> Iterator[tuple[Cell, Record, Stack]]:
        """Those that lack the record of that name. One that diverged gets an empty record."""
        for cell in cells:
            if not (record := self.store.evaluation(cell.id, name(cell))).exists():
                if model := stored_model(self.store.model(cell.id))[1]:
                    yield cell, record, model
                else:
                    record.write({})

    def stacks(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """The cells in groups that can train together within the memory budget."""
        groups: dict[Any, dict[Any, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for cell in cells:  # a loss takes one call for each run of its cells
            groups[stack_key(cell)][cell.loss].append(cell)
        train, test = self.data.train, self.data.test
        shape = Shape(len(train), len(test), train.stored.shape[1], train.p.shape[1], 1.0)
        stacks = []
        for group in ([*chain(*by_loss.values())] for by_loss in groups.values()):
            each = member_bytes(group[0], shape) * group[0].training.candidates
            size = max(1, self.config.resources.stack_mb * 2**20 // each)
            stacks += [group[first : first + size] for first in range(0, len(group), size)]
        return stacks

    @cached_property
    def provenance(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        versions = {"hbounds": __version__, "python": platform.python_version()}
        versions |= {module.__name__: str(module.__version__) for module in (torch, np, scipy)}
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
    except Exception as error:
        if len(cells) == 1 or not is_out_of_memory(error):
            raise
    # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
    torch.cuda.empty_cache()
    log.warning("out of memory with %d cells; halving the stack", len(cells))
    middle = len(cells) // 2
    halving(work, cells[:middle])
    return halving(work, cells[middle:])
