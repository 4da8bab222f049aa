"""The training and evaluation parts."""

from dataclasses import replace

import numpy as np

from hbounds.core.errors import InputError
from hbounds.data import strata
from hbounds.data.raw import Raw, Rows
from hbounds.data.remarks import Remarks, listed
from hbounds.data.spec import DatasetSpec


def split(raw: Raw, spec: DatasetSpec, remarks: Remarks) -> tuple[Rows, Rows]:
    """Both parts. The training rows are shuffled, so that their first n are a random sample."""
    rng = np.random.default_rng(spec.seed)
    order = rng.permutation(len(raw.train))
    if raw.folds is not None:
        held = raw.folds[order] == spec.fold
        remarks.notes.append(
            f"{spec.folds} stratified folds (seed {spec.seed}), each prepared from the others' rows"
        )
        return raw.train[rng.permutation(order[~held])], raw.train[np.sort(order[held])]
    if raw.test is None:
        held = strata.test_part(*_shuffled(raw.train, order), spec.test_size)
        if not held.any():
            raise InputError(
                f"{_units(raw.train)} in {len(raw.classes)} classes leave none to evaluate on; "
                "check `label`, raise `test_size` or give a `test_path`"
            )
        # Shuffled again: which rows are held out depends on their places in `order`.
        train, test = raw.train[rng.permutation(order[~held])], raw.train[np.sort(order[held])]
        remarks.notes.append(
            f"held out {100 * spec.test_size:g}% of each class for evaluation (seed {spec.seed})"
        )
    else:
        train, test = raw.train[order], raw.test
    if spec.eval_size is not None and spec.eval_size < len(test):
        remarks.notes.append(f"evaluated on {spec.eval_size:,} of the {len(test):,} test rows")
        test = test[np.sort(rng.permutation(len(test))[: spec.eval_size])]
    for part, rows in (("training", train), ("evaluation", test)):
        if absent := [raw.classes[k] for k in np.flatnonzero(rows.p.sum(axis=0) == 0)]:
            remarks.warnings.append(f"the {part} part has no row of class {listed(absent)}")
    return train, test


def _shuffled(rows: Rows, order: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return rows.p[order], None if rows.groups is None else rows.groups[order]


def _units(rows: Rows) -> str:
    if rows.groups is None:
        return f"{len(rows)} rows"
    return f"{len(np.unique(rows.groups))} groups of rows (by `group` and `duplicates`)"


def class_repeats(raw: Raw, spec: DatasetSpec, remarks: Remarks) -> tuple[float, ...]:
    """How often a class must count in the folds that hold it, for all classes to weigh alike.

    Nothing, if every fold holds every class.
    """
    if raw.folds is None or spec.labels == "teacher" or spec.label_noise:
        return ()
    present = raw.train.p > 0
    holds = np.array([present[raw.folds == fold].any(axis=0) for fold in np.unique(raw.folds)])
    if holds.all():
        return ()
    rare = [raw.classes[k] for k in np.flatnonzero(~holds.all(axis=0))]
    remarks.warnings.append(
        f"some folds have no row of class {listed(rare)}; in a balanced error the other folds "
        "count it more, so that over all folds the classes weigh alike"
    )
    rows = np.bincount(raw.folds) @ holds
    return tuple((len(raw.train) / np.where(rows > 0, rows, np.inf)).tolist())


def with_folds(raw: Raw, spec: DatasetSpec) -> Raw:
    """With the fold of each row, if the spec asks for folds."""
    if not spec.folds:
        return raw
    if raw.test is not None:
        raise InputError("folds: the data has a test part of its own; remove `folds`")
    order = np.random.default_rng(spec.seed).permutation(len(raw.train))
    folds = strata.folds(*_shuffled(raw.train, order), spec.folds)
    if folds.max() + 1 < spec.folds:
        raise InputError(f"folds: {spec.folds} is more than the {_units(raw.train)}; lower it")
    return replace(raw, folds=folds[order.argsort()])
