"""A frozen plan: the config, its jobs, and where the sweep's files lie."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import hbounds
from hbounds.config.frozen import freeze, thaw
from hbounds.config.grid import REVISIONS, Cell, Config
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
    """`run` trains and evaluates its cells; `fit` and `calibrate` take each as an example."""

    kind: str
    cells: list[str]
    seconds: float
    megabytes: int


@dataclass(frozen=True)
class Plan:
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
        write_text(path := self.path.with_suffix(POINTER), json.dumps({"plan": str(self.path)}))
        return path

    @cached_property
    def content(self) -> dict[str, Any]:
        jobs = {name: asdict(job) for name, job in self.jobs.items()}
        release = {
            "version": hbounds.__version__,
            "format": FORMAT,
        }  # so that an upgrade renews the views
        return release | {"config": freeze(self.config), "jobs": jobs}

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

    def records(self, kind: str, cell: Cell, earlier: bool = False) -> Iterator[Record]:
        """All that a job of this kind stores for a cell.

        With `earlier`, a record of an earlier revision stands in for one that is missing.
        """
        store, settings = self.store, self.config.evaluation

        def newest(stage: str, record: Callable[[str], Record], name: Callable[..., str]) -> Record:
            known = map(record, map(name, range(REVISIONS[stage], 0, -1) if earlier else ()))
            return next(filter(Record.exists, known), None) or record(name())

        if kind == "run":
            yield store.model(cell.id)
            for gamma in self.config.attacked_at(cell):
                named = partial(cell.evaluation_id, gamma, settings)
                yield newest("evaluation", partial(store.evaluation, cell.id), named)
            if cell.validated:
                yield store.evaluation(cell.id, cell.validation_id(settings))
        elif kind == "fit":
            yield newest("fit", store.fit, partial(cell.fit_id, settings))
        elif (data := store.data(cell.data_id)).exists():
            classes = len(data.values()["description"]["classes"])
            yield store.curve(cell.curve_id(classes, settings))
        else:
            yield data

    def unfinished(self, job: Job, earlier: bool = False) -> list[Cell]:
        cells = (self.config.cells[cell_id] for cell_id in job.cells)
        return [c for c in cells if not all(map(Record.exists, self.records(job.kind, c, earlier)))]

    def jobs_left(self) -> int:
        """Ask before reading the store: a job that ends meanwhile may be missing from that."""
        return sum(bool(self.unfinished(job, earlier=True)) for job in self.jobs.values())
