"""Which config last ran which of a store's records, so that pruning one spares the others'."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hbounds.core.errors import InputError
from hbounds.core.files import digest, stored_json, write_text
from hbounds.store.plan import Plan
from hbounds.store.records import Store

RECORDS_RUNS = 3  # the first format that says which config ran a record
_UNCLAIMED = "earlier-release"


@dataclass(frozen=True)
class Owner:
    """A config's last run with `--config`, or its last without."""

    file: Path
    origin: str | None  # absent for what was stored before runs were recorded
    overrides: str
    names: frozenset[str]

    def __str__(self) -> str:
        if self.origin is None:
            return "an earlier release of hbounds"
        if not self.origin:
            return "a config that was given in Python"
        path = os.path.relpath(self.file.parents[2].resolve() / self.origin)
        return f"{path} with --config {self.overrides}" if self.overrides else path


def names_of(plan: Plan) -> set[str]:
    """All that the plan stores, or reads until then."""
    paths = {r.path for data_id in plan.datasets for r in plan.store.data_and_rows(data_id)}
    paths |= {plan.store.model(cell_id).path.parent for cell_id in plan.config.cells}
    for job in (job for job in plan.jobs.values() if job.kind != "run"):
        for cell in map(plan.config.cells.__getitem__, job.cells):
            paths |= {r.path for old in (False, True) for r in plan.records(job.kind, cell, old)}
    return set(map(plan.store.name, paths))


def other_owners(plan: Plan) -> list[Owner]:
    """All but the last run of this very file with these very overrides."""
    store, config = plan.store, plan.config
    if store.version < RECORDS_RUNS:
        return [Owner(_file(store, _UNCLAIMED), None, "", frozenset(store.names()))]
    owners = map(_read, sorted(store.folder.glob("runs/[!.]*.json")))
    return [o for o in owners if (o.origin, o.overrides) != (config.origin, config.overrides)]


def is_recorded(plan: Plan) -> bool:
    file, later = _own(plan, bool(plan.config.overrides)), _own(plan, True)
    current = False
    with suppress(FileNotFoundError, InputError), stored_json(file) as content:
        current = content["plan"] == plan.id  # one that is damaged is written anew
    return current and (file == later or not later.exists())


def record_run(plan: Plan) -> None:
    config, names = plan.config, names_of(plan)
    _write(_own(plan, bool(config.overrides)), names, config.origin, config.overrides, plan.id)
    if not config.overrides:
        _own(plan, True).unlink(missing_ok=True)


def release_unclaimed(plan: Plan, superseded: Callable[[], set[str]]) -> None:
    if (unclaimed := _file(plan.store, _UNCLAIMED)).exists():
        _write(unclaimed, _read(unclaimed).names - names_of(plan) - superseded())


def record_unclaimed(store: Store) -> None:
    """For a store that does not say whose its records are. A run then claims those it names."""
    _write(_file(store, _UNCLAIMED), store.names())


def _file(store: Store, name: str) -> Path:
    return store.folder / "runs" / f"{name}.json"


def _own(plan: Plan, overridden: bool) -> Path:
    return _file(plan.store, digest([plan.config.origin, overridden]))


def _write(
    file: Path, names: Iterable[str], origin: str | None = None, overrides: str = "", plan: str = ""
) -> None:
    content = {"origin": origin, "overrides": overrides, "plan": plan, "names": sorted(names)}
    write_text(file, json.dumps(content, indent=1))


def _read(file: Path) -> Owner:
    with stored_json(
        file, "restore it, or delete it and run each config of this name again"
    ) as content:
        return Owner(file, content["origin"], content["overrides"], frozenset(content["names"]))
