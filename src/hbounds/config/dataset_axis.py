"""The config's `datasets`. An entry gives one dataset for each of its targets and folds."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from hbounds.config.grid import NamedDataset
from hbounds.core.errors import InputError, under
from hbounds.data.cost_file import table_reader
from hbounds.data.spec import read_cell_keys, read_dataset
from hbounds.targets.catalog import read_targets


def read_datasets(entries: Mapping[str, Any], folder: Path) -> tuple[NamedDataset, ...]:
    found: dict[str, NamedDataset] = {}
    for name, entry in entries.items():
        for dataset in _fan_out(name, entry, folder):
            target = dataset.target.identity()
            content = repr((dataset.fingerprint, dataset.train_sizes, target, dataset.draws_labels))
            if content in found:
                earlier = found[content].key
                raise InputError(f"datasets.{name}: is the same data as {earlier!r}; keep one")
            found[content] = dataset
    return tuple(found.values())


def _fan_out(name: str, entry: Any, folder: Path) -> Iterator[NamedDataset]:
    place = f"datasets.{name}"
    spec, sizes = read_dataset(entry, place, folder)
    cell_keys = read_cell_keys(entry, place)
    with under(f"{place}.target"):
        targets = read_targets(cell_keys.target, table_reader(folder))
        # The targets of one entry differ only in a number, so they share their experts.
        spec = replace(spec, experts=next(iter(targets.values())).experts)
        if spec.experts and spec.source:
            raise InputError(f"defer: {spec.source} has no expert's answers; give a file")

    usual_labels = "drawn" if spec.knows_p or spec.label_noise else "exact"
    draws_labels = (cell_keys.train_labels or usual_labels) == "drawn"
    folds = range(spec.folds) if spec.folds else [None]
    for (suffix, target), fold in product(targets.items(), folds):
        dataset = NamedDataset.of(name + suffix, replace(spec, fold=fold), sizes, target)
        yield replace(dataset, scale_stated=bool(entry.get("scale")), draws_labels=draws_labels)
