"""From a config file to a frozen plan, with every check that can precede training."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hbounds.config.grid import Cell, Config
from hbounds.core.errors import under
from hbounds.core.files import write_text
from hbounds.data.describe import describe
from hbounds.pipeline.planning.cost import UNKNOWN_SHAPE, Shape
from hbounds.pipeline.planning.data_checks import check_against_data
from hbounds.pipeline.planning.packing import pack
from hbounds.pipeline.planning.trial import measured_sizes, try_out, with_reads
from hbounds.store.migration.configs import as_stored, as_trained
from hbounds.store.migration.notes import note_retraining
from hbounds.store.migration.upgrade import migrate
from hbounds.store.plan import Plan
from hbounds.store.prepared import Preparer, description_of, packed, store_dataset
from hbounds.store.records import Record, Store
from hbounds.theory.setting import Setting


def make_plan(
    path: Path, overrides: Mapping[str, Any] | None = None, download: bool = True
) -> Plan:
    """`plan_config` for a config file, with `overrides` in place of its top-level keys."""
    from hbounds.config.file import read_config  # a bare GPU image may have no YAML

    return plan_config(read_config(path, overrides), str(path), download)


def plan_config(config: Config, origin: str, download: bool = True) -> Plan:
    """Prepare the data, try the user's code, pack the jobs and save the plan.

    It disturbs no running sweep. Errors begin with the config's `origin`. Without `download`,
    data that has not arrived is taken to be of MNIST's size.
    """
    store = Store(config.root)
    with under(origin):
        store.create()
        migrate(store, config)
        config = as_stored(store, config)
        note_retraining(store, config)
        shapes = _prepare_datasets(store, config, download)
        _check_conjectures(config, shapes)
        try_out(config)
    plan = _plan_with_jobs(store, config, shapes)
    plan.save()
    _borrow_curves(plan)
    return plan


def stored_plan(config: Config, origin: str) -> Plan:
    """The plan as far as the store tells it. It writes nothing, and runs no user's code."""
    store = Store(config.root)
    config = as_trained(store, config)
    prepare = Preparer(config)
    with under(origin):
        shapes = {cell.data_id: _shape(store, prepare, cell) for cell in _cell_per_dataset(config)}
    return _plan_with_jobs(store, config, shapes)


def _cell_per_dataset(config: Config) -> list[Cell]:
    """One for each name, fold and norm."""
    return list({(cell.dataset.name, cell.data_id): cell for cell in config.grid()}.values())


def _prepare_datasets(store: Store, config: Config, download: bool) -> dict[str, Shape]:
    """Store and check each dataset, and give its shape by its id."""
    prepare = Preparer(config)
    shapes = {}
    for cell in _cell_per_dataset(config):
        if download or not cell.dataset.spec.needs_download:
            _store_if_missing(store, prepare, cell)
        if store.data(cell.data_id).exists() and not cell.given:
            check_against_data(store, config, cell)
        shapes[cell.data_id] = _shape(store, prepare, cell)
    return shapes


def _store_if_missing(store: Store, prepare: Preparer, cell: Cell) -> None:
    """The cell's dataset. What was made of its source is logged, and shown for the first fold."""
    records = store.data_and_rows(cell.data_id)
    for record in records:
        record.set_aside_if_damaged()
    if all(record.exists() for record in records):
        return
    data = prepare(cell.dataset, cell.norm)
    store_dataset(store, cell.data_id, data)
    if cell.given:
        return
    config = prepare.config
    lines = "".join(f"  {line}\n" for line in describe(data.description, config.gamma))
    text = f"Dataset {cell.dataset.name}, scaled for the {cell.norm:g}-norm:\n{lines}"
    write_text(config.root / "logs" / f"data-{cell.data_id}.log", text)
    if not cell.dataset.spec.fold:
        print(text, end="", file=sys.stderr)


def _shape(store: Store, prepare: Preparer, cell: Cell) -> Shape:
    record = store.data(cell.data_id)
    if record.exists():
        values = record.values()
    elif cell.dataset.spec.needs_download:
        return UNKNOWN_SHAPE
    else:
        values, _ = packed(prepare(cell.dataset, cell.norm))
    description = description_of(values)
    return Shape(
        train_rows=description.train_rows,
        test_rows=description.test_rows,
        features=description.features,
        classes=len(description.classes),
        labels_per_point=values["labels_per_point"],
    )


def _check_conjectures(config: Config, shapes: dict[str, Shape]) -> None:
    """A user's `bound` is refused if it is no valid Γ at some dataset's number of classes."""
    for choice in config.losses:
        with under(f"losses: {choice.spec}: bound"):
            for classes in {shape.classes for shape in shapes.values()}:
                choice.results(Setting(classes, choice.spec.parameters))


def _plan_with_jobs(store: Store, config: Config, shapes: dict[str, Shape]) -> Plan:
    """It takes in what the trial found: the networks' sizes, and the files that code reads."""
    shapes = {
        data_id: replace(shape, sizes=measured_sizes(store, config, data_id))
        for data_id, shape in shapes.items()
    }
    config = with_reads(store, config)
    return Plan(config.root, config, pack(config, shapes))


def _borrow_curves(plan: Plan) -> None:
    """Copy missing calibration curves from the sweeps beside this one. They depend on no data."""
    store = plan.store
    other_stores = sorted(set(plan.root.parent.glob(f"*/{store.folder.name}")) - {store.folder})
    for job in plan.jobs.values():
        if job.kind != "calibrate":
            continue
        for cell in plan.unfinished(job):
            (missing,) = plan.records(job.kind, cell)
            copies = (Record(other / store.name(missing.path)) for other in other_stores)
            if found := next(filter(Record.exists, copies), None):
                missing.write(*found.read())
