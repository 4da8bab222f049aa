"""Which config last ran which of a store's records, so that pruning one spares the others'.

Each config file has up to two files in `runs/`: for its last plain run, and for any later one with
`--config`.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hbounds.core.errors import InputError
from hbounds.core.files import ID, digest, stored_json, write_text
from hbounds.store.migration.stand_ins import readable_records
from hbounds.store.plan import Plan


@dataclass(frozen=True)
class Owner:
    """One run of a config, and the `names` of the records that it stores or reads."""

    file: Path
    names: frozenset[str]
    origin: str | None = None  # the config's file, from the sweep's folder
    overrides: str = ""
    plan_id: str = ""

    @classmethod
    def read(cls, file: Path) -> Self:
        cure = "restore it, or delete it and run each config of this name again"
        with stored_json(file, cure) as content:
            names = frozenset(content["names"])
            return cls(file, names, content["origin"], content["overrides"], content["plan"])

    def write(self) -> None:
        content = {
            "origin": self.origin,
            "overrides": self.overrides,
            "plan": self.plan_id,
            "names": sorted(self.names),
        }
        write_text(self.file, json.dumps(content, indent=1))

    def __str__(self) -> str:
        if not self.origin:
            return "a config that was given in Python"
        sweep_folder = self.file.parents[2].resolve()
        path = os.path.relpath(sweep_folder / self.origin)
        return f"{path} with --config {self.overrides}" if self.overrides else path


def names_of(plan: Plan) -> set[str]:
    """Of all that the plan stores, or reads until then. A cell's records go by their folder."""
    store = plan.store
    records = [record for data_id in plan.datasets for record in store.data_and_rows(data_id)]
    for job in plan.jobs.values():
        if job.kind == "train":
            continue
        for cell in plan.cells_of(job):
            records += plan.records(job.kind, cell)
            records += readable_records(plan, job.kind, cell)
    paths = {record.path for record in records}
    paths |= {store.model(cell_id).path.parent for cell_id in plan.config.cells}
    return {store.name(path) for path in paths}


def other_owners(plan: Plan) -> list[Owner]:
    """All recorded runs but the last of this very file with these very overrides."""
    this_run = (plan.config.origin, plan.config.overrides)
    owners = [Owner.read(file) for file in sorted(plan.store.folder.glob(f"runs/{ID}.json"))]
    return [owner for owner in owners if (owner.origin, owner.overrides) != this_run]


def is_recorded(plan: Plan) -> bool:
    """Whether this plan is the last that was run from its config file."""
    overridden = bool(plan.config.overrides)
    if not overridden and _file(plan, overridden=True).exists():
        return False
    try:
        return Owner.read(_file(plan, overridden)).plan_id == plan.id
    except (FileNotFoundError, InputError):  # one that is damaged is written anew
        return False


def record_run(plan: Plan) -> None:
    config = plan.config
    file = _file(plan, overridden=bool(config.overrides))
    Owner(file, frozenset(names_of(plan)), config.origin, config.overrides, plan.id).write()
    if not config.overrides:
        _file(plan, overridden=True).unlink(missing_ok=True)


def _file(plan: Plan, overridden: bool) -> Path:
    return plan.store.folder / "runs" / f"{digest([plan.config.origin, overridden])}.json"
