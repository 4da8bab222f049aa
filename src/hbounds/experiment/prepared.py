"""Prepared datasets in the store."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.data.dataset import Dataset, Description, Points
from hbounds.errors import InputError, under
from hbounds.experiment.frozen import thaw
from hbounds.experiment.grid import Cell, Config
from hbounds.experiment.plan import Plan
from hbounds.experiment.store import Store
from hbounds.files import digest


def store_dataset(store: Store, config: Config, cell: Cell) -> None:
    """Prepare a cell's data, unless that is done."""
    record, named = store.data(cell.data_id), cell.dataset
    if record.exists():
        return
    from hbounds.data.prepare import prepare  # pandas and scikit-learn take seconds to import

    with under(f"datasets.{named.name}"):
        data = prepare(named.spec, cell.norm, config.limits, Path(config.output) / "downloads")
        if digest(named.spec.identity()) != named.fingerprint:
            raise InputError("its file changed while it was read; run the sweep again")
    arrays = {"train_x": data.train.x, "train_p": data.train.p, "reach": data.radii}
    arrays |= {"test_x": data.test.x, "test_p": data.test.p}
    arrays |= {} if data.clip is None else {"clip": data.clip}
    content = hashlib.sha256()
    for array in arrays.values():
        content.update(np.ascontiguousarray(array).data)
    values = {
        "description": asdict(data.description),
        "encoding": data.encoding,
        "sha256": content.hexdigest(),
        "majority_error": cell.target.constant_risk(data.test.p),
        "labels_per_point": np.count_nonzero(data.test.p) / len(data.test),
    }
    record.write(values, arrays)


def description_of(values: dict[str, Any]) -> Description:
    """From a data record's values."""
    return Description(**{key: thaw(value) for key, value in values["description"].items()})


def stored_descriptions(plan: Plan) -> dict[str, Description]:
    """By data id, of the datasets that are prepared, leaving out the witnesses."""
    records = {key: plan.store.data(key) for key, cell in plan.datasets.items() if not cell.given}
    return {key: description_of(data.values()) for key, data in records.items() if data.exists()}


def load_dataset(store: Store, data_id: str) -> Dataset:
    values, arrays = store.data(data_id).read()
    train, test = (Points(arrays[f"{part}_x"], arrays[f"{part}_p"]) for part in ("train", "test"))
    described = description_of(values)
    return Dataset(train, test, arrays["reach"], arrays.get("clip"), described, values["encoding"])
