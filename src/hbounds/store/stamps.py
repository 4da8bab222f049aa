"""What each step's outputs are made from, as a digest. Outputs with another stamp are outdated."""

from functools import cache
from pathlib import Path

import hbounds
from hbounds.config.grid import Cell
from hbounds.config.wildcards import cells_by_dataset
from hbounds.core.files import digest, sha256
from hbounds.store.plan import Job, Plan
from hbounds.store.records import FORMAT
from hbounds.store.tracking import Tracking


def is_stamped(plan: Plan, name: str) -> bool:
    """Whether the outputs of the step with that name are there, and were made for this plan."""
    step = plan.step(name)
    return step.stamp_file.exists() and step.has_stamp(stamp_of(plan, name))


def stamp(plan: Plan, name: str) -> None:
    plan.step(name).set_stamp(stamp_of(plan, name))


def stamp_of(plan: Plan, name: str) -> str:
    step = plan.step(name)
    if step.rule == "prepare":
        cells = cells_by_dataset(plan.config)[step.wildcards]
        return digest([FORMAT, sorted({cell.data_id for cell in cells})])
    if step.rule == "plan":
        return digest([plan.id, {name: job.cells for name, job in plan.jobs.items()}])
    if name in plan.jobs:
        job = plan.jobs[name]
        return digest([_named_records(plan, job, cell) for cell in plan.cells_of(job)])
    address = Tracking.of(plan.root.parent).uri if step.rule == "publish" else ""
    return digest([plan.id, _source_digest(), address])


def _named_records(plan: Plan, job: Job, cell: Cell) -> list[str]:
    """A cell's records, with the names that its row shows and no id holds."""
    records = [plan.store.name(record.path) for record in plan.records(job.kind, cell)]
    return [*records, cell.dataset.name, cell.hypothesis.label, str(cell.loss.spec)]


@cache
def _source_digest() -> str:
    """Of the package's code and templates. A view that other code built is out of date."""
    package = Path(hbounds.__file__).parent
    files = [path for path in package.rglob("*") if path.suffix in (".py", ".html", ".css", ".js")]
    return digest({path.relative_to(package).as_posix(): sha256(path) for path in files})
