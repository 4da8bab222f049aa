"""Dividing a dataset's rows into a training and an evaluation part, or into folds.

With folds, the file is read once, but each fold stores its own encoding, at 8 bytes a value.
"""

from dataclasses import replace

import numpy as np

from hbounds.core.errors import InputError
from hbounds.core.listing import listed
from hbounds.data import strata
from hbounds.data.raw import RawData, Rows
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec


def with_folds(raw: RawData, spec: DatasetSpec) -> RawData:
    """The data with the fold of each row, if the spec asks for folds."""
    if not spec.folds:
        return raw
    if raw.test is not None:
        raise InputError("folds: the data has a test part of its own; remove `folds`")
    order = np.random.default_rng(spec.seed).permutation(len(raw.train))
    p, groups = _labels_and_groups(raw.train, order)
    folds = strata.folds(p, groups, spec.folds)
    if folds.max() + 1 < spec.folds:
        raise InputError(
            f"folds: {spec.folds} is more than the {_rows_or_groups(raw.train)}; lower it"
        )
    return replace(raw, folds=folds[order.argsort()])


def split(raw: RawData, spec: DatasetSpec, remarks: Remarks) -> tuple[Rows, Rows]:
    """The training and the evaluation part.

    The training rows are shuffled, so that their first n are a random sample. The evaluation rows
    keep the file's order.
    """
    rng = np.random.default_rng(spec.seed)
    order = rng.permutation(len(raw.train))
    if raw.folds is not None:
        remarks.notes.append(
            f"{spec.folds} stratified folds (seed {spec.seed}), each prepared from the others' rows"
        )
        held_out = raw.folds[order] == spec.fold
        return _divide(raw.train, order, held_out, rng)

    if raw.test is None:
        held_out = _choose_test_rows(raw, order, spec, remarks)
        train, test = _divide(raw.train, order, held_out, rng)
    else:
        train = raw.train[order]
        test = raw.test
    if spec.eval_size is not None and spec.eval_size < len(test):
        remarks.notes.append(f"evaluated on {spec.eval_size:,} of the {len(test):,} test rows")
        chosen = rng.permutation(len(test))[: spec.eval_size]
        test = test[np.sort(chosen)]
    _warn_of_absent_classes("training", train, raw.classes, remarks)
    _warn_of_absent_classes("evaluation", test, raw.classes, remarks)
    return train, test


def class_repeats(raw: RawData, spec: DatasetSpec, remarks: Remarks) -> tuple[float, ...]:
    """How often a class must count in the folds that hold it, for all classes to weigh alike.

    For each class it is n / (the rows of the folds that hold the class), or 0 if none does. The
    result is empty if every fold holds every class.
    """
    every_row_has_every_class = spec.labels == "teacher" or spec.label_noise
    if raw.folds is None or every_row_has_every_class:
        return ()
    row_has_class = raw.train.p > 0
    fold_has_class = np.array(
        [row_has_class[raw.folds == fold].any(axis=0) for fold in np.unique(raw.folds)]
    )
    if fold_has_class.all():
        return ()
    rare = [raw.classes[index] for index in np.flatnonzero(~fold_has_class.all(axis=0))]
    remarks.warnings.append(
        f"some folds have no row of class {listed(rare)}; in a balanced error the other folds "
        "count it more, so that over all folds the classes weigh alike"
    )
    rows_in_those_folds = np.bincount(raw.folds) @ fold_has_class
    repeats = len(raw.train) / np.where(rows_in_those_folds > 0, rows_in_those_folds, np.inf)
    return tuple(repeats.tolist())


def _choose_test_rows(
    raw: RawData, order: np.ndarray, spec: DatasetSpec, remarks: Remarks
) -> np.ndarray:
    """A mask over `order` of the share `test_size` of each class."""
    p, groups = _labels_and_groups(raw.train, order)
    held_out = strata.test_part(p, groups, spec.test_size)
    if not held_out.any():
        raise InputError(
            f"{_rows_or_groups(raw.train)} in {len(raw.classes)} classes leave none to evaluate "
            "on; check `label`, raise `test_size` or give a `test_path`"
        )
    remarks.notes.append(
        f"held out {100 * spec.test_size:g}% of each class for evaluation (seed {spec.seed})"
    )
    return held_out


def _divide(
    rows: Rows, order: np.ndarray, held_out: np.ndarray, rng: np.random.Generator
) -> tuple[Rows, Rows]:
    """The training and the evaluation rows, given the mask `held_out` over `order`."""
    # Shuffled again, because which rows are held out depends on their places in `order`.
    train_indices = rng.permutation(order[~held_out])
    test_indices = np.sort(order[held_out])
    return rows[train_indices], rows[test_indices]


def _labels_and_groups(rows: Rows, order: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """What `strata` needs of the rows in this order, without a copy of their features."""
    groups = None if rows.groups is None else rows.groups[order]
    return rows.p[order], groups


def _warn_of_absent_classes(
    part: str, rows: Rows, classes: tuple[str, ...], remarks: Remarks
) -> None:
    absent = [classes[index] for index in np.flatnonzero(rows.p.sum(axis=0) == 0)]
    if absent:
        remarks.warnings.append(f"the {part} part has no row of class {listed(absent)}")


def _rows_or_groups(rows: Rows) -> str:
    """How many things a split can deal out, in words."""
    if rows.groups is None:
        return f"{len(rows)} rows"
    return f"{len(np.unique(rows.groups))} groups of rows (by `group` and `duplicates`)"
