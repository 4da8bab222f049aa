"""Stratified splits that keep each group of rows whole.

The groups are lined up by their commonest class and dealt out to the parts in turn, so that each
part gets its share of each class. Dealing overlooks a group's other classes, so a small integer
program then exchanges groups to bring rare classes to the parts that lack them.

Throughout, p is [n, c] with the rows in a random order, and a row's class is its likeliest label.
`groups` is [n], or None if each row is a group of its own.

scikit-learn's splitters would not do: they refuse a class with a single row, and with groups they
may leave a rare class out of a part that could have had it.
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ExchangeOptions:
    """Budgets that keep the integer program small. Neither value is tuned."""

    movable_groups: int = (
        300  # those with the rarest classes; the others stay where they were dealt
    )
    nodes: int = 200  # of branch and bound; the best exchange found by then is taken


EXCHANGE = ExchangeOptions()


def folds(p: np.ndarray, groups: np.ndarray | None, count: int) -> np.ndarray:
    """The fold of each row, from 0 to `count` − 1."""
    dealt = _dealing_order(p, groups) % count
    return _exchange_groups(dealt, p, groups, part_weights=np.ones(count))


def test_part(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """A mask of about `share` of each class. Training has the first claim on a rare class."""
    dealt = _hold_out(p, groups, share).astype(int)
    # One class in the training part (0) outweighs all c classes in the test part (1).
    part_weights = np.array([p.shape[1] + 1, 1])
    return _exchange_groups(dealt, p, groups, part_weights) == 1


def validation_part(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """A mask of about `share` of each class.

    If that is no group at all, it is the smallest group without which training keeps every class.
    """
    held_out = _hold_out(p, groups, share)
    if held_out.any() or groups is None:
        return held_out
    labels = p.argmax(axis=1)
    names, sizes = np.unique(groups, return_counts=True)
    for name in names[sizes.argsort(stable=True)]:
        remaining_labels = labels[groups != name]
        if np.isin(labels, remaining_labels).all():
            return groups == name
    return held_out


def _dealing_order(p: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """For each row, its group's rank by commonest class, then rough size, then first row."""
    if groups is None:
        return np.argsort(p.argmax(axis=1), kind="stable").argsort()
    _, first_row, group_of_row, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    class_mass = np.zeros((len(sizes), p.shape[1]))
    np.add.at(class_mass, group_of_row, p)
    commonest_class = class_mass.argmax(axis=1)
    rough_size = np.log2(sizes).astype(int)
    order = np.lexsort((first_row, rough_size, commonest_class))  # the last key sorts first
    rank_of_group = order.argsort()
    return rank_of_group[group_of_row]


def _hold_out(p: np.ndarray, groups: np.ndarray | None, share: float) -> np.ndarray:
    """A mask of `share` of each class's groups, to within one. Training keeps every class.

    Of the first k groups in the dealing order, round(share k) are held out.
    """
    ranks = _dealing_order(p, groups)
    held_before = np.floor(share * ranks + 0.5)
    held_so_far = np.floor(share * (ranks + 1) + 0.5)
    held_out = held_so_far > held_before

    labels = p.argmax(axis=1)
    for lost_class in np.setdiff1d(labels, labels[~held_out]):
        first_row = np.argmax(labels == lost_class)
        held_out[ranks == ranks[first_row]] = False
    return held_out


def _exchange_groups(
    part_of_row: np.ndarray, p: np.ndarray, groups: np.ndarray | None, part_weights: np.ndarray
) -> np.ndarray:
    """Each row's part, after groups have changed places to bring classes to parts that lack them.

    `part_weights` [parts] is the gain from each class that a part has.
    """
    if groups is None:
        return part_of_row
    part_count = len(part_weights)
    _, first_row, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    part = part_of_row[first_row]
    has_class = np.zeros((len(first_row), p.shape[1]), dtype=bool)  # [groups, c]
    has_class[group_of_row, p.argmax(axis=1)] = True
    groups_with_class = has_class.sum(axis=0)

    parts_with_class = _classes_by_part(part, has_class, part_count).sum(axis=0)
    is_best_possible = (parts_with_class == np.minimum(groups_with_class, part_count)).all()
    no_group_mixes_classes = has_class.sum(axis=1).max() == 1
    if is_best_possible or no_group_mixes_classes:
        return part_of_row

    # For each group, how many groups have its rarest class.
    rarest_count = np.where(has_class, groups_with_class, len(part)).min(axis=1)
    rarest_first = np.lexsort((first_row, rarest_count))
    movable = np.zeros(len(part), dtype=bool)
    for index in range(part_count):
        members = rarest_first[part[rarest_first] == index]
        movable[members[: EXCHANGE.movable_groups // part_count]] = True

    already_has = _classes_by_part(part[~movable], has_class[~movable], part_count)
    gain = np.where(already_has, 0, part_weights[:, None])
    part[movable] = _best_assignment(part[movable], has_class[movable], gain)
    return part[group_of_row]


def _classes_by_part(part: np.ndarray, has_class: np.ndarray, part_count: int) -> np.ndarray:
    """Whether each part has each class, [parts, c], from each group's `part` and classes."""
    return np.array([has_class[part == index].any(axis=0) for index in range(part_count)])


def _best_assignment(part: np.ndarray, has_class: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The part of each of G groups that gains most, and among those moves the fewest groups.

    `part` [G] is where they are, `has_class` is [G, c], and `gain` [parts, c] is for a part's
    having a class. With the binary variables member[k, g] and covers[k, y], the program is

        maximize    (G + 1) Σ gain[k, y] covers[k, y] + Σ_g member[part[g], g]
        subject to  Σ_k member[k, g] = 1                             (one part for each group)
                    Σ_g member[k, g] = the present size of part k
                    Σ_g has_class[g, y] member[k, g] ≥ covers[k, y]

    The factor G + 1 makes any gain outweigh all the moves.
    """
    # Imported late, since every job imports this file and few get here.
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    part_count = len(gain)
    group_count = len(part)
    is_member = np.arange(part_count)[:, None] == part

    # The variables are `member` and then `covers`, each flattened by rows.
    objective = np.concatenate([is_member.ravel(), (group_count + 1) * gain.ravel()])
    for_each_part = sparse.eye_array(part_count)
    parts_of_group = sparse.kron(np.ones((1, part_count)), sparse.eye_array(group_count))
    size_of_part = sparse.kron(for_each_part, np.ones((1, group_count)))
    members_with_class = sparse.kron(for_each_part, has_class.T.astype(float))
    matrix = sparse.block_array(
        [
            [parts_of_group, None],
            [size_of_part, None],
            [members_with_class, -sparse.eye_array(gain.size)],
        ]
    )
    equalities = np.concatenate([np.ones(group_count), is_member.sum(axis=1)])
    lower = np.concatenate([equalities, np.zeros(gain.size)])
    upper = np.concatenate([equalities, np.full(gain.size, np.inf)])

    result = milp(
        -objective,
        constraints=LinearConstraint(matrix, lower, upper),
        integrality=np.ones(len(objective)),
        bounds=Bounds(0, 1),
        options={"node_limit": EXCHANGE.nodes, "mip_rel_gap": 0},
    )
    if result.x is None:  # the nodes ran out before any solution, so the groups stay as dealt
        return part
    member = result.x[: is_member.size].reshape(is_member.shape)
    return member.argmax(axis=0)
