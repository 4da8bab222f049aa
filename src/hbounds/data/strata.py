"""Stratified splits that keep each group whole. p is [n, c], with the rows in a random order.

scikit-learn's splitters refuse a class with a single row, and with groups they may leave a rare
class out of a part that could have had it.
"""

import numpy as np

_MOVABLE = 300  # groups that may change their part, which bounds the size of an integer program
_NODES = 200  # of its search; the best exchange found by then is taken


def folds(p: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """The fold of each row. Each class's groups are dealt out like cards."""
    return _exchanged(_places(p, groups) % count, p, groups, np.ones(count))


def test_part(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """Marks about `share` of each class. Training has the first claim on a rare class."""
    held = _held_out(p, groups, share)
    return _exchanged(held.astype(int), p, groups, np.array([p.shape[1] + 1, 1])) == 1


def validation_part(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """Marks about `share` of each class, and at least one group if training can spare any."""
    held = _held_out(p, groups, share)
    if held.any() or groups is None:
        return held
    labels = p.argmax(axis=1)
    names, sizes = np.unique(groups, return_counts=True)
    for name in names[sizes.argsort(stable=True)]:
        if np.isin(labels, labels[groups != name]).all():
            return groups == name
    return held


def _held_out(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """`share` of each class's groups, to within one. Each class is left some to train on."""
    places, labels = _places(p, groups), p.argmax(axis=1)
    held = np.floor(share * (places + 1) + 0.5) > np.floor(share * places + 0.5)
    for label in np.setdiff1d(labels, labels[~held]):
        held[places == places[np.argmax(labels == label)]] = False
    return held


def _places(p: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Of each row's group, in a line of the groups by their commonest class and rough size."""
    if groups is None:
        return np.argsort(p.argmax(axis=1), kind="stable").argsort()
    _, first, group, sizes = np.unique(groups, True, True, True)
    mass = np.zeros((len(sizes), p.shape[1]))
    np.add.at(mass, group, p)
    return np.lexsort((first, np.log2(sizes).astype(int), mass.argmax(axis=1))).argsort()[group]


def _exchanged(
    parts: np.ndarray, p: np.ndarray, groups: np.ndarray | None, worth: np.ndarray
) -> np.ndarray:
    """Each row's part, after groups have changed places to bring classes to parts that lack them.

    Dealing by the commonest class overlooks a group's other classes. `worth` [parts] is what it
    counts that a part has a class.
    """
    if groups is None:
        return parts
    _, first, group = np.unique(groups, return_index=True, return_inverse=True)
    holds = np.zeros((len(first), p.shape[1]), bool)
    holds[group, p.argmax(axis=1)] = True
    part = parts[first]
    has = _classes_by_part(part, holds, len(worth))
    possible = np.minimum(holds.sum(axis=0), len(worth))
    if holds.sum(axis=1).max() == 1 or (has.sum(axis=0) == possible).all():
        return parts

    rarity = np.where(holds, holds.sum(axis=0), len(holds)).min(axis=1)
    rarest_first = np.lexsort((first, rarity))
    movable = np.zeros(len(part), bool)
    for one in range(len(worth)):
        movable[rarest_first[part[rarest_first] == one][: _MOVABLE // len(worth)]] = True
    lacks = ~_classes_by_part(part[~movable], holds[~movable], len(worth))
    part[movable] = _best_parts(part[movable], holds[movable], lacks * worth[:, None])
    return part[group]


def _classes_by_part(part: np.ndarray, holds: np.ndarray, count: int) -> np.ndarray:
    return np.array([holds[part == one].any(axis=0) for one in range(count)])


def _best_parts(part: np.ndarray, holds: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The parts of the groups that gain most, with the fewest moves and each part's size as it is.

    `holds` [groups, c] marks their classes, and `gain` [parts, c] is for a part's having a class.
    The variables are member[part, group] and has[part, class], each 0 or 1.
    """
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    parts, groups = len(gain), len(part)
    now = np.arange(parts)[:, None] == part
    each_part = sparse.eye_array(parts)
    one_part_each = sparse.kron(np.ones((1, parts)), sparse.eye_array(groups))
    sizes = sparse.kron(each_part, np.ones((1, groups)))
    holders = sparse.kron(each_part, holds.T.astype(float))
    rows = [[one_part_each, None], [sizes, None], [holders, -sparse.eye_array(gain.size)]]
    exact = np.concatenate([np.ones(groups), now.sum(axis=1)])
    least = np.concatenate([exact, np.zeros(gain.size)])
    most = np.concatenate([exact, np.full(gain.size, np.inf)])
    value = np.concatenate([now.ravel(), (groups + 1) * gain.ravel()])
    found = milp(
        -value,
        constraints=LinearConstraint(sparse.block_array(rows), least, most),
        integrality=np.ones(len(value)),
        bounds=Bounds(0, 1),
        options={"node_limit": _NODES, "mip_rel_gap": 0},
    )
    return part if found.x is None else found.x[: now.size].reshape(now.shape).argmax(axis=0)
