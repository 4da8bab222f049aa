"""A loss's supremum in any dimension, by branch and bound with chords.

convex_sums.py bounds the loss by outer(Σ_j φ(u_j)), where φ is convex and each u_j is an affine
function of the scores. On a range [low_j, high_j] of u_j, φ lies below its chord:

    φ(u_j) ≤ φ(low_j) − descent_j·(u_j − low_j),
    descent_j = (φ(low_j) − φ(high_j))/(high_j − low_j).

The sum of the chords is a constant less a linear function of the scores. The certifier bounds that
function from below, which bounds the loss from above.

A node is the part of a ball where each u_j is in a given range, and some of a network's units have
given signs. A branch splits the range or the unit that gives most away. The certifier is not told
the ranges, so its bound holds on more than the node. That costs little: outside its range a chord
lies below φ, so a point there gains nothing by it.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import Worst
from hbounds.certificates.branch_and_bound import BRANCHING, BranchingOptions, branch_and_bound
from hbounds.certificates.convex_sums import ConvexSum, HardMinimum
from hbounds.certificates.interface import Certifier, UnitNodes
from hbounds.certificates.linear import RELATIVE_ROUNDING
from hbounds.core.interval import Interval
from hbounds.losses.terms import TermLoss


@dataclass(frozen=True)
class ChordOptions:
    # Steps of the certifier's search. A child starts from its parent's result, and so needs fewer.
    # Found by trial.
    root_steps: int = 12
    child_steps: int = 4
    # At most this share of the budget first narrows the ranges of a network's terms. With 26
    # classes, leaving that out widened the interval by an eighth. The share was found by trial.
    range_share: float = 0.2
    # A split is expected to gain what the chord gives away at its worst, plus this many times what
    # it gives away at the search's z. Found by trial.
    at_z_weight: float = 2.0
    # Over a narrower range, rounding would spoil the chord's slope, so a flat line stands in.
    least_range: float = 1e-9
    branching: BranchingOptions = BRANCHING


CHORDS = ChordOptions()


@dataclass(frozen=True)
class _ChordNodes(UnitNodes):
    low: Tensor  # the ranges of u, [nodes, c]
    high: Tensor
    counted: Tensor  # 1 for the terms in the sum, and 0 for the others: [nodes, c]
    split: Tensor  # what to split next: the index of a term, or c plus that of a unit: [nodes]
    split_at: Tensor  # for a term, the point of its range: [nodes]


@dataclass(frozen=True)
class _Chords:
    """The line top − descent·(u − low) above each counted φ(u), and 0 for the rest: [nodes, c]."""

    low: Tensor
    top: Tensor
    descent: Tensor

    def at(self, u: Tensor) -> Tensor:
        return self.top - self.descent * (u - self.low)


@dataclass(frozen=True)
class ChordProblem:
    """A `BranchingProblem`. It raises `worst` in place, wherever it meets a larger loss."""

    certifier: Certifier
    loss: TermLoss
    form: ConvexSum
    one_hot_labels: Tensor  # [n, c]
    weights: Tensor  # [n]
    worst: Worst
    options: ChordOptions = CHORDS

    @property
    def incumbent(self) -> Tensor:
        return self.worst.value

    def upper_ends(self, term_ranges: Interval, known_upper: Tensor, budget: int) -> Tensor:
        """Lower the `known_upper` ends [n], given the terms' ranges over the balls, [n, c].

        The budget counts the roots too.
        """
        rows = self._widest_rows(known_upper, budget)
        if len(rows) == 0:
            return known_upper
        roots = self._roots(rows, term_ranges, known_upper)

        unsearched_upper = torch.full_like(known_upper, -math.inf)
        if isinstance(self.form, HardMinimum):
            roots, unsearched_upper = self._one_root_for_each_rival(roots)
        elif self.certifier.unit_count:
            roots, spent = self._narrow_ranges(roots, int(self.options.range_share * budget))
            budget -= spent

        if len(roots):
            roots = self._bound(roots, self.options.root_steps)
        result = branch_and_bound(self, roots, budget - len(roots), self.options.branching)
        upper = result.upper.maximum(unsearched_upper)
        return known_upper.index_put((rows,), upper[rows])

    def branch(self, parents: _ChordNodes) -> _ChordNodes:
        classes = parents.low.shape[1]
        choices = torch.arange(classes + self.certifier.unit_count, device=parents.row.device)
        is_split = choices == parents.split[:, None]
        is_term = is_split[:, :classes]
        is_unit = is_split[:, classes:]
        split_at = parents.split_at[:, None]
        first = replace(
            parents,
            high=split_at.where(is_term, parents.high),
            signs=parents.signs.masked_fill(is_unit, 1),
        )
        second = replace(
            parents,
            low=split_at.where(is_term, parents.low),
            signs=parents.signs.masked_fill(is_unit, -1),
        )
        return first.joined(second)

    def bound(self, nodes: _ChordNodes) -> _ChordNodes:
        return self._bound(nodes, self.options.child_steps)

    def _bound(self, nodes: _ChordNodes, steps: int) -> _ChordNodes:
        labels = self.one_hot_labels[nodes.row]
        chords = self._chords(nodes)

        # Σ chords = Σ constants − function·scores, where a constant is its chord's value at t = 0.
        constants = chords.at(self.form.arguments(torch.zeros_like(labels), nodes.row))
        function = self.loss.weighted_terms(chords.descent / self.form.temperature, labels)
        bounds = self.certifier.bound_nodes(nodes, function, steps)
        rounding = RELATIVE_ROUNDING * constants.abs().sum(-1)
        rounding += self.certifier.rounding[nodes.row] * function.abs().sum(-1)
        upper = self.form.outer(constants.sum(-1) - bounds.lower + rounding, nodes.row)

        terms_at_z = self.loss.rival_terms(bounds.scores, labels)
        self._raise_incumbent(nodes.row, bounds.z, self.loss.of_rivals(terms_at_z, labels))
        split, split_at = self._choose_split(nodes, chords, terms_at_z, bounds.unit_gains)
        return replace(
            nodes.bounded_by(upper),
            multipliers=bounds.multipliers,
            z=bounds.z.float(),
            split=split,
            split_at=split_at,
        )

    def _chords(self, nodes: _ChordNodes) -> _Chords:
        top = self.form.phi(nodes.low) * nodes.counted
        bottom = self.form.phi(nodes.high) * nodes.counted
        width = nodes.high - nodes.low
        descent = ((top - bottom) / width).where(width > self.options.least_range, 0.0)
        return _Chords(nodes.low, top, descent)

    def _choose_split(
        self, nodes: _ChordNodes, chords: _Chords, terms_at_z: Tensor, unit_gains: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The `split` that is expected to gain most, and its `split_at`."""

        def given_away(u: Tensor) -> Tensor:
            return chords.at(u) - self.form.phi(u) * nodes.counted

        farthest = self.form.farthest_below_chord(nodes.low, nodes.high, chords.descent)
        farthest = farthest.clamp(nodes.low, nodes.high)
        u_at_z = self.form.arguments(terms_at_z, nodes.row).clamp(nodes.low, nodes.high)
        term_gains = given_away(farthest) + self.options.at_z_weight * given_away(u_at_z)
        gains = torch.cat([term_gains, unit_gains], -1).nan_to_num(0.0)
        split = gains.max(-1).indices
        term = split.clamp(max=farthest.shape[1] - 1)  # where a unit is split, any term will do
        return split, farthest.gather(1, term[:, None])[:, 0]

    def _raise_incumbent(self, rows: Tensor, z: Tensor, rough_values: Tensor) -> None:
        """Score in float64 each z [m, d] whose loss in float32, [m], beats its row's."""
        promising = (rough_values > self.incumbent[rows]).nonzero()[:, 0]
        if len(promising) == 0:
            return
        rows = rows[promising]
        at_rows = self.certifier[rows]
        z = at_rows.ball.project(z[promising].double())
        values = self.loss.on_one_hot(at_rows.scores(z), self.one_hot_labels[rows])
        self.worst.offer_at_(rows, Worst(z, values))

    def _widest_rows(self, known_upper: Tensor, budget: int) -> Tensor:
        """The rows that add most to the width, as many as get their roots from half the budget."""
        gaps = self.weights * (known_upper - self.incumbent).nan_to_num(0.0)
        roots_per_row = 1
        if isinstance(self.form, HardMinimum):
            roots_per_row = self.one_hot_labels.shape[1] - 1
        count = min(int((gaps > 0).sum()), budget // (2 * roots_per_row))
        return gaps.argsort(descending=True, stable=True)[:count]

    def _roots(self, rows: Tensor, term_ranges: Interval, known_upper: Tensor) -> _ChordNodes:
        balls = self.certifier.whole_balls(rows, known_upper[rows], self.worst.z[rows])
        # The label's own term is not counted, and is put at 0, where φ does not overflow.
        rivals = 1 - self.one_hot_labels[rows]
        return _ChordNodes(
            **vars(balls),
            low=self.form.arguments(term_ranges.lo[rows], rows) * rivals,
            high=self.form.arguments(term_ranges.hi[rows], rows) * rivals,
            counted=self.form.counted[rows],
            split=torch.zeros_like(rows),
            split_at=torch.zeros_like(balls.upper),
        )

    def _one_root_for_each_rival(self, roots: _ChordNodes) -> tuple[_ChordNodes, Tensor]:
        """The roots of the rivals that may beat the incumbent, and the others' upper end [n]."""
        index, rival = roots.counted.nonzero().T
        roots = roots[index]
        upper = self.form.outer(self.form.phi(roots.low.gather(1, rival[:, None])[:, 0]), roots.row)
        counted = one_hot(rival, roots.counted.shape[1]).to(roots.counted)
        roots = replace(roots, upper=upper, counted=counted)

        # The worst rival's bound may be exact and round to below the incumbent. So the rivals
        # that are not searched must still count towards the row's upper end.
        beaten = upper < self.incumbent[roots.row]
        beaten_upper = torch.full_like(self.incumbent, -math.inf)
        beaten_upper = beaten_upper.scatter_reduce(0, roots.row[beaten], upper[beaten], "amax")
        return roots[(~beaten).nonzero()[:, 0]], beaten_upper

    def _narrow_ranges(self, roots: _ChordNodes, budget: int) -> tuple[_ChordNodes, int]:
        """Raise the low ends of the terms that add to the loss, at one node each; and the cost."""
        adds_to_loss = roots.counted * self.form.phi(roots.low) > 0
        index, term = adds_to_loss.nonzero()[:budget].T
        if len(index) == 0:
            return roots, 0
        rows = roots.row[index]
        labels = self.one_hot_labels[rows]
        functions = self.loss.weighted_terms(one_hot(term, labels.shape[1]).to(labels), labels)

        start = torch.zeros_like(roots.z[index])
        balls = self.certifier.whole_balls(rows, roots.upper[index], start)
        least_terms = self.certifier.bound_nodes(balls, functions, self.options.root_steps).lower
        least_terms -= self.certifier.rounding[rows] * functions.abs().sum(-1)
        least = self.form.arguments(least_terms[:, None], rows)[:, 0]
        low = roots.low.index_put((index, term), roots.low[index, term].fmax(least))
        return replace(roots, low=low), len(rows)
