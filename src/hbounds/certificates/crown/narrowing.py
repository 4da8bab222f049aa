"""CROWN's ranges (Zhang and others, 2018): those of intervals, narrowed by backward passes.

The lines around a ReLU or a pooling depend on the range of its input. A pass that starts at one
entry v of that input raises the lower end of v's range, and a pass from −v lowers the upper end.
For an input of e entries, *end* i < e is the lower end of entry i, and end e + i is its upper end.

These passes are most of a certificate's work, and two things save most of them:

- A ReLU needs no better range once its sign is known. Only the sign that it has at the row itself
  can be proved, so that end comes first. The other end gets a pass only if the unit stays unstable.
- A pass begins with the affine steps before v, which are the same at every row. A small layer goes
  through them once, and keeps the result in a table.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hbounds.certificates.crown.graph import Graph, LinearForm, minimize_planes
from hbounds.core.interval import Interval
from hbounds.hypotheses.norms import Ball

# A layer gets a table if its entries, times all the network's values, are at most this many.
_MAX_TABLE_VALUES = 2**25


@dataclass(frozen=True)
class CrownRanges:
    ranges: list[Interval]  # of every step's value
    multiplications: int  # about how many they took


class Narrower:
    """It narrows the ranges of one graph, around any rows."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._tables: dict[int, LinearForm] = {}  # by a step's place: each entry as a form, [1, e]

    def crown_ranges(self, x: Tensor, ball: Ball) -> CrownRanges:
        """Over the balls around the rows x [n, d]."""
        values = self.graph.values(x)
        costs = []

        def narrowed_input(place: int, ranges: list[Interval]) -> Interval:
            (source,) = self.graph.steps[place].inputs
            is_positive = values[source].flatten(1) > 0
            deciding_ends = torch.cat([is_positive, ~is_positive], 1)  # which could prove a sign
            ranges = list(ranges)
            for among in (deciding_ends, ~deciding_ends):
                ends = indices_of(self.loose_ends(place, ranges) & among)
                for some in ends.split(self.graph.chunk_size(len(x)), dim=1):
                    ranges[source] = self.narrowed(x, ball, ranges, source, some)
                costs.append(ends.numel() * self.pass_cost(source))
            return ranges[source]

        ranges = self.graph.ranges(x, ball, narrowed_input)
        return CrownRanges(ranges, sum(costs))

    def loose_ends(self, place: int, ranges: Sequence[Interval]) -> Tensor:
        """A mask of the ends of a step's input that are worth a pass, [n, 2e]."""
        return self.graph.worth_narrowing(place, ranges).flatten(1).repeat(1, 2)

    def passes_and_cost(self, ranges: Sequence[Interval]) -> tuple[Tensor, Tensor]:
        """For a pass from each loose end: how many each row has [n], and their multiplications."""
        passes = torch.zeros_like(ranges[0].lo[:, 0, 0])
        cost = torch.zeros_like(passes)
        for place, step in enumerate(self.graph.steps[1:], start=1):
            if not step.operation.affine:
                count = self.loose_ends(place, ranges).sum(1)
                passes += count
                cost += count * self.pass_cost(step.inputs[0])
        return passes, cost

    def narrowed(
        self,
        x: Tensor,
        ball: Ball,
        ranges: Sequence[Interval],
        source: int,
        ends: Tensor,
        alphas: Mapping[int, Tensor] | None = None,
    ) -> Interval:
        """The range of the step at `source`, after a pass from each of some `ends` [n, k]."""
        given = ranges[source]
        if ends.numel() == 0:
            return given
        planes = self.graph.planes(x, self._form_of(source, ends), ranges, alphas)
        bounds, _ = minimize_planes(*planes, ball)
        lower_bounds = torch.cat([given.lo.flatten(1), -given.hi.flatten(1)], 1)  # on v, and on −v
        lower_bounds = lower_bounds.scatter(1, ends, lower_bounds.gather(1, ends).fmax(bounds))
        below_entry, below_negated = lower_bounds.chunk(2, dim=1)
        return Interval(below_entry.reshape_as(given.lo), -below_negated.reshape_as(given.hi))

    def pass_cost(self, source: int) -> int:
        """About how many multiplications a pass from one end takes."""
        start = source
        if self._has_table(source):  # which stands for the affine steps before it
            while start > 0 and self.graph.steps[start].operation.affine:
                start = max(self.graph.steps[start].inputs)
        return self.graph.pass_costs[start]

    def _form_of(self, source: int, ends: Tensor) -> LinearForm:
        """v for each lower end, and −v for each upper end."""
        size = self.graph.steps[source].shape.numel()
        entries = ends % size
        signs = torch.where(ends < size, 1.0, -1.0).to(self.graph.radii)
        if not self._has_table(source):
            return self._picking(source, entries, signs)
        table = self._table(source)
        weights = {}
        for place, by_entry in table.weights.items():
            signed = by_entry[0].flatten(1)[entries].mul_(signs[..., None])
            weights[place] = signed.unflatten(2, by_entry.shape[2:])
        return LinearForm(weights, signs * table.constant[0, entries])

    def _picking(self, source: int, entries: Tensor, signs: Tensor) -> LinearForm:
        """The form that picks each of some `entries` [n, k] of a step's value, with its sign."""
        shape = self.graph.steps[source].shape
        picks = signs.new_zeros(*entries.shape, shape.numel())
        picks.scatter_(2, entries[..., None], signs[..., None])
        return LinearForm.of_step(source, picks.unflatten(2, shape))

    def _has_table(self, source: int) -> bool:
        return self.graph.steps[source].shape.numel() * self.graph.size <= _MAX_TABLE_VALUES

    def _table(self, source: int) -> LinearForm:
        if source not in self._tables:
            signs = self.graph.radii.new_ones(1, self.graph.steps[source].shape.numel())
            entries = torch.arange(signs.shape[1], device=signs.device)[None]
            picking = self._picking(source, entries, signs)
            self._tables[source] = self.graph.through_affine_steps(picking)
        return self._tables[source]


def indices_of(wanted: Tensor) -> Tensor:
    """Where each row of a mask is true, [n, k]. A row with fewer is filled up with other places."""
    wanted_first = wanted.to(torch.uint8).argsort(dim=1, descending=True, stable=True)
    return wanted_first[:, : int(wanted.sum(1).max())]
