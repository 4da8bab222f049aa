"""A frozen plan: the config, its jobs, and where the sweep's files lie."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import hbounds
from hbounds.config.frozen import freeze, thaw
from hbounds.config.grid import Cell, Config
from hbounds.core.files import digest, sha256, stored_json, write_text
from hbounds.store.records import FORMAT, Record, Store
from hbounds.store.tracking import Tracking

POINTER = ".pointer.json"
PUBLISHED = ("mlflow-runs", "mlflow-files")  # the views that live in MLflow


@cache
def _source_digest() -> str:
    """Of the package's code and templates. A view that other code built is out of date."""
    package = Path(hbounds.__file__).parent
    files = [path for path in package.rglob("*") if path.suffix in (".py", ".html", ".css", ".js")]
    return digest({path.relative_to(package).as_posix(): sha256(path) for path in files})


@dataclass(frozen=True)
class Job:
    """One process's work, with estimates of its time and memory.

    Kind `run` trains and evaluates its cells. `fit` and `calibrate` make records that many cells
    share, and list one cell for each.
    """

    kind: str
    cells: list[str]
    seconds: float
    megabytes: int


@dataclass(frozen=True)
class Plan:
    """All that a job needs to know. `root` is the sweep's folder, and the jobs are by name."""

    root: Path
    config: Config
    jobs: dict[str, Job]

    @classmethod
    def load(cls, path: Path) -> "Plan":
        """From `<root>/plans/<id>.json`, wherever the root has been moved."""
        with stored_json(path) as content:
            jobs = {name: Job(**job) for name, job in content["jobs"].items()}
            return cls(path.parent.parent, thaw(content["config"]), jobs)

    @classmethod
    def pointed_at(cls, pointer: Path) -> "Plan":
        with stored_json(pointer) as content:
            path = Path(content["plan"])
        return cls.load(path)

    def pointer(self) -> Path:
        """A config file that names this plan. Snakemake would merge and log the plan itself."""
        path = self.path.with_suffix(POINTER)
        write_text(path, json.dumps({"plan": str(self.path)}))
        return path

    @cached_property
    def content(self) -> dict[str, Any]:
        return {
            "version": hbounds.__version__,
            "format": FORMAT,
            "config": freeze(self.config),
            "jobs": {name: asdict(job) for name, job in self.jobs.items()},
        }

    @cached_property
    def id(self) -> str:
        return digest(self.content)

    @property
    def path(self) -> Path:
        return self.root / "plans" / f"{self.id}.json"

    def save(self) -> None:
        write_text(self.path, json.dumps(self.content))

    @cached_property
    def store(self) -> Store:
        return Store(self.root)

    def receipt(self, name: str) -> Path:
        """The file that tells Snakemake that a job or a view is done."""
        return self.root / "receipts" / name

    def stamp(self, view: str) -> str:
        """What the receipt of a view holds while the view is current."""
        uri = Tracking.of(self.root.parent).uri if view in PUBLISHED else ""
        return digest([self.id, _source_digest(), uri])

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def failure(self, name: str) -> Path:
        """Why a job last stopped. It is written at the start, in case the job is killed."""
        return self.root / "logs" / f"{name}.failure"

    @cached_property
    def datasets(self) -> dict[str, Cell]:
        """A cell for each prepared dataset, by the data's id."""
        return {cell.data_id: cell for cell in self.config.cells.values()}

    def records(self, kind: str, cell: Cell) -> Iterator[Record]:
        """All that a job of this kind stores for a cell.

        For `run` that is the model, its evaluation at each γ, and any validation risk, in order.
        """
        store = self.store
        settings = self.config.evaluation
        if kind == "run":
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

    def unfinished(self, job: Job) -> list[Cell]:
        """The job's cells that lack a record."""
        cells = (self.config.cells[cell_id] for cell_id in job.cells)
        return [cell for cell in cells if not all(map(Record.exists, self.records(job.kind, cell)))]
