"""Prepared datasets in the store.

A data record's arrays are `train_x`, `train_p`, `test_x` and `test_p`, any optional ones of each
part, each feature's radius under the name `reach`, and any `clip`. A fold has `train_rows` in place
of its training arrays: indices into a record of unscaled rows, which all folds share.
"""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.config.frozen import thaw
from hbounds.config.grid import Config, NamedDataset
from hbounds.core.errors import InputError, under
from hbounds.core.files import digest
from hbounds.data.dataset import OPTIONAL_ARRAYS, Dataset, Description, Points
from hbounds.data.encoder import Encoder
from hbounds.store.migration.datasets import present_data_values
from hbounds.store.plan import Plan
from hbounds.store.records import FORMAT, Store
from hbounds.targets.base import ZERO_ONE


def downloads(config: Config) -> Path:
    return Path(config.output) / "downloads"


class Preparer:
    """Reads and prepares a config's datasets.

    It keeps the last source that it read, for that one's other folds and norms.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self._last_read: dict[Any, Any] = {}  # at most one, by its spec

    def __call__(self, dataset: NamedDataset, norm: float) -> Dataset:
        from hbounds.data.prepare import prepare, read  # its libraries take seconds to import

        limits = self.config.limits
        source = replace(dataset.spec, fold=None)
        with under(f"datasets.{dataset.key}"):
            if source not in self._last_read:
                self._last_read.clear()
                self._last_read[source] = read(source, limits, downloads(self.config))
                if digest(dataset.spec.identity()) != dataset.fingerprint:
                    raise InputError("its file changed while it was read; run the sweep again")
            return prepare(dataset.spec, norm, limits, self._last_read[source])


def packed(data: Dataset) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The values and arrays of its record."""
    arrays = {  # the checksum takes them in this order
        "train_x": data.train.stored,
        "train_p": data.train.p,
        "reach": data.radii,
        "test_x": data.test.stored,
        "test_p": data.test.p,
    }
    if data.clip is not None:
        arrays["clip"] = data.clip
    values = {
        "description": asdict(data.description),
        "encoding": data.encoder.to_json(),
        "sha256": _sha256(*arrays.values()),
        "majority_error": ZERO_ONE.constant_risk(data.test.p),
        "labels_per_point": np.count_nonzero(data.test.p) / len(data.test),
        "divisor": data.train.divisor,
        "format": FORMAT,
    }
    for part, points in {"train": data.train, "test": data.test}.items():
        for name in OPTIONAL_ARRAYS:
            if getattr(points, name) is not None:
                arrays[f"{part}_{name}"] = getattr(points, name)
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
        all_rows, train_rows = data.whole
        values["rows"] = digest([_sha256(all_rows.stored, all_rows.p), all_rows.stored.shape])
        shared = store.data(values["rows"])
        if not shared.exists():
            shared.write({}, {"x": all_rows.stored, "p": all_rows.p})
        arrays["train_rows"] = train_rows
        del arrays["train_x"], arrays["train_p"]
    store.data(data_id).write(values, arrays)


def description_of(values: dict[str, Any]) -> Description:
    """From a data record's values."""
    return Description(**{name: thaw(value) for name, value in values["description"].items()})


def encoder_of(values: dict[str, Any]) -> Encoder:
    """From a data record's values."""
    return Encoder.from_json(present_data_values(values)["encoding"])


def stored_descriptions(plan: Plan) -> dict[str, Description]:
    """By data id, of the datasets that are prepared, leaving out the witnesses."""
    descriptions = {}
    for data_id, cell in plan.datasets.items():
        record = plan.store.data(data_id)
        if not cell.given and record.exists():
            descriptions[data_id] = description_of(record.values())
    return descriptions


def load_dataset(store: Store, data_id: str) -> Dataset:
    stored_values, arrays = store.data(data_id).read()
    values = present_data_values(stored_values)
    encoder = encoder_of(values)
    if "rows" in values:
        _, shared = store.data(values["rows"]).read()
        x = shared["x"][arrays["train_rows"]]
        # Pixels stay bytes, which `Points` divides on use.
        arrays["train_x"] = x if x.dtype == np.uint8 else encoder.scale_(x)
        arrays["train_p"] = shared["p"][arrays["train_rows"]]
    train = _points(arrays, "train", values["divisor"])
    test = _points(arrays, "test", values["divisor"])
    description = description_of(values)
    return Dataset(train, test, arrays["reach"], arrays.get("clip"), description, encoder)


def load_labels(store: Store, data_id: str) -> Points:
    """The evaluation rows without their features."""
    _, arrays = store.data(data_id).read([f"test_{name}" for name in ("p", *OPTIONAL_ARRAYS)])
    arrays["test_x"] = arrays["test_p"][:, :0]
    return _points(arrays, "test", divisor=1.0)


def _points(arrays: dict[str, Any], part: str, divisor: float) -> Points:
    optional = {name: arrays.get(f"{part}_{name}") for name in OPTIONAL_ARRAYS}
    return Points(arrays[f"{part}_x"], arrays[f"{part}_p"], divisor, **optional)
