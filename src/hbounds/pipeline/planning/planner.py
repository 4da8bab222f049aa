"""From a config file to a frozen plan, with every check that can precede training."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.config.grid import Cell, Config
from hbounds.core.errors import InputError, under
from hbounds.core.files import write_text
from hbounds.data.describe import describe
from hbounds.pipeline.planning.cost import UNKNOWN_SHAPE, Shape
from hbounds.pipeline.planning.packing import pack
from hbounds.pipeline.planning.trial import measured_sizes, try_out, with_reads
from hbounds.store.migration.configs import as_stored, as_trained
from hbounds.store.migration.notes import note_retraining
from hbounds.store.migration.upgrade import migrate
from hbounds.store.plan import Plan
from hbounds.store.prepared import (
    Preparer,
    description_of,
    encoder_of,
    load_dataset,
    packed,
    store_dataset,
)
from hbounds.store.records import Record, Store
from hbounds.theory.setting import Setting


def make_plan(
    path: Path, overrides: Mapping[str, Any] | None = None, download: bool = True
) -> Plan:
    """It prepares the data, and disturbs no running sweep."""
    from hbounds.config.file import read_config  # a bare GPU image may have no YAML

    return plan_config(read_config(path, overrides), str(path), download)


def plan_config(config: Config, origin: str, download: bool = True) -> Plan:
    """Without `download`, data that has not arrived is taken to be of MNIST's size."""
    store = Store(config.root)
    with under(origin):
        store.create()
        migrate(store, config)
        config, shapes = as_stored(store, config), {}
        note_retraining(store, config)
        prepared = Preparer(config)
        for cell in _examples(config):
            if download or not cell.dataset.spec.needs_download:
                _store_dataset(store, prepared, cell)
            if (record := store.data(cell.data_id)).exists() and not cell.given:
                _check_dataset(config, cell, record.values())
                _check_validation_parts(store, config, cell)
            shapes[cell.data_id] = _shape(store, prepared, cell)
        for choice in config.losses:
            with under(f"losses: {choice.spec}: bound"):
                for classes in {shape.classes for shape in shapes.values()}:
                    choice.results(Setting(classes, choice.spec.parameters))
        try_out(config)
    plan = _packed(store, config, shapes)
    plan.save()
    _borrow_curves(plan)
    return plan


def stored_plan(config: Config, origin: str) -> Plan:
    """The plan as far as the store tells it. It writes nothing, and runs no user's code."""
    store = Store(config.root)
    prepared = Preparer(config := as_trained(store, config))
    with under(origin):
        shapes = {cell.data_id: _shape(store, prepared, cell) for cell in _examples(config)}
    return _packed(store, config, shapes)


def _packed(store: Store, config: Config, shapes: dict[str, Shape]) -> Plan:
    shapes = {k: replace(v, sizes=measured_sizes(store, config, k)) for k, v in shapes.items()}
    config = with_reads(store, config)
    return Plan(config.root, config, pack(config, shapes))


def _borrow_curves(plan: Plan) -> None:
    """A calibration curve depends on the loss and the classes alone, so any sweep's will do."""
    others = sorted({*plan.root.parent.glob(f"*/{plan.store.folder.name}")} - {plan.store.folder})
    for job in (job for job in plan.jobs.values() if job.kind == "calibrate"):
        for cell in plan.unfinished(job):
            for record in plan.records(job.kind, cell):
                known = (Record(other / plan.store.name(record.path)) for other in others)
                if found := next(filter(Record.exists, known), None):
                    record.write(*found.read())


def _examples(config: Config) -> list[Cell]:
    return list({(cell.dataset.name, cell.data_id): cell for cell in config.grid()}.values())


def _store_dataset(store: Store, prepared: Preparer, cell: Cell) -> None:
    records, named, config = store.data_and_rows(cell.data_id), cell.dataset, prepared.config
    for record in records:
        record.set_aside_if_damaged()
    if all(record.exists() for record in records):
        return
    store_dataset(store, cell.data_id, data := prepared(named, cell.norm))
    if not cell.given:
        lines = "".join(f"  {line}\n" for line in describe(data.description, config.gamma))
        text = f"Dataset {named.name}, scaled for the {cell.norm:g}-norm:\n{lines}"
        write_text(config.root / "logs" / f"data-{cell.data_id}.log", text)
        if not named.spec.fold:
            print(text, end="", file=sys.stderr)


def _shape(store: Store, prepared: Preparer, cell: Cell) -> Shape:
    if (record := store.data(cell.data_id)).exists():
        values = record.values()
    elif cell.dataset.spec.needs_download:
        return UNKNOWN_SHAPE
    else:
        values = packed(prepared(cell.dataset, cell.norm))[0]
    data = description_of(values)
    sizes = data.train_rows, data.test_rows, data.features, len(data.classes)
    return Shape(*sizes, values["labels_per_point"])


def _check_dataset(config: Config, cell: Cell, values: dict[str, Any]) -> None:
    named, data = cell.dataset, description_of(values)
    named.check_sizes(data.train_rows)
    with under(f"datasets.{named.key}"):
        rows = max(size or 0 for size in named.train_sizes)
        columns = max(data.features, len(data.classes))
        config.limits.check_values(rows, columns, "lower `train_size`")
        named.target.on(data.classes, np.eye(len(data.classes)))
        outputs = len(data.classes) + len(named.target.actions)
        for choice in config.losses_on(named):
            choice.spec.require(outputs)
        for given in (h for h in config.hypotheses if getattr(h.set, "weights", None)):
            _check_for_weights(given.name, named.scale_stated, values)
    config.check_models(data.features, outputs)
    if config.training[0].augment and not data.image:
        raise InputError(
            f"training.augment: {named.name} holds no images; give it a `shape` or run it apart"
        )


def _check_validation_parts(store: Store, config: Config, example: Cell) -> None:
    """`select` needs one for every seed and sample size."""
    if not example.validated:
        return
    named, data = example.dataset, load_dataset(store, example.data_id)
    shares = {training.validation for training in config.training}
    for size, seed in product(named.train_sizes, config.seeds):
        rows = replace(example, train_size=size, seed=seed).sample(data)
        too_few = len(rows) * min(shares) < 1
        if too_few or any(data.parted(rows, share).validation is None for share in shares):
            raise InputError(
                f"datasets.{named.key}: {len(rows)} training rows leave none to `select` on, since "
                "each class must keep some and a group is never divided; give it more rows or "
                "groups, or raise `training.validation`"
            )


def _check_for_weights(name: str, scale_stated: bool, values: dict[str, Any]) -> None:
    """A file of weights says nothing of the inputs and the classes that it was trained on."""
    data, encoder = description_of(values), encoder_of(values)
    widths = set(encoder.width)
    usual = widths == {1} or (data.image and widths == {255})
    if not scale_stated and (any(encoder.offset) or not usual):
        pixels = "`scale: range` for bytes divided by 255, " if data.image else ""
        raise InputError(
            f"the weights of {name} would be given rescaled inputs; say what they were trained "
            f"on: {pixels}`scale: none` for the file's own values, or another `scale`"
        )
    if data.order_in_doubt:
        raise InputError(
            f"the weights of {name} may score the numbered folders in either order; add "
            "`class_order: text` for 1, 10, 2, as torchvision and Keras have them, or "
            "`class_order: number`"
        )
