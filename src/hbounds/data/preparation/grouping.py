"""Finding the copies of a row, so that no model is evaluated on a row that it was trained on.

Rows with identical features are copies, and form a group that no split divides. The exception is
where features take so few values that independent draws must repeat. The two are told apart by
shuffling each column on its own: that breaks up copies, and leaves about as many chance repeats.

A given test part is never changed. The training rows that it copies leave training instead, unless
the same shuffle shows that they repeat by chance.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hbounds.core.errors import InputError
from hbounds.data.categories import category_codes
from hbounds.data.raw import RawData, Rows
from hbounds.data.remarks import Remarks, counted
from hbounds.data.spec import DatasetSpec
from hbounds.data.values import is_numeric


@dataclass(frozen=True)
class RepeatThresholds:
    """When repeats are put down to chance. These are rules of thumb."""

    # A feature vector on this many rows, and on this share of them, is a common value.
    common_rows: int = 20
    common_share: float = 0.05
    # The shuffle is tried on a whole dataset only if more than this share of it repeats a row.
    repeated_share: float = 0.5
    # Repeats are chance if shuffling the columns leaves at least this share of them.
    surviving_share: float = 0.5


THRESHOLDS = RepeatThresholds()


def row_codes(rows: np.ndarray) -> np.ndarray:
    """An integer from 0 for each row of an array [n, d], equal where the rows are."""
    # Adding 0 turns -0.0 into 0.0, whose bytes differ.
    as_bytes = np.array([(row + 0).tobytes() for row in rows], dtype=object)
    codes, _ = pd.factorize(as_bytes)
    return codes


def group_copies(raw: RawData, spec: DatasetSpec, remarks: Remarks) -> RawData:
    """Put the copies of each row in one group, and take those of test rows out of training."""
    if raw.is_synthetic or spec.duplicates == "independent":
        return raw
    features = pd.concat([part.features for part in raw.parts])
    cells = _cell_codes(features, raw.source.decimal)
    vectors = row_codes(cells)
    is_copy = _find_copies(cells, vectors, spec, remarks)
    if not is_copy.any():
        return raw

    groups = _groups_with_copies(raw, spec, vectors, is_copy)
    train_size = len(raw.train)
    train = replace(raw.train, groups=groups[:train_size])
    if raw.test is None:
        remarks.notes.append(
            f"{counted(int(is_copy.sum()), 'row')} have the same features as another row, and are "
            "kept in the same part as it; `duplicates: independent` lets a split separate them"
        )
        return replace(raw, train=train)

    test = replace(raw.test, groups=groups[train_size:])
    is_in_test = is_copy[:train_size] & np.isin(vectors[:train_size], vectors[train_size:])
    if is_in_test.any() and _is_leak(is_in_test, cells, spec, remarks):
        train = _without_leaked_rows(train, is_in_test, remarks)
    return replace(raw, train=train, test=test)


def _cell_codes(frame: pd.DataFrame, decimal: str) -> np.ndarray:
    """An integer for each cell, [n, columns], equal within a column where the values are."""
    if (frame.dtypes == np.uint8).all():  # pixels are their own codes, in a quarter of the memory
        return frame.to_numpy()
    codes = np.zeros(frame.shape, dtype=np.int32)
    for index, (_, column) in enumerate(frame.items()):
        if is_numeric(column):
            codes[:, index] = pd.factorize(column)[0]
        else:
            codes[:, index] = category_codes(column, decimal)
    return codes


def _find_copies(
    cells: np.ndarray, vectors: np.ndarray, spec: DatasetSpec, remarks: Remarks
) -> np.ndarray:
    """A mask of the rows that have a copy. `vectors` [n] are the `row_codes` of `cells`."""
    occurrences = np.bincount(vectors)[vectors]
    is_repeated = occurrences > 1
    if spec.duplicates == "copies":
        return is_repeated

    if _all_repeats_are_chance(cells, vectors):
        by_chance = is_repeated
    else:
        common = max(THRESHOLDS.common_rows, THRESHOLDS.common_share * len(vectors))
        by_chance = occurrences >= common
    if by_chance.any():
        remarks.notes.append(
            f"{counted(int(by_chance.sum()), 'row')} repeat because the features take few values, "
            "and may fall in either part; `duplicates: copies` keeps them together"
        )
    return is_repeated & ~by_chance


def _all_repeats_are_chance(cells: np.ndarray, vectors: np.ndarray) -> bool:
    repeats = _count_repeats(vectors)
    if repeats <= THRESHOLDS.repeated_share * len(vectors):
        return False
    chance_repeats = _count_repeats(_shuffled_row_codes(cells))
    return chance_repeats >= THRESHOLDS.surviving_share * repeats


def _count_repeats(vectors: np.ndarray) -> int:
    """How many rows equal an earlier one."""
    return len(vectors) - len(np.unique(vectors))


def _shuffled_row_codes(cells: np.ndarray) -> np.ndarray:
    """The `row_codes` after each column is shuffled on its own."""
    return row_codes(np.random.default_rng(0).permuted(cells, axis=0))


def _groups_with_copies(
    raw: RawData, spec: DatasetSpec, vectors: np.ndarray, is_copy: np.ndarray
) -> np.ndarray:
    """The smallest groups [n] that hold together both a row's copies and its `group` column's."""
    row_indices = np.arange(len(vectors))
    if spec.group is None:
        given_groups = row_indices
    else:
        given_groups = np.concatenate([part.groups for part in raw.parts])
    copy_groups = np.where(is_copy, vectors, len(vectors) + row_indices)

    # The groups of both kinds are the nodes of a graph, and each row is an edge between its two.
    copy_nodes = copy_groups + given_groups.max() + 1
    node_count = copy_nodes.max() + 1
    edges = coo_array(
        (np.ones(len(vectors)), (given_groups, copy_nodes)), shape=(node_count, node_count)
    )
    _, component_of_node = connected_components(edges, directed=False)
    groups, _ = pd.factorize(component_of_node[given_groups])
    return groups


def _is_leak(
    is_in_test: np.ndarray, cells: np.ndarray, spec: DatasetSpec, remarks: Remarks
) -> bool:
    """Whether the test part repeats these training rows neither on purpose nor by chance."""
    if spec.path and spec.test_path == spec.path:  # as one does to measure given weights on a file
        remarks.warnings.append("`test_path` is `path`, so the errors are on the training rows")
        return False
    if spec.duplicates == "copies":
        return True
    train_size = len(is_in_test)
    overlap = int(is_in_test.sum())
    shuffled = _shuffled_row_codes(cells)
    chance_overlap = np.isin(shuffled[:train_size], shuffled[train_size:]).sum()
    if chance_overlap < THRESHOLDS.surviving_share * overlap:
        return True
    remarks.notes.append(
        f"the test part repeats {counted(overlap, 'training row')}, which features with so few "
        "values would do by chance; `duplicates: copies` takes them out of training"
    )
    return False


def _without_leaked_rows(train: Rows, is_in_test: np.ndarray, remarks: Remarks) -> Rows:
    if is_in_test.all():
        raise InputError(
            "every training row has the features of a test row; give a test part of other rows, "
            "or to evaluate on the training rows, add `duplicates: independent`"
        )
    remarks.warnings.append(
        f"took {counted(int(is_in_test.sum()), 'row')} out of training, since the test part "
        "repeats their features; `duplicates: independent` keeps them"
    )
    return train[~is_in_test]
