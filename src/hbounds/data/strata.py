"""Stratified splits that keep each group whole. p is [n, c], with the rows in a random order."""

import numpy as np


def held_out(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """Marks `share` of each class's groups, to within one, and leaves each class some to train on.

    scikit-learn's stratified split refuses a class with a single row, and takes no groups.
    """
    places, labels = _places(p, groups), p.argmax(axis=1)
    held = np.floor(share * (places + 1) + 0.5) > np.floor(share * places + 0.5)
    for label in np.setdiff1d(labels, labels[~held]):
        held[places == places[np.argmax(labels == label)]] = False
    return held


def folds(p: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """The fold of each row. Each class's groups are dealt out like cards."""
    return _places(p, groups) % count


def _places(p: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Of each row's group, in a line of the groups by their commonest class and rough size."""
    if groups is None:
        return np.argsort(p.argmax(axis=1), kind="stable").argsort()
    _, first, group, sizes = np.unique(groups, True, True, True)
    mass = np.zeros((len(sizes), p.shape[1]))
    np.add.at(mass, group, p)
    return np.lexsort((first, np.log2(sizes).astype(int), mass.argmax(axis=1))).argsort()[group]
