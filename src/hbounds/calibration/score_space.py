"""The score vectors over which a search runs, and the directions in which it can move them.

The labels are split into groups, and the labels of a group share one score and one probability.
With four groups, a search among 100 classes has four unknowns. Group 1 is the label that is wrongly
predicted, and under the 0/1 target group 0 is the likeliest. A space is *ungrouped* if each label
is a group by itself.

Scores and weights are [..., groups]. A group's weight is the probability of all its labels.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.losses.base import Loss

MOST_UNGROUPED = 12  # classes, since one step over c free scores costs c³
_MOST_FOR_ALL_SUBSETS = 4  # groups, since moving every subset of them takes 3^groups directions
# The scores on the starting grid: the corners of the usual losses, and values that saturate them.
_GRID_LEVELS = (0.0, -1.0, 1.0, -2.0, 2.0, -8.0, 8.0, -32.0, 32.0)

_WIDEST_BOX = 1e6  # stands for an infinite one
_TIE_BREAK = 1e-13  # the relative lead of a prediction over the labels that would win a tie
_HUGE = 1e200  # stands for a loss of ∞ or NaN, so that a weight of 0 cancels it
_MOST_VALUES = 2**17  # in one call of the loss, which bounds its memory


@dataclass(frozen=True)
class ScoreSpace:
    """The scores in [−box, box] that are equal within each group of labels.

    Attributes:
        labels: all the labels, listed group by group.
        sizes: how many labels each group has.
        symmetric: whether the loss treats the labels alike, so that one can stand for its group.
        picks: how many groups, from group 1 on, make up the wrong prediction. It is k for top-k.
    """

    loss: Loss
    box: float
    labels: tuple[int, ...]
    sizes: tuple[int, ...]
    symmetric: bool
    picks: int = 1

    @property
    def groups(self) -> int:
        return len(self.sizes)

    def regrouped(self, *sizes: int) -> "ScoreSpace":
        """The same labels in groups of these sizes, without the groups that would be empty."""
        return replace(self, sizes=tuple(size for size in sizes if size))

    def ungrouped(self) -> "ScoreSpace":
        return replace(self, sizes=(1,) * len(self.labels))

    def by_label(self, values: Array) -> Array:
        """Each label's copy of its group's value, [..., groups] -> [..., c]."""
        return values.take(self._group_of_label, axis=-1)

    def losses(self, scores: Array) -> Array:
        """The mean loss of each group's labels, [..., groups] -> [..., groups]."""
        rows = torch.from_numpy(self.by_label(scores.reshape(-1, self.groups)))
        one_hot_labels = self._one_hot_labels
        batches = rows.split(max(1, _MOST_VALUES // one_hot_labels.numel()))
        with torch.no_grad():
            parts = [
                self.loss.on_one_hot(batch.expand(len(one_hot_labels), -1, -1), one_hot_labels)
                for batch in batches
            ]
        values = torch.cat(parts, dim=1).double()
        losses = values.nan_to_num(nan=_HUGE, posinf=_HUGE, neginf=_HUGE).numpy().T
        if not self.symmetric:
            losses = np.add.reduceat(losses, self._group_starts, axis=-1) / np.array(self.sizes)
        return losses.reshape(scores.shape)

    def risks(self, scores: Array, weights: Array) -> Array:
        """The conditional risks, [..., groups] twice -> [...]."""
        return (self.losses(scores) * weights).sum(axis=-1)

    def feasible(self, scores: Array, mispredict: Array | bool) -> Array:
        """Nearby scores that lie in the box, and that sum to zero if the loss asks for it.

        Where `mispredict` [...] is true, they also make the wrong prediction.
        """
        half_width = min(self.box, _WIDEST_BOX)
        scores = scores.clip(-half_width, half_width)
        scores = self._with_picks_on_top(scores, np.asarray(mispredict), half_width)
        if not self.loss.zero_sum:
            return scores
        # Neither centring nor shrinking changes the prediction.
        total = scores @ np.array(self.sizes, dtype=float)
        scores = scores - total[..., None] / len(self.labels)
        if self.box < _WIDEST_BOX:
            largest = np.abs(scores).max(axis=-1, keepdims=True)
            scores = scores * (half_width / np.maximum(largest, half_width))
        return scores

    def grid_starts(self, weights: Array, mispredict: bool) -> Array:
        """For each row of `weights`, the least risky scores on a coarse grid, [n, groups].

        The grid grows exponentially, so this is only for a space of few groups.
        """
        scores, losses = self._mispredicting_grid if mispredict else self._free_grid
        return scores[(weights @ losses.T).argmin(axis=-1)]

    def directions(self, scores: Array, weights: Array) -> Array:
        """The directions to try from each row of `scores`, [n or 1, directions, groups].

        At a corner of a loss, only labels that move together make progress. So among few groups
        every subset moves, and among many the subsets are runs in the order of the scores.
        """
        if self.groups <= _MOST_FOR_ALL_SUBSETS:
            return self._subset_directions[None]
        ranks = np.lexsort((weights, scores)).argsort(axis=-1)
        return self._run_directions[:, ranks].swapaxes(0, 1)

    def _with_picks_on_top(self, scores: Array, mispredict: Array, half_width: float) -> Array:
        """Where `mispredict` is true, the other scores are lowered to the least of the picks."""
        picked = slice(1, 1 + self.picks)
        picked_scores = scores[..., picked]
        limit = picked_scores.min(axis=-1, keepdims=True)
        # Ties go to the highest labels. Any other picks must lead, and need room in the box for it.
        wins_ties = min(self.labels[picked]) >= len(self.labels) - self.picks
        if not wins_ties:
            lead = _TIE_BREAK * (1 + np.abs(limit))
            picked_scores = np.maximum(picked_scores, lead - half_width)
            limit = np.maximum(limit, lead - half_width) - lead
        lowered = np.minimum(scores, np.where(mispredict[..., None], limit, np.inf))
        lowered[..., picked] = picked_scores
        return lowered

    @cached_property
    def _group_of_label(self) -> Array:
        groups_as_listed = np.repeat(np.arange(self.groups), self.sizes)
        return groups_as_listed[np.argsort(self.labels)]

    @cached_property
    def _group_starts(self) -> Array:
        """Where each group begins in `labels`."""
        return np.cumsum(self.sizes) - np.array(self.sizes)

    @cached_property
    def _one_hot_labels(self) -> torch.Tensor:
        """The labels whose losses are needed, [needed, 1, c]: all, or the first of each group."""
        labels = np.array(self.labels)
        needed = labels[self._group_starts] if self.symmetric else labels
        return torch.from_numpy(np.eye(len(labels))[needed, None])

    @cached_property
    def _grid(self) -> Array:
        return np.array(list(product(_GRID_LEVELS, repeat=self.groups)))

    @cached_property
    def _free_grid(self) -> tuple[Array, Array]:
        scores = self.feasible(self._grid, mispredict=False)
        return scores, self.losses(scores)

    @cached_property
    def _mispredicting_grid(self) -> tuple[Array, Array]:
        predicts_group_one = self._grid[:, 1] == self._grid.max(axis=-1)
        scores = self.feasible(self._grid[predicts_group_one], mispredict=True)
        return scores, self.losses(scores)

    @cached_property
    def _subset_directions(self) -> Array:
        """One subset rises or falls. Under a zero sum, one rises while another falls."""
        signs = np.array(list(product((0.0, 1.0, -1.0), repeat=self.groups)))[1:]  # all but 0
        labels_rising = (signs > 0) @ np.array(self.sizes)
        labels_falling = (signs < 0) @ np.array(self.sizes)
        goes_both_ways = (labels_rising > 0) & (labels_falling > 0)
        if not self.loss.zero_sum:
            return signs[~goes_both_ways]
        signs = signs[goes_both_ways]
        rising = labels_rising[goes_both_ways, None]
        falling = labels_falling[goes_both_ways, None]
        # Each side moves in proportion to the other's size, so that the sum stays 0.
        lengths = np.where(signs > 0, falling, rising)
        return signs * lengths / np.maximum(rising, falling)

    @cached_property
    def _run_directions(self) -> Array:
        """[directions, ranks], where rank 0 has the lowest score. Each comes with both signs."""
        single = np.eye(self.groups)
        lowest_runs = single.cumsum(axis=0)[1:]
        if self.loss.zero_sum:
            against_the_next = single[:-1] - single[1:]
            against_the_top = single[:-2] - single[-1]
            pairs = np.concatenate([against_the_next, against_the_top])
        else:
            pairs = single[1:-1] + single[2:]
        directions = np.concatenate([single, lowest_runs, pairs])
        return np.concatenate([directions, -directions])
