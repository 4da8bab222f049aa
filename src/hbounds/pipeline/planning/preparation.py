"""Reading, preparing and storing the data of one `{dataset}`."""

import sys
from collections.abc import Iterable

from hbounds.config.grid import Cell, Config
from hbounds.config.wildcards import cells_by_dataset
from hbounds.data.describe import describe
from hbounds.pipeline.planning.shapes import Shape, guessed_shape, prepared_shape
from hbounds.store.migration.configs import as_stored
from hbounds.store.migration.upgrade import migrate
from hbounds.store.prepared import Preparer, store_dataset
from hbounds.store.records import Store


def prepare_dataset(config: Config, dataset: str, download: bool = True) -> dict[str, Shape]:
    """Store what is missing of it, and give the shape of each fold and norm, by the data's id.

    Without `download`, the shape of data that have not arrived is a guess.
    """
    store = Store(config.root)
    store.create()
    migrate(store, config, {cell.dataset.name for cell in cells_by_dataset(config)[dataset]})
    config = as_stored(store, config)

    prepare = Preparer(config)
    shapes = {}
    for cell in one_for_each_data_id(cells_by_dataset(config)[dataset]):
        if download or not cell.dataset.spec.needs_download:
            _store_if_missing(store, prepare, cell)
        shapes[cell.data_id] = known_shape(store, cell)
    return shapes


def one_for_each_data_id(cells: Iterable[Cell]) -> list[Cell]:
    return list({cell.data_id: cell for cell in cells}.values())


def known_shape(store: Store, cell: Cell) -> Shape:
    """Of the cell's data in the store. If they are not there, it is a guess."""
    record = store.data(cell.data_id)
    return prepared_shape(record.values()) if record.exists() else guessed_shape(cell.dataset)


def _store_if_missing(store: Store, prepare: Preparer, cell: Cell) -> None:
    """What was made of the source is shown for the first fold."""
    records = store.data_and_rows(cell.data_id)
    for record in records:
        record.set_aside_if_damaged()
    if all(record.exists() for record in records):
        return
    data = prepare(cell.dataset, cell.norm)
    store_dataset(store, cell.data_id, data)
    if not (cell.given or cell.dataset.spec.fold):
        lines = "".join(f"  {line}\n" for line in describe(data.description, prepare.config.gamma))
        name = cell.dataset.name
        if cell.dataset.corruption:
            name = f"{cell.dataset.key}, before any `imbalance` or `train_label_noise`"
        text = f"Dataset {name}, scaled for the {cell.norm:g}-norm:\n{lines}"
        print(text, end="", file=sys.stderr)
