"""Prepared datasets in the store."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.data.dataset import Dataset, Description, Points
from hbounds.errors import InputError, under
from hbounds.experiment.corrections import forget_data
from hbounds.experiment.frozen import thaw
from hbounds.experiment.grid import Cell, Config
from hbounds.experiment.plan import Plan
from hbounds.experiment.store import FORMAT, Store
from hbounds.files import digest
from hbounds.theory.target import ZERO_ONE


def store_dataset(store: Store, config: Config, cell: Cell) -> bool:
    """Prepare a cell's data, unless that is done. Whether it was prepared.

    Format 1 misread some files, so its data is read again, and is replaced if that differs.
    """
    record, named = store.data(cell.data_id), cell.dataset
    record.set_aside_if_damaged()
    old = record.values() if record.exists() else None
    downloads = Path(config.output) / "downloads"
    cached = named.spec.needs_download and downloads.exists()
    if old and (
        "format" in old or not (named.spec.path or cached or named.spec.source == "digits")
    ):
        return False
    from hbounds.data.prepare import prepare  # pandas and scikit-learn take seconds to import

    with under(f"datasets.{named.name}"):
        data = prepare(named.spec, cell.norm, config.limits, downloads)
        if digest(named.spec.identity()) != named.fingerprint:
            raise InputError("its file changed while it was read; run the sweep again")
    if old and _alike(load_dataset(store, cell.data_id), data):
        old["description"]["shape"] = data.description.shape
        record.write(old | {"format": FORMAT}, record.read()[1])
        return False
    if old:
        forget_data(store, old["sha256"])
    arrays = {"train_x": data.train.stored, "train_p": data.train.p, "reach": data.radii}
    arrays |= {"test_x": data.test.stored, "test_p": data.test.p}
    arrays |= {} if data.clip is None else {"clip": data.clip}
    content = hashlib.sha256()
    for array in arrays.values():
        content.update(np.ascontiguousarray(array).data)
    values = {
        "description": asdict(data.description),
        "encoding": data.encoding,
        "sha256": content.hexdigest(),
        "majority_error": ZERO_ONE.constant_risk(data.test.p),
        "labels_per_point": np.count_nonzero(data.test.p) / len(data.test),
        "divisor": data.train.divisor,
        "format": FORMAT,
    }
    record.write(values, arrays)
    return True


def _alike(old: Dataset, new: Dataset) -> bool:
    """To within the rounding of another machine, which a teacher's fit magnifies."""
    pairs = (
        (a[:2000], b[:2000], len(a) == len(b))
        for a, b in ((old.train, new.train), (old.test, new.test))
    )
    return all(
        equal
        and (a.x.shape, a.p.shape) == (b.x.shape, b.p.shape)
        and np.allclose(a.x, b.x)
        and np.allclose(a.p, b.p, atol=1e-4)
        for a, b, equal in pairs
    )


def description_of(values: dict[str, Any]) -> Description:
    """From a data record's values."""
    return Description(**{key: thaw(value) for key, value in values["description"].items()})


def stored_descriptions(plan: Plan) -> dict[str, Description]:
    """By data id, of the datasets that are prepared, leaving out the witnesses."""
    records = {key: plan.store.data(key) for key, cell in plan.datasets.items() if not cell.given}
    return {key: description_of(data.values()) for key, data in records.items() if data.exists()}


def load_dataset(store: Store, data_id: str) -> Dataset:
    values, arrays = store.data(data_id).read()
    train, test = (
        Points(arrays[f"{part}_x"], arrays[f"{part}_p"], values.get("divisor", 1.0))
        for part in ("train", "test")
    )
    described = description_of(values)
    return Dataset(train, test, arrays["reach"], arrays.get("clip"), described, values["encoding"])
