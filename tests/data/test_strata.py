"""Splits of groups that mix classes, against every way to deal the groups."""

from itertools import permutations

import numpy as np
import pytest

from hbounds.data import strata


def sites(seed, count):
    """Groups of 8 rows, in which the last two of four classes are rare."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(4, 8 * count, p=[0.45, 0.43, 0.07, 0.05])
    return np.eye(4)[labels], rng.permutation(8 * count) % count


def classes_in(p, parts):
    return [int(p[parts == part].any(axis=0).sum()) for part in range(parts.max() + 1)]


@pytest.mark.parametrize("seed", range(20))
def test_folds_have_as_many_classes_as_any_equal_folds_could(seed):
    p, groups = sites(seed, 6)
    folds = strata.folds(p, groups, 3)
    assert np.bincount(folds).tolist() == [16] * 3
    assert all(len(set(folds[groups == group])) == 1 for group in range(6))
    ways = set(permutations([0, 0, 1, 1, 2, 2]))
    assert sum(classes_in(p, folds)) == max(sum(classes_in(p, np.take(w, groups))) for w in ways)


@pytest.mark.parametrize("seed", range(20))
def test_the_test_part_gets_every_class_that_training_can_spare(seed):
    p, groups = sites(seed, 6)
    held = strata.test_part(p, groups, 0.3).astype(int)
    ways = set(permutations(held[np.unique(groups, return_index=True)[1]]))
    assert classes_in(p, held) == max(classes_in(p, np.take(way, groups)) for way in ways)


@pytest.mark.parametrize("seed", range(20))
def test_no_more_groups_change_their_fold_than_the_rare_classes_need(seed):
    p, groups = sites(seed, 6)
    # If each group had only its commonest class, the groups would be dealt alike and none moved.
    commonest = np.array([p[groups == group].sum(axis=0).argmax() for group in range(6)])
    dealt = strata.folds(np.eye(4)[commonest[groups]], groups, 3)
    folds = strata.folds(p, groups, 3)
    ways = [np.take(way, groups) for way in set(permutations([0, 0, 1, 1, 2, 2]))]
    as_good = [way for way in ways if sum(classes_in(p, way)) == sum(classes_in(p, folds))]
    assert np.sum(folds != dealt) == min(np.sum(way != dealt) for way in as_good)


def test_a_class_in_three_of_many_groups_reaches_each_of_three_folds():
    groups = np.arange(6000) // 3
    for seed in range(5):
        labels = np.random.default_rng(seed).integers(0, 2, 6000)
        labels[[300, 3000, 4500]] = 2
        p = np.eye(3)[labels]
        assert classes_in(p, strata.folds(p, groups, 3)) == [3, 3, 3]


def test_of_two_groups_the_smaller_validates_unless_it_alone_has_a_class():
    groups = np.array([0, 0, 0, 1, 1])
    held = strata.validation_part(np.eye(2)[[0, 1, 0, 1, 0]], groups, 0.2)
    assert held.tolist() == [False, False, False, True, True]
    assert not strata.validation_part(np.eye(2)[[0, 0, 0, 1, 1]], groups, 0.2).any()
