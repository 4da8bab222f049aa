"""From a config file to a frozen plan, with every check that can precede training."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.data.describe import describe
from hbounds.errors import InputError, under
from hbounds.experiment.cost import UNKNOWN_SHAPE, Shape
from hbounds.experiment.frozen import freeze
from hbounds.experiment.grid import Cell, Config
from hbounds.experiment.packing import pack
from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import description_of, store_dataset, stored_descriptions
from hbounds.experiment.store import Store
from hbounds.files import digest, write_text
from hbounds.theory.setting import Setting


def make_plan(
    path: Path, overrides: Mapping[str, Any] | None = None, download: bool = True
) -> Plan:
    """It prepares the data, and disturbs no running sweep."""
    from hbounds.experiment.config_file import read_config  # a bare GPU image may have no YAML

    return plan_config(read_config(path, overrides), str(path), download)


def plan_config(config: Config, origin: str, download: bool = True) -> Plan:
    """Without `download`, data that has not arrived is taken to be of MNIST's size."""
    root = Path(config.output) / config.name
    store = Store(root)
    store.create()
    with under(origin):
        examples = {(cell.dataset.name, cell.data_id): cell for cell in config.cells.values()}
        shapes = {cell.data_id: _shape(store, config, cell, download) for cell in examples.values()}
        for choice in config.losses:
            with under(f"losses: {choice.spec}: bound"):
                for classes in {shape.classes for shape in shapes.values()}:
                    choice.results(Setting(classes, choice.spec.parameters))
        plan = Plan(root, config, pack(config, shapes))
        plan.save()
        _try_user_code(plan)
    return plan


def _shape(store: Store, config: Config, cell: Cell, download: bool) -> Shape:
    """Of a cell's data, once it is prepared and checked against the config."""
    record, named = store.data(cell.data_id), cell.dataset
    if named.spec.needs_download and not download and not record.exists():
        return UNKNOWN_SHAPE
    new = store_dataset(store, config, cell)
    values = record.values()
    found = description_of(values)
    if new and not cell.given:
        lines = "".join(f"  {line}\n" for line in describe(found, config.gamma))
        text = f"Dataset {named.name}, scaled for the {cell.norm:g}-norm:\n{lines}"
        write_text(store.folder.parent / "logs" / f"data-{cell.data_id}.log", text)
        print(text * (not named.spec.fold), end="", file=sys.stderr)
    classes = len(found.classes)
    if not cell.given:
        named.check_sizes(found.train_rows)
        with under(f"datasets.{named.name}"):
            named.target.on(found.classes, np.eye(classes))
        config.check_models(found.features, classes)
        if config.training.augment and not found.image:
            raise InputError(
                f"training.augment: {named.name} holds no images; give it a `shape` or run it apart"
            )
    return Shape(
        found.train_rows, found.test_rows, found.features, classes, values["labels_per_point"]
    )


def _try_user_code(plan: Plan) -> None:
    """In a process of its own, which keeps PyTorch out of this one."""
    config = plan.config
    specs = [spec for choice in config.losses for spec in (choice.spec, choice.warm_start)]
    code = [spec for spec in specs if spec and spec.code]
    networks = [named.set for named in config.hypotheses if hasattr(named.set, "factory")]
    passed = plan.receipt(
        f"trial-{digest([freeze((*code, *networks)), list(stored_descriptions(plan))])}"
    )
    if (code or networks) and not passed.exists():
        command = [sys.executable, "-m", "hbounds.steps", str(plan.path), "trial"]
        trial = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
        if trial.returncode:
            raise InputError(trial.stderr.strip().removeprefix("error: "))
        print(trial.stderr, end="", file=sys.stderr)
        write_text(passed, "")
