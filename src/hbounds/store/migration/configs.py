"""A config as a store holds it, which may be at another reading of its data or an old revision."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from hbounds.config.grid import Config, NamedDataset
from hbounds.core.files import digest
from hbounds.data.spec import BUNDLED, GENERATED_TRAIN_SIZE
from hbounds.store.records import FORMAT, Store

_FIRST_REREADING = 3  # the first format that stored a dataset's new reading beside its old one


def as_stored(store: Store, config: Config) -> Config:
    """With each dataset at the latest reading that the store holds."""

    def latest(dataset: NamedDataset) -> NamedDataset:
        for norm, version in product(config.norm, range(_FIRST_REREADING, FORMAT + 1)):
            reread = as_read_in(version, dataset, norm)
            if store.data(reread.data_id(norm)).path.exists():
                dataset = reread
        return dataset

    return replace(config, datasets=tuple(latest(dataset) for dataset in config.datasets))


def as_trained(store: Store, config: Config) -> Config:
    """As `as_stored`. Until a run has trained any cell anew, its cells are the earlier ones."""
    latest = as_stored(store, config)
    if not (store.folder / "cells").exists():
        return latest
    newest_first = [latest, replace(latest, revision=2), in_revision_1(config)]
    return next((one for one in newest_first if _has_models(store, one)), latest)


def _has_models(store: Store, config: Config) -> bool:
    return any(store.model(cell.id).path.exists() for cell in config.grid() if cell.trained)


def in_revision_1(config: Config) -> Config:
    """It drew no labels, and took each sample from a generator's stored rows."""
    datasets = []
    for dataset in config.datasets:
        spec = dataset.spec
        if spec.is_endless and spec.size == GENERATED_TRAIN_SIZE < dataset.largest_train_size:
            spec = replace(spec, size=dataset.largest_train_size)
            dataset = replace(dataset, spec=spec, fingerprint=digest(spec.identity()))
        datasets.append(replace(dataset, readings=(), draws_labels=False))
    return replace(config, revision=1, datasets=tuple(datasets))


def as_read_in(version: int, dataset: NamedDataset, norm: float) -> NamedDataset:
    """The dataset under the id that it got if that format read it otherwise than the one before."""
    readings = dict(dataset.readings) | {norm: version}
    return replace(dataset, readings=tuple(readings.items()))


def outdated_readings(store: Store, config: Config) -> Iterator[tuple[NamedDataset, float]]:
    """Each dataset and norm that an earlier format read, perhaps wrongly. Generators read none."""
    for dataset, norm in product(as_stored(store, config).datasets, config.norm):
        if dataset.spec.source in (None, *BUNDLED):
            record = store.data(dataset.data_id(norm))
            if record.exists() and record.values().get("format", 1) < FORMAT:
                yield dataset, norm
