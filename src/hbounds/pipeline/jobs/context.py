"""What a job works with: one dataset on one device, and a way to work through its stacks."""

import logging
import platform
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from hbounds import __version__
from hbounds.attacks.threat import Threat
from hbounds.config.grid import Cell
from hbounds.core.errors import is_out_of_memory
from hbounds.data.dataset import Dataset, Points
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.stack import Stack
from hbounds.pipeline.planning.cost import stack_size
from hbounds.pipeline.planning.shapes import Shape
from hbounds.pipeline.planning.stacks import stacks_of
from hbounds.store.models import stored_model
from hbounds.store.plan import Plan
from hbounds.store.prepared import load_dataset
from hbounds.store.records import FORMAT, Record, Store
from hbounds.targets.base import Target
from hbounds.theory.loss_choice import LossChoice
from hbounds.training.batches import Examples
from hbounds.training.task import Learner

log = logging.getLogger("hbounds")


class DataContext:
    """The stored dataset of the cell `example`, in the forms that training and evaluation take."""

    def __init__(self, store: Store, example: Cell, device: torch.device) -> None:
        self.store = store
        self.device = device
        self.data_id = example.data_id
        self.norm = example.norm
        self.data = load_dataset(store, example.data_id)
        example.dataset.check_sizes(self.data.description)
        self._test_x = self._tensor(self.data.test.x)
        self._test_p = self._tensor(self.data.test.outcomes)
        self._distributions: dict[Hashable, Distribution] = {}

    def with_training_rows(self, cell: Cell) -> Dataset:
        """With the rows that this cell trains on, and any that it is validated on."""
        data = self.data
        if cell.set.tabular:  # a table of scores exists only at the evaluation points
            return replace(data, train=data.test, validation=data.test if cell.held_out else None)
        return data.with_training_rows(cell.sample(data), cell.held_out)

    def target(self, cell: Cell, points: Points) -> Target:
        description = self.data.description
        if points is not self.data.test:
            return cell.target.on(description.classes, points.p)
        target = cell.target.on(description.classes, points.p, description.repeats)
        return target.at_shares(cell.surrogate_shares(description))

    def loss(self, cell: Cell) -> LossChoice:
        return cell.loss_on(self.data.description)

    def examples(self, cell: Cell, points: Points) -> Examples:
        mass = self.target(cell, points).mass(self._tensor(points.outcomes), cell.weighted)
        image = self.data.description.image
        return Examples(self._tensor(points.stored), mass, points.divisor, image)

    def threat(self, gamma: float) -> Threat:
        radii = None if (self.data.radii == 1).all() else torch.from_numpy(self.data.radii)
        clip = None if self.data.clip is None else torch.from_numpy(self.data.clip)
        return Threat(self.norm, gamma, radii, clip).to(self.device)

    def over(self, cell: Cell, gamma: float, points: Points, rows: Any) -> Distribution:
        """Some `rows` of a part of the data, as this cell is judged on them."""
        return Distribution(
            x=self._tensor(points[rows].x),
            p=self._tensor(points.outcomes[rows]),
            hypothesis=cell.set,
            threat=self.threat(gamma),
            target=self.target(cell, points),
            weighted=cell.weighted,
        )

    def reference_rows(self, cell: Cell) -> Distribution:
        """The whole training part with its true labels, weighed as the evaluation rows are."""
        description = self.data.description
        train = self.data.train
        weights = description.reference_weights
        target = cell.target.on(description.classes, train.p * weights)
        return Distribution(
            x=self._tensor(train.x),
            p=self._tensor(train.weighted_outcomes(weights)),
            hypothesis=cell.set,
            threat=self.threat(cell.gamma),
            target=target.at_shares(cell.surrogate_shares(description)),
            weighted=cell.weighted,
        )

    def distribution(self, cell: Cell, gamma: float) -> Distribution:
        """The evaluation distribution. It is kept, and with it each loss's C*."""
        shares = cell.surrogate_shares(self.data.description)
        key = (cell.set, gamma, cell.target, cell.weighted, shares)
        if key not in self._distributions:
            test = self.data.test
            self._distributions[key] = Distribution(
                x=self._test_x,
                p=self._test_p,
                hypothesis=cell.set,
                threat=self.threat(gamma),
                target=self.target(cell, test),
                weighted=cell.weighted,
                repeats=self.data.description.repeats,
                unpooled=None
                if test.unpooled is None
                else self._test_p.new_tensor(test.own_outcomes),
            )
        return self._distributions[key]

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)


class JobContext(DataContext):
    """With the plan that the job belongs to."""

    def __init__(self, plan: Plan, example: Cell, device: torch.device) -> None:
        super().__init__(plan.store, example, device)
        self.plan = plan
        self.config = plan.config
        # The searches for the target's R*, which the stacks of one set, γ and target share.
        self.searches: dict[Hashable, dict] = defaultdict(dict)

    def unmeasured(
        self, cells: Iterable[Cell], record_id: Callable[[Cell], str]
    ) -> Iterator[tuple[Cell, Record, Stack]]:
        """The cells that lack that record, with their models. A diverged one's is written empty."""
        for cell in cells:
            record = self.store.evaluation(cell.id, record_id(cell))
            if record.exists():
                continue
            _, model = stored_model(self.store.model(cell.id))
            if model is None:
                record.write({})
            else:
                yield cell, record, model

    def stacks(self, cells: Sequence[Cell]) -> list[list[Cell]]:
        """The cells in groups that can train together within the memory budget."""
        train = self.data.train
        shape = Shape(len(train), len(self.data.test), train.stored.shape[1], train.p.shape[1], 1.0)
        stacks = []
        for group in map(_with_losses_together, stacks_of(cells)):
            size = stack_size(self.config, group[0], shape)
            stacks += [group[first : first + size] for first in range(0, len(group), size)]
        return stacks

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """What a model's record says of where it came from."""
        versions = {"hbounds": __version__, "python": platform.python_version()}
        versions |= {module.__name__: str(module.__version__) for module in (torch, np, scipy)}
        on_gpu = self.device.type == "cuda"
        return {
            "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
            "device": torch.cuda.get_device_name(self.device) if on_gpu else "cpu",
            "data_hash": self.store.data(self.data_id).values()["sha256"],
            "format": FORMAT,
        }


def _with_losses_together(cells: list[Cell]) -> list[Cell]:
    """A loss is called once for each run of neighbouring cells that have it."""
    by_loss: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_loss[cell.loss].append(cell)
    return [cell for run in by_loss.values() for cell in run]


def learner(choice: LossChoice, seed: int, rate: float | None) -> Learner:
    loss = choice.spec.build()
    warm_start = choice.warm_start.build() if choice.warm_start else loss.relaxed()
    return Learner(loss, warm_start, seed, rate)


def halving(work: Callable[[list[Cell]], None], cells: list[Cell]) -> None:
    """Do `work` on a stack; if memory runs out, on each half."""
    try:
        work(cells)
        return
    except Exception as error:
        if len(cells) == 1 or not is_out_of_memory(error):
            raise
    # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
    torch.cuda.empty_cache()
    log.warning("out of memory with %d cells; halving the stack", len(cells))
    middle = len(cells) // 2
    halving(work, cells[:middle])
    halving(work, cells[middle:])
