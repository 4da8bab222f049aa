"""Which rows are not independent draws: those of one `group`, and copies of one row."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hbounds.core.errors import InputError
from hbounds.data.categories import category_codes
from hbounds.data.raw import Raw, Rows
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import is_numeric

_COMMON_ROWS, _COMMON_SHARE = 20, 0.05  # a vector on both so many rows is a value, not a copy


def identical(rows: np.ndarray) -> np.ndarray:
    """A number for each distinct row of an array [n, d]."""
    # Adding 0 turns -0.0 into 0.0, whose bytes differ.
    return pd.factorize(np.array([(row + 0).tobytes() for row in rows], dtype=object))[0]


def grouped(raw: Raw, spec: DatasetSpec, remarks: Remarks) -> Raw:
    """With the copies of a row in one group, and none of a given test row left in training."""
    if raw.synthetic == "synthetic" or spec.duplicates == "independent":
        return raw
    codes = _codes(pd.concat([part.features for part in raw.parts]), raw.source.decimal)
    vectors = identical(codes)
    copies = np.bincount(vectors)[vectors] > 1
    if spec.duplicates is None and (natural := copies & _natural(codes, vectors)).any():
        copies &= ~natural
        remarks.notes.append(
            f"{counted(int(natural.sum()), 'row')} repeat as a few values must, and may fall in "
            "either part; `duplicates: copies` keeps them together"
        )
    if not copies.any():
        return raw
    rows, size = np.arange(len(vectors)), len(raw.train)
    if raw.test is None:
        remarks.notes.append(
            f"{counted(int(copies.sum()), 'row')} have the features of another, and stay in its "
            "part; `duplicates: independent` lets them fall in either"
        )
    given = rows if spec.group is None else np.concatenate([part.groups for part in raw.parts])
    groups = _linked(given, np.where(copies, vectors, len(rows) + rows))
    train = replace(raw.train, groups=groups[:size])
    test = raw.test and replace(raw.test, groups=groups[size:])
    in_test = copies[:size] & np.isin(vectors[:size], vectors[size:])
    if in_test.any() and _is_leak(in_test, codes, spec, remarks):
        train = _without(train, in_test, remarks)
    return replace(raw, train=train, test=test)


def _is_leak(in_test: np.ndarray, codes: np.ndarray, spec: DatasetSpec, remarks: Remarks) -> bool:
    """Whether the training rows that the test part repeats are there neither by wish nor chance."""
    if spec.path and spec.test_path == spec.path:  # as one does to measure given weights on a file
        remarks.warnings.append("`test_path` is `path`, so the errors are on the training rows")
        return False
    if spec.duplicates == "copies":
        return True
    size, overlap = len(in_test), int(in_test.sum())
    shuffled = _shuffled(codes)
    by_chance = np.isin(shuffled[:size], shuffled[size:]).sum()
    if 2 * by_chance < overlap:
        return True
    remarks.notes.append(
        f"the test part repeats {counted(overlap, 'training row')}, as so few values would by "
        "chance; `duplicates: copies` takes them out of training"
    )
    return False


def _shuffled(codes: np.ndarray) -> np.ndarray:
    """A number for each distinct row, after each column is shuffled on its own."""
    return identical(np.random.default_rng(0).permuted(codes, axis=0))


def _without(train: Rows, in_test: np.ndarray, remarks: Remarks) -> Rows:
    if in_test.all():
        raise InputError(
            "every training row has the features of a test row; give a test part of other rows, "
            "or to evaluate on the training rows, add `duplicates: independent`"
        )
    remarks.warnings.append(
        f"took {counted(int(in_test.sum()), 'row')} out of training, since the test part repeats "
        "their features; `duplicates: independent` keeps them"
    )
    return train[~in_test]


def _codes(frame: pd.DataFrame, decimal: str) -> np.ndarray:
    """A number for each cell's value."""
    if (frame.dtypes == np.uint8).all():
        return frame.to_numpy()
    codes = np.zeros(frame.shape, np.int32)
    for index, (_, column) in enumerate(frame.items()):
        numeric = is_numeric(column)
        codes[:, index] = pd.factorize(column)[0] if numeric else category_codes(column, decimal)
    return codes


def _natural(codes: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Marks the rows that would repeat even if none had been copied."""
    rows, repeats = len(vectors), len(vectors) - vectors.max() - 1
    if 2 * repeats > rows:
        shuffled = _shuffled(codes)
        if 2 * (rows - shuffled.max() - 1) >= repeats:
            return np.ones(rows, bool)
    return np.bincount(vectors)[vectors] >= max(_COMMON_ROWS, _COMMON_SHARE * rows)


def _linked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The finest groups that split neither of two groupings."""
    second = second + first.max() + 1
    edges = coo_array((np.ones(len(first)), (first, second)), shape=(second.max() + 1,) * 2)
    return pd.factorize(connected_components(edges, directed=False)[1][first])[0]
