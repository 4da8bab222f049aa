"""Bringing a store to the present format, as a run does before it plans."""

from collections.abc import Collection

import numpy as np

from hbounds.config.grid import Config, NamedDataset
from hbounds.core.errors import note
from hbounds.data.dataset import Dataset, Points
from hbounds.store.migration.configs import as_read_in, outdated_readings
from hbounds.store.migration.unclaimed import record_unclaimed
from hbounds.store.plan import Plan
from hbounds.store.prepared import Preparer, downloads, load_dataset, packed, store_dataset
from hbounds.store.records import FORMAT, Store

RETIRED = ".format-1"  # the suffix of a model that is set aside
_ROWS_AT_A_TIME = 2000  # so that comparing two sets of images takes little memory
_P_TOLERANCE = 1e-4  # another machine's rounding, which a teacher's fit magnifies


def migrate(store: Store, config: Config, names: Collection[str]) -> None:
    """Read the datasets of those names again. What comes out otherwise is stored beside the old."""
    if store.version < FORMAT:
        record_unclaimed(store)
        store.stamp()
    prepare = Preparer(config)
    has_downloads = downloads(config).exists()
    for dataset, norm in list(outdated_readings(store, config)):
        if dataset.name in names and (has_downloads or not dataset.spec.needs_download):
            _store_new_reading(store, dataset, norm, prepare(dataset, norm))


def _store_new_reading(store: Store, dataset: NamedDataset, norm: float, fresh: Dataset) -> None:
    data_id = dataset.data_id(norm)
    if not _are_alike(load_dataset(store, data_id), fresh):
        store_dataset(store, as_read_in(FORMAT, dataset, norm).data_id(norm), fresh)
        note(
            f"dataset {dataset.name} is now read or split differently, so its cells are "
            "trained anew; the earlier models stay in the store until they are pruned"
        )
        return
    # The rows that the models were trained on stay, and the record gains what it lacked.
    old_values, old_arrays = store.data(data_id).read()
    new_values, new_arrays = packed(fresh)
    renewed = {name: new_values[name] for name in ("description", "encoding", "format")}
    store.data(data_id).write(old_values | renewed, new_arrays | old_arrays)


def _are_alike(old: Dataset, new: Dataset) -> bool:
    return (
        old.description.classes == new.description.classes
        and _have_same_rows(old.train, new.train)
        and _have_same_rows(old.test, new.test)
    )


def _have_same_rows(old: Points, new: Points) -> bool:
    if old.stored.shape != new.stored.shape or old.p.shape != new.p.shape:
        return False
    if not np.allclose(old.p, new.p, atol=_P_TOLERANCE):
        return False
    starts = range(0, len(old), _ROWS_AT_A_TIME)
    blocks = (slice(start, start + _ROWS_AT_A_TIME) for start in starts)
    return all(np.allclose(old[rows].x, new[rows].x) for rows in blocks)


def retire_partial_networks(plan: Plan, label: str, data_id: str) -> None:
    """For a network with buffers or frozen parameters, which format 1 did not store whole."""
    for cell in plan.config.cells.values():
        if cell.hypothesis.label != label or cell.data_id != data_id:
            continue
        model = plan.store.model(cell.id)
        if model.exists() and "format" not in model.values():
            model.path.replace(model.path.with_suffix(RETIRED))
            note(f"cell {cell.id} is trained anew; it was not stored whole")
