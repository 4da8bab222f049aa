"""From a config to a plan, with every check that can precede training."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hbounds.config.grid import Config
from hbounds.config.wildcards import cells_by_dataset
from hbounds.core.errors import under
from hbounds.pipeline.planning.data_checks import check_against_data
from hbounds.pipeline.planning.packing import pack
from hbounds.pipeline.planning.preparation import known_shape, one_for_each_data_id, prepare_dataset
from hbounds.pipeline.planning.shapes import Shape, prepared_shape
from hbounds.pipeline.planning.trial import measured_sizes, try_out, with_reads
from hbounds.store.migration.configs import as_stored, as_trained
from hbounds.store.migration.notes import note_retraining
from hbounds.store.plan import Plan
from hbounds.store.prepared import Preparer, packed
from hbounds.store.records import Record, Store
from hbounds.theory.setting import Setting


def make_plan(
    path: Path, overrides: Mapping[str, Any] | None = None, download: bool = True
) -> Plan:
    """`plan_config` for a config file, with `overrides` in place of its top-level keys."""
    from hbounds.config.file import read_config  # a bare GPU image may have no YAML

    return plan_config(read_config(path, overrides), str(path), download)


def plan_config(config: Config, origin: str, download: bool = True) -> Plan:
    """What the rules `prepare` and `plan` work out, in this process.

    Errors begin with the config's `origin`.
    """
    with under(origin):
        shapes: dict[str, Shape] = {}
        for dataset in cells_by_dataset(config):
            shapes |= prepare_dataset(config, dataset, download)
        return checked_plan(config, shapes)


def checked_plan(config: Config, shapes: Mapping[str, Shape]) -> Plan:
    """Hold the config against its prepared data, of these shapes, and try the user's code."""
    store = Store(config.root)
    config = as_stored(store, config)
    note_retraining(store, config)
    for cell in {(cell.dataset.name, cell.data_id): cell for cell in config.grid()}.values():
        if store.data(cell.data_id).exists() and not cell.given:
            check_against_data(store, config, cell)
    _check_conjectures(config, shapes)
    try_out(config)
    plan = _plan_with_jobs(store, config, shapes)
    _borrow_curves(plan)
    return plan


def draft_plan(config: Config) -> Plan:
    """The next run's plan, as far as it is known before any data are read or code is tried.

    It has the same jobs, but their estimates and their cells' ids may yet change.
    """
    store = Store(config.root)
    config = as_stored(store, config)
    cells = one_for_each_data_id(config.cells.values())
    return _plan_with_jobs(
        store, config, {cell.data_id: known_shape(store, cell) for cell in cells}
    )


def stored_plan(config: Config, origin: str) -> Plan:
    """The plan of what the store holds. It writes nothing, and runs no user's code.

    Files that are not yet prepared are read, for their shapes.
    """
    store = Store(config.root)
    config = as_trained(store, config)
    prepare = Preparer(config)
    shapes = {}
    for cell in one_for_each_data_id(config.cells.values()):
        if store.data(cell.data_id).exists() or cell.dataset.spec.needs_download:
            shapes[cell.data_id] = known_shape(store, cell)
        else:
            with under(origin):
                values, _ = packed(prepare(cell.dataset, cell.norm))
            shapes[cell.data_id] = prepared_shape(values)
    return _plan_with_jobs(store, config, shapes)


def _check_conjectures(config: Config, shapes: Mapping[str, Shape]) -> None:
    """A user's `bound` is refused if it is no valid Γ at some dataset's number of classes."""
    for choice in config.losses:
        with under(f"losses: {choice.spec}: bound"):
            for classes in {shape.classes for shape in shapes.values()}:
                choice.results(Setting(classes, choice.spec.constants))


def _plan_with_jobs(store: Store, config: Config, shapes: Mapping[str, Shape]) -> Plan:
    """It takes in what the trial found: the networks' sizes, and the files that code reads."""
    shapes = {
        data_id: replace(shape, sizes=measured_sizes(store, config, data_id))
        for data_id, shape in shapes.items()
    }
    config = with_reads(store, config)
    return Plan(config, pack(config, shapes))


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
