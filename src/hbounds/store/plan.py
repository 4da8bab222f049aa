"""A frozen plan: the config, its jobs, and the records that each job stores."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import hbounds
from hbounds.config.frozen import freeze, thaw
from hbounds.config.grid import Cell, Config
from hbounds.core.files import digest, stored_json, write_text
from hbounds.store.records import FORMAT, Record, Store
from hbounds.store.steps import Step


@dataclass(frozen=True)
class Job:
    """One process's work, with estimates of its time and memory.

    Kind `train` trains and evaluates its cells. `fit` and `calibrate` make records that many cells
    share, and list one cell for each.
    """

    kind: str
    cells: list[str]
    seconds: float
    megabytes: int


@dataclass(frozen=True)
class Plan:
    """All that a job needs to know. The jobs go by the names of their steps."""

    config: Config
    jobs: dict[str, Job]

    @classmethod
    def load(cls, path: Path) -> "Plan":
        with stored_json(path) as content:
            jobs = {name: Job(**job) for name, job in content["jobs"].items()}
            return cls(thaw(content["config"]), jobs)

    def save(self, path: Path) -> None:
        jobs = {name: asdict(job) for name, job in self.jobs.items()}
        write_text(path, json.dumps({"config": freeze(self.config), "jobs": jobs}))

    @cached_property
    def id(self) -> str:
        return digest([hbounds.__version__, FORMAT, freeze(self.config)])

    @property
    def root(self) -> Path:
        """The sweep's folder."""
        return self.config.root

    @cached_property
    def store(self) -> Store:
        return Store(self.root)

    def step(self, name: str) -> Step:
        return Step(self.root, name)

    @cached_property
    def datasets(self) -> dict[str, Cell]:
        """A cell for each prepared dataset, by the data's id."""
        return {cell.data_id: cell for cell in self.config.cells.values()}

    def cells_of(self, job: Job) -> list[Cell]:
        return [self.config.cells[cell_id] for cell_id in job.cells]

    def records(self, kind: str, cell: Cell) -> Iterator[Record]:
        """All that a job of this kind stores for a cell.

        For `train` that is the model, its evaluation at each γ, and any validation risk, in order.
        """
        store = self.store
        settings = self.config.evaluation
        if kind == "train":
            yield store.model(cell.id)
            for gamma in self.config.attacked_at(cell):
                yield store.evaluation(cell.id, cell.evaluation_id(gamma, settings))
            if cell.validated:
                yield store.evaluation(cell.id, cell.validation_id(settings))
        elif kind == "fit":
            yield store.fit(cell.fit_id(settings))
        else:
            yield self._curve(cell)

    def _curve(self, cell: Cell) -> Record:
        """Its id needs the number of classes, so missing data stands for a missing curve."""
        data = self.store.data(cell.data_id)
        if not data.exists():
            return data
        classes = len(data.values()["description"]["classes"])
        return self.store.curve(cell.curve_id(classes, self.config.evaluation))

    def is_stored(self, kind: str, cell: Cell) -> bool:
        return all(record.exists() for record in self.records(kind, cell))

    def unfinished(self, job: Job) -> list[Cell]:
        """The job's cells that lack a record."""
        return [cell for cell in self.cells_of(job) if not self.is_stored(job.kind, cell)]
