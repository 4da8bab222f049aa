"""The score vectors over which one search runs: those that are equal within groups of labels.

Group 0 is the likeliest label and group 1 the one that is wrongly predicted. Scores and weights are
[..., groups]; a group's weight is the probability of all its labels together.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import torch
from numpy import ndarray as Array

from hbounds.losses.base import Loss

MOST_UNGROUPED = 12  # a step over c free scores costs c³
_FEW_GROUPS = 4  # up to which every move and a whole grid are affordable
_WIDEST = 1e6  # stands for an infinite box
_NUDGE = 1e-13  # by which a label beats those that would win a tie
_HUGE = 1e200  # stands for ∞ and NaN, so that a weight of 0 cancels it
_CHUNK = 2**17  # values in one call of the loss, few enough to stay in the cache
_LEVELS = (0.0, -1, 1, -2, 2, -8, 8, -32, 32)


@dataclass(frozen=True)
class Space:
    """`labels` lists the labels group by group, and `sizes` says how many each group has."""

    loss: Loss
    box: float
    labels: tuple[int, ...]
    sizes: tuple[int, ...]
    symmetric: bool  # the loss treats the labels alike, so one label can stand for its group
    picks: int = 1  # how many groups, from group 1 on, are wrongly predicted

    def regrouped(self, *sizes: int) -> "Space":
        return replace(self, sizes=tuple(size for size in sizes if size))

    @cached_property
    def ungrouped(self) -> "Space":
        return self.regrouped(*[1] * len(self.labels))

    @cached_property
    def _group_of(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)[np.argsort(self.labels)]

    @cached_property
    def _asked(self) -> torch.Tensor:
        """The one-hot labels whose losses are needed, [k, 1, c]."""
        sizes, labels = np.array(self.sizes), np.array(self.labels)
        asked = labels[sizes.cumsum() - sizes] if self.symmetric else labels
        return torch.from_numpy(1.0 * (asked[:, None, None] == np.arange(len(labels))))

    def by_label(self, values: Array) -> Array:
        """Each label's copy of its group's value, [..., groups] -> [..., c]."""
        return values.take(self._group_of, -1)

    def losses(self, scores: Array) -> Array:
        """The mean loss of each group's labels."""
        sizes, own = np.array(self.sizes), self._asked
        # With the rows fastest in memory, where sums over a few labels vectorize.
        rows = torch.from_numpy(scores.reshape(-1, len(sizes)).T.take(self._group_of, 0)).T
        with torch.no_grad():
            parts = [
                self.loss.on_one_hot(part.expand(len(own), -1, -1), own)
                for part in rows.split(max(1, _CHUNK // own.numel()))
            ]
        values = torch.cat(parts, 1).double().nan_to_num(_HUGE, _HUGE, _HUGE).numpy().T
        if not self.symmetric:
            values = np.add.reduceat(values, sizes.cumsum() - sizes, -1) / sizes
        return values.reshape(scores.shape)

    def admit(self, scores: Array, wrong: Array) -> Array:
        """Nearby scores that the set reaches and that, where `wrong`, predict group 1."""
        width = min(self.box, _WIDEST)
        scores = scores.clip(-width, width)
        chosen = slice(1, 1 + self.picks)
        kept = scores[..., chosen].copy()
        ceiling = kept.min(-1, keepdims=True)
        if min(self.labels[chosen]) < len(self.labels) - self.picks:
            nudge = _NUDGE * (1 + np.abs(ceiling))
            kept, ceiling = (
                np.maximum(kept, nudge - width),
                np.maximum(ceiling, nudge - width) - nudge,
            )
        scores = np.minimum(scores, np.where(wrong[..., None], ceiling, np.inf))
        scores[..., chosen] = kept
        if self.loss.zero_sum:
            scores -= (scores @ np.array(self.sizes, float))[..., None] / len(self.labels)
            if self.box < _WIDEST:
                scores *= width / np.maximum(np.abs(scores).max(-1, keepdims=True), width)
        return scores

    def starts(self, weights: Array, wrong: bool) -> Array:
        """The best point of a coarse grid for each row of `weights`, with few groups only."""
        scores, losses = self._grids[wrong]
        return scores[(weights @ losses.T).argmin(-1)]

    @cached_property
    def _grids(self) -> list[tuple[Array, Array]]:
        grid = np.take(
            _LEVELS, np.indices([len(_LEVELS)] * len(self.sizes)).reshape(len(self.sizes), -1).T
        )
        leading = grid[grid[:, 1] == grid.max(-1)]
        both = self.admit(grid, np.array(False)), self.admit(leading, np.array(True))
        return [(scores, self.losses(scores)) for scores in both]

    def moves(self, scores: Array, weights: Array) -> Array:
        """The directions to try from each row of `scores`, [n or 1, moves, groups].

        At a corner of a loss only labels that move together make progress, so whole sets move.
        Among many groups the sets are runs in the order of the scores.
        """
        if len(self.sizes) <= _FEW_GROUPS:
            return self._set_moves[None]
        ranks = np.lexsort((weights, scores)).argsort(-1)
        return self._run_moves[:, ranks].swapaxes(0, 1)

    @cached_property
    def _set_moves(self) -> Array:
        signs = np.array(list(product((0.0, 1.0, -1.0), repeat=len(self.sizes))))[1:]
        up, down = ((signs == sign) @ np.array(self.sizes) for sign in (1, -1))
        both = (up > 0) & (down > 0)
        if not self.loss.zero_sum:
            return signs[~both]
        # One set pays for the other's rise.
        up, down = up[both, None], down[both, None]
        return signs[both] * np.where(signs[both] > 0, down, up) / np.maximum(up, down)

    @cached_property
    def _run_moves(self) -> Array:
        single = np.eye(len(self.sizes))
        if self.loss.zero_sum:
            paired = [single[:-1] - single[1:], single[:-2] - single[-1]]
        else:
            paired = [single[1:-1] + single[2:]]
        moves = np.concatenate([single, single.cumsum(0)[1:], *paired])
        return np.concatenate([moves, -moves])
