"""From a config file to a frozen plan, with every check that can precede training."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hbounds.data.describe import describe
from hbounds.errors import InputError, under
from hbounds.experiment.config import read_config
from hbounds.experiment.cost import UNKNOWN_SHAPE, Shape
from hbounds.experiment.frozen import freeze
from hbounds.experiment.grid import Cell, Config
from hbounds.experiment.packing import pack
from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import description_of, store_dataset
from hbounds.experiment.store import Store
from hbounds.files import digest, write_text
from hbounds.theory.setting import Setting


def make_plan(path: Path, overrides: Mapping[str, Any] | None = None) -> Plan:
    """It prepares the data that needs no download, and disturbs no running sweep."""
    return plan_config(read_config(path, overrides), str(path))


def plan_config(config: Config, origin: str) -> Plan:
    root = Path(config.output) / config.name
    store = Store(root)
    store.create()
    with under(origin):
        examples = {(cell.dataset.name, cell.data_id): cell for cell in config.cells.values()}
        shapes = {cell.data_id: _shape(store, config, cell) for cell in examples.values()}
        for shape in set(shapes.values()) - {UNKNOWN_SHAPE}:
            config.check_models(shape.features, shape.classes)
        for choice in config.losses:
            with under(f"losses: {choice.spec}: bound"):
                for classes in {shape.classes for shape in shapes.values()}:
                    choice.results(Setting(classes, choice.spec.parameters))
        plan = Plan(root, config, pack(config, shapes))
        plan.save()
        _try_user_code(plan)
    return plan


def prepare_and_describe(store: Store, config: Config, cell: Cell) -> None:
    """Prepare a cell's data, and tell the user what was made of it."""
    store_dataset(store, config, cell)
    if not cell.given:
        description = description_of(store.data(cell.data_id).values())
        lines = "".join(f"  {line}\n" for line in describe(description, config.gamma))
        text = f"Dataset {cell.dataset.name}, scaled for the {cell.norm:g}-norm:\n{lines}"
        write_text(store.folder.parent / "logs" / f"data-{cell.data_id}.log", text)
        print(text, end="", file=sys.stderr)


def _shape(store: Store, config: Config, cell: Cell) -> Shape:
    if cell.dataset.spec.needs_download:
        return UNKNOWN_SHAPE
    if not store.data(cell.data_id).exists():
        prepare_and_describe(store, config, cell)
    values = store.data(cell.data_id).values()
    found = description_of(values)
    cell.dataset.check_sizes(found.train_rows)
    classes = len(found.classes)
    return Shape(
        found.train_rows, found.test_rows, found.features, classes, values["labels_per_point"]
    )


def _try_user_code(plan: Plan) -> None:
    """In a process of its own, which keeps PyTorch out of this one."""
    config = plan.config
    specs = [spec for choice in config.losses for spec in (choice.spec, choice.warm_start)]
    code = [spec for spec in specs if spec and spec.code]
    networks = [named.set for named in config.hypotheses if hasattr(named.set, "factory")]
    passed = plan.receipt(f"trial-{digest([freeze((*code, *networks)), list(plan.datasets)])}")
    if (code or networks) and not passed.exists():
        command = [sys.executable, "-m", "hbounds.steps", str(plan.path), "trial"]
        trial = subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False)
        if trial.returncode:
            raise InputError(trial.stderr.strip().removeprefix("error: "))
        print(trial.stderr, end="", file=sys.stderr)
        write_text(passed, "")
