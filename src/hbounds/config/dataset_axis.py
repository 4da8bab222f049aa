"""The config's `datasets`. An entry gives one for each combination of its lists, and each fold."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from hbounds.config.grid import NamedDataset
from hbounds.core.errors import InputError, under
from hbounds.core.settings import axes_of, combinations, varied_values
from hbounds.core.validation import Entries, validate
from hbounds.data.corruption import Corruption
from hbounds.data.cost_file import table_reader
from hbounds.data.spec import CellKeys, DatasetSpec, read_cell_keys, read_dataset
from hbounds.targets.catalog import read_targets

# `train_size` is an axis within one dataset, with a column of its own.
_AXES = [name for name in axes_of(DatasetSpec) + axes_of(CellKeys) if name != "train_size"]


def read_datasets(entries: Mapping[str, Any], folder: Path) -> tuple[NamedDataset, ...]:
    found: dict[str, NamedDataset] = {}
    for name, entry in entries.items():
        for dataset in _fan_out(name, entry, folder):
            sampling = (dataset.train_sizes, dataset.draws_labels, dataset.corruption)
            content = repr((dataset.fingerprint, dataset.target.identity(), sampling))
            if content in found:
                earlier = found[content].key
                raise InputError(f"datasets.{name}: is the same data as {earlier!r}; keep one")
            found[content] = dataset
    return tuple(found.values())


def _fan_out(name: str, entry: Any, folder: Path) -> Iterator[NamedDataset]:
    place = f"datasets.{name}"
    given = validate(Entries, entry, place)
    with under(place):
        choices = combinations(given, _AXES)
    seen = set()
    for choice in choices:
        spec, sizes = read_dataset(choice, place, folder)
        cell_keys = read_cell_keys(choice, place)
        settings = varied_values(given, _AXES, vars(spec) | vars(cell_keys))
        if settings in seen:  # a value that is listed twice
            continue
        seen.add(settings)

        with under(f"{place}.target"):
            targets = read_targets(cell_keys.target, table_reader(folder))
            # The targets of one entry differ only in a number, so they share their experts.
            spec = replace(spec, experts=next(iter(targets.values())).experts)
            if spec.experts and spec.source:
                raise InputError(f"defer: {spec.source} has no expert's answers; give a file")
        with under(place):
            draws_labels = _draws_labels(given, spec, cell_keys)

        folds = range(spec.folds) if spec.folds else [None]
        for (suffix, target), fold in product(targets.items(), folds):
            listed = ",".join(filter(None, (settings, suffix.removeprefix(":"))))
            label = f"{name}:{listed}" if listed else name
            yield replace(
                NamedDataset.of(label, replace(spec, fold=fold), sizes, target),
                scale_stated=bool(given.get("scale")),
                draws_labels=draws_labels,
                corruption=Corruption(cell_keys.imbalance, cell_keys.train_label_noise),
            )


def _draws_labels(given: Mapping[str, Any], spec: DatasetSpec, cell_keys: CellKeys) -> bool:
    """It is the same for all of a list's values, so that a noise of 0 compares with the others."""
    if cell_keys.train_labels == "exact" and cell_keys.imbalance is not None:
        raise InputError("`imbalance` thins rows by a drawn label; remove `train_labels: exact`")
    if cell_keys.train_labels:
        return cell_keys.train_labels == "drawn"
    is_noisy = spec.label_noise or isinstance(given.get("label_noise"), list | tuple)
    return bool(spec.knows_p or is_noisy or given.get("train_label_noise") or cell_keys.imbalance)
