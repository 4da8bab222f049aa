"""All that a store of an earlier format needs. `migrate` alone writes, and deletes nothing.

Format 1 misread some files, and kept no buffers of a user's network. Formats 1 and 2 let copies of
a row and a saved index leak, did not say which config ran a cell, and kept no row's prediction.
Their models, of revision 1, stopped short of the minimizer in a bounded set, and shared one sample.
Formats 1 to 3 erased some categories, and let ids and a test part's rows into training; their
certificates of a network with max pooling could be false.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from hbounds.config.grid import REVISIONS, Cell, Config, NamedDataset
from hbounds.core.errors import note
from hbounds.core.files import digest
from hbounds.core.interval import Interval
from hbounds.data.dataset import Dataset, Points
from hbounds.data.spec import BUNDLED, GENERATED_TRAIN_SIZE
from hbounds.evaluation.results import Decisions, Measurement
from hbounds.evaluation.sampling import Sample
from hbounds.store.ownership import RECORDS_RUNS, record_unclaimed, release_unclaimed
from hbounds.store.plan import Plan
from hbounds.store.prepared import (
    Preparer,
    downloads,
    load_dataset,
    packed,
    store_dataset,
)
from hbounds.store.progress import claimed
from hbounds.store.records import FORMAT, Store
from hbounds.targets.base import Target

RETIRED = ".format-1"  # the suffix of a model that is set aside
_FIRST_REREADING = 3  # the first format that stored a dataset's new reading beside its old one
_BLOCK = 2000  # rows


def migrate(store: Store, config: Config) -> None:
    """Read the config's data again. What now comes out otherwise is stored beside the old."""
    offline = not downloads(config).exists()
    old = [(d, n) for d, n in _unchecked(store, config) if not (d.spec.needs_download and offline)]
    if store.version == FORMAT and not old:
        return
    with claimed(config.root):
        if store.version < RECORDS_RUNS:
            record_unclaimed(store)
        store.stamp()
        prepared = Preparer(config)
        for named, norm in old:
            fresh, record = prepared(named, norm), store.data(named.data_id(norm))
            if _alike(load_dataset(store, named.data_id(norm)), fresh):
                (values, arrays), (kept, stored) = packed(fresh), record.read()
                renewed = {key: values[key] for key in ("description", "encoding", "format")}
                record.write(kept | renewed, arrays | stored)
                continue
            store_dataset(store, _read_in(FORMAT, named, norm).data_id(norm), fresh)
            note(
                f"dataset {named.name} is now read or split differently, so its cells are "
                "trained anew; the earlier models stay in the store until they are pruned"
            )


def as_stored(store: Store, config: Config) -> Config:
    """With each dataset at its latest reading."""

    def latest(named: NamedDataset) -> NamedDataset:
        for norm, version in product(config.norm, range(_FIRST_REREADING, FORMAT + 1)):
            anew = _read_in(version, named, norm)
            if store.data(anew.data_id(norm)).path.exists():
                named = anew
        return named

    return replace(config, datasets=tuple(map(latest, config.datasets)))


def as_trained(store: Store, config: Config) -> Config:
    """As `as_stored`. Until a run has trained any cell anew, its cells are the earlier ones."""

    def has_models(one: Config) -> bool:
        return any(store.model(cell.id).path.exists() for cell in one.grid() if cell.trained)

    latest = as_stored(store, config)
    if not (store.folder / "cells").exists() or has_models(latest):
        return latest
    return earlier if has_models(earlier := _earlier(config)) else latest


def _earlier(config: Config) -> Config:
    def as_it_was(named: NamedDataset) -> NamedDataset:
        spec, most = named.spec, max(size or 0 for size in named.train_sizes)
        if spec.is_endless and spec.size == GENERATED_TRAIN_SIZE < most:
            spec = replace(spec, size=most)
            named = replace(named, spec=spec, fingerprint=digest(spec.identity()))
        return replace(named, readings=())

    return replace(config, revision=1, datasets=tuple(map(as_it_was, config.datasets)))


def note_retraining(store: Store, config: Config) -> None:
    if as_trained(store, config).revision < REVISIONS["model"]:
        note(
            "a run retrains the models of an earlier release, since training now reaches the "
            "minimizer within norm bounds, and each seed draws its own sample and labels; the "
            "earlier models stay loadable until they are pruned"
        )


def supersede(plan: Plan) -> None:
    """Once a run has begun, `prune` may take the earlier models of its cells."""
    release_unclaimed(plan, lambda: {f"cells/{cell.id}" for cell in _earlier(plan.config).grid()})


def _unchecked(store: Store, config: Config) -> Iterator[tuple[NamedDataset, float]]:
    """The datasets, with a norm, whose stored reading may be one that is now known to be wrong."""
    for named in as_stored(store, config).datasets:
        for norm in config.norm if named.spec.source in (None, *BUNDLED) else ():
            record = store.data(named.data_id(norm))
            if record.exists() and record.values().get("format", 1) < FORMAT:
                yield named, norm


def note_unchecked(plan: Plan) -> None:
    store, config = plan.store, plan.config
    note_retraining(store, config)
    networks = (cell for cell in config.cells.values() if not cell.set.batched)
    if any(_has_earlier_evaluation(plan, cell) for cell in networks):
        note(
            "your networks were evaluated by an earlier release, whose certificate could be false "
            "with max pooling; the next run evaluates them again"
        )
    for name in dict.fromkeys(named.name for named, _ in _unchecked(store, config)):
        note(
            f"dataset {name} was prepared by an earlier release, which let some ids and repeated "
            "rows leak, and erased some categories; the next run reads it again, and retrains if "
            "it differs"
        )


def _has_earlier_evaluation(plan: Plan, cell: Cell) -> bool:
    """Whether a record of an earlier revision stands in for one that the cell lacks."""
    return list(plan.records("run", cell, earlier=True)) != list(plan.records("run", cell))


def _read_in(version: int, named: NamedDataset, norm: float) -> NamedDataset:
    return replace(named, readings=tuple((dict(named.readings) | {norm: version}).items()))


def _alike(old: Dataset, new: Dataset) -> bool:
    """To within the rounding of another machine, which a teacher's fit magnifies."""

    def same(a: Points, b: Points) -> bool:
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(a), _BLOCK))
        return (
            (a.stored.shape, a.p.shape) == (b.stored.shape, b.p.shape)
            and np.allclose(a.p, b.p, atol=1e-4)
            and all(np.allclose(a[rows].x, b[rows].x) for rows in blocks)
        )

    named_alike = old.description.classes == new.description.classes
    return named_alike and same(old.train, new.train) and same(old.test, new.test)


def retire_partial_networks(plan: Plan, label: str, data_id: str) -> None:
    """For a network with buffers or frozen parameters, which format 1 did not store whole."""
    cells = plan.config.cells.values()
    for cell in (c for c in cells if (c.hypothesis.label, c.data_id) == (label, data_id)):
        model = plan.store.model(cell.id)
        if model.exists() and "format" not in model.values():
            with claimed(plan.root):
                model.path.replace(model.path.with_suffix(RETIRED))
            note(f"cell {cell.id} is trained anew; it was not stored whole")


def measurement(
    values: dict[str, Any], arrays: dict[str, Any], sample: Sample, target: Target, p: np.ndarray
) -> Measurement:
    """A stored one. What an earlier revision left out is worked back from its regrets."""
    if "predicted" in arrays:
        return Measurement.unpack(values, arrays)
    summary, decisions = dict(values["summary"]), _decisions(arrays["target"], target, p)
    del summary["standard_error"]
    summary.setdefault("constant_risks", target.constant_risks(p))
    upper = attacked = summary["balanced_error"]
    if len(arrays["target"]) > 1:
        attacked = min(upper, sample.balanced_error(decisions.predicted, decisions.robust.hi))
    summary["balanced_error"] = attacked, upper
    return Measurement.unpack(values | {"summary": summary}, arrays | decisions.arrays())


def _decisions(regrets: np.ndarray, target: Target, p: np.ndarray) -> Decisions:
    """Of several predictions that would have gained the same, the likeliest is taken."""
    gain = target.gain(p)
    most, least = gain.max(1) - regrets[0], gain.max(1) - regrets[-1]
    distance = np.abs(gain - most[:, None])
    predicted = (distance - 1e-10 * p).argmin(1)
    earned = gain[np.arange(len(p)), predicted]
    return Decisions(predicted, Interval(*(np.isclose(end, earned) for end in (least, most))))
