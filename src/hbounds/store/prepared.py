"""Prepared datasets in the store."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.config.frozen import thaw
from hbounds.config.grid import Config, NamedDataset
from hbounds.core.errors import InputError, under
from hbounds.core.files import digest
from hbounds.data.dataset import OPTIONAL, Dataset, Description, Points
from hbounds.data.encoder import Encoder
from hbounds.store.plan import Plan
from hbounds.store.records import FORMAT, Store
from hbounds.targets.base import ZERO_ONE


def downloads(config: Config) -> Path:
    return Path(config.output) / "downloads"


class Preparer:
    """It keeps the last source that it read, for that one's other folds and norms."""

    def __init__(self, config: Config) -> None:
        self.config, self._last = config, dict[Any, Any]()

    def __call__(self, named: NamedDataset, norm: float) -> Dataset:
        from hbounds.data.prepare import prepare, read  # its libraries take seconds to import

        limits, whole = self.config.limits, replace(named.spec, fold=None)
        with under(f"datasets.{named.key}"):
            if whole not in self._last:
                self._last.clear()
                self._last[whole] = read(whole, limits, downloads(self.config))
                if digest(named.spec.identity()) != named.fingerprint:
                    raise InputError("its file changed while it was read; run the sweep again")
            return prepare(named.spec, norm, limits, self._last[whole])


def packed(data: Dataset) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The values and arrays of its record."""
    arrays = {"train_x": data.train.stored, "train_p": data.train.p, "reach": data.radii}
    arrays |= {"test_x": data.test.stored, "test_p": data.test.p}
    arrays |= {} if data.clip is None else {"clip": data.clip}
    content = _sha256(*arrays.values())
    for part, points in (("train", data.train), ("test", data.test)):
        arrays |= {f"{part}_{n}": a for n in OPTIONAL if (a := getattr(points, n)) is not None}
    values = {
        "description": asdict(data.description),
        "encoding": data.encoder.to_json(),
        "sha256": content,
        "majority_error": ZERO_ONE.constant_risk(data.test.p),
        "labels_per_point": np.count_nonzero(data.test.p) / len(data.test),
        "divisor": data.train.divisor,
        "format": FORMAT,
    }
    return values, arrays


def _sha256(*arrays: np.ndarray) -> str:
    content = hashlib.sha256()
    for array in arrays:
        content.update(np.ascontiguousarray(array).data)
    return content.hexdigest()


def store_dataset(store: Store, data_id: str, data: Dataset) -> None:
    """Folds that encode their file alike share one record of its rows, and each scales its own."""
    values, arrays = packed(data)
    if data.whole:
        whole, places = data.whole
        values["rows"] = digest([_sha256(whole.stored, whole.p), whole.stored.shape])
        if not (shared := store.data(values["rows"])).exists():
            shared.write({}, {"x": whole.stored, "p": whole.p})
        arrays["train_rows"] = places
        del arrays["train_x"], arrays["train_p"]
    store.data(data_id).write(values, arrays)


def description_of(values: dict[str, Any]) -> Description:
    """From a data record's values."""
    return Description(**{key: thaw(value) for key, value in values["description"].items()})


def encoder_of(values: dict[str, Any]) -> Encoder:
    """From a data record's values. Formats 1 to 3 kept what they knew of images beside it."""
    as_bytes = values.get("divisor", 1) != 1
    images = {"white": 255 if as_bytes else None, "image": values["description"].get("shape")}
    return Encoder.from_json(images | values["encoding"])


def stored_descriptions(plan: Plan) -> dict[str, Description]:
    """By data id, of the datasets that are prepared, leaving out the witnesses."""
    records = {key: plan.store.data(key) for key, cell in plan.datasets.items() if not cell.given}
    return {key: description_of(data.values()) for key, data in records.items() if data.exists()}


def load_dataset(store: Store, data_id: str) -> Dataset:
    values, arrays = store.data(data_id).read()
    encoder = encoder_of(values)
    if "rows" in values:
        whole = store.data(values["rows"]).read()[1]
        x, arrays["train_p"] = (whole[name][arrays["train_rows"]] for name in "xp")
        arrays["train_x"] = x if x.dtype == np.uint8 else encoder.scale_(x)
    train, test = (_points(arrays, part, values.get("divisor", 1.0)) for part in ("train", "test"))
    described = description_of(values)
    return Dataset(train, test, arrays["reach"], arrays.get("clip"), described, encoder)


def load_labels(store: Store, data_id: str) -> Points:
    """The evaluation rows without their features."""
    arrays = store.data(data_id).read([f"test_{name}" for name in ("p", *OPTIONAL)])[1]
    return _points(arrays | {"test_x": arrays["test_p"][:, :0]}, "test")


def _points(arrays: dict[str, Any], part: str, divisor: float = 1.0) -> Points:
    optional = (arrays.get(f"{part}_{name}") for name in OPTIONAL)
    return Points(arrays[f"{part}_x"], arrays[f"{part}_p"], divisor, *optional)
