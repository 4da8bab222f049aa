"""A loss's supremum by chords, with branching on the terms' ranges and on a network's units.

The loss is an increasing function of Σ_j φ(t_j), with φ convex. Over a range of t_j, φ lies below
its chord, so the sum lies below a linear function of the scores, which the certifier bounds.
Splitting a range needs no constraint: outside its range a chord lies below φ, and so wins nothing.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from hbounds.attacks.pgd import Worst
from hbounds.certificates.branch_and_bound import Nodes, best_first
from hbounds.certificates.interface import Certifier
from hbounds.core.interval import Interval
from hbounds.core.tensors import argmax
from hbounds.losses.auxiliaries import ConvexAuxiliary, Exponential

_ROOT_STEPS, _STEPS = 12, 4
_ROUNDING = 1e-12


class _Falling(ConvexAuxiliary):
    """−t, which is its own chord."""

    def __call__(self, t: Tensor) -> Tensor:
        return -t

    def where_pull(self, pull: Tensor) -> Tensor:
        return 0 * pull


@dataclass(frozen=True)
class _Uncapped(ConvexAuxiliary):
    """(1 − t/ρ)₊, which equals the ρ-margin auxiliary below its cap, and exceeds it after."""

    rho: float

    def __call__(self, t: Tensor) -> Tensor:
        return (1 - t / self.rho).relu()

    def where_pull(self, pull: Tensor) -> Tensor:
        return 0 * pull + self.rho


@dataclass(frozen=True)
class _Nodes(Nodes):
    low: Tensor  # the ranges of φ's arguments, [nodes, c]
    high: Tensor
    counted: Tensor  # 1 for the terms in the sum
    side: Tensor  # of each unit: 1 if split on, −1 if off, else 0; [nodes, units]
    y: Tensor  # the units' multipliers, less their share of the weights at z
    z: Tensor
    choice: Tensor  # where to split next: a term, or c plus a unit
    at: Tensor  # for a term, the point of its range


def has_chords(loss: Any) -> bool:
    return loss.softness is not None or loss.auxiliary.convex or loss.ramp


class ChordSearch:
    """For rows with one-hot labels `own` [n, c], whose terms have the `ranges` [n, c]."""

    def __init__(
        self, loss: Any, around: Certifier, own: Tensor, ranges: Interval, worst: Worst
    ) -> None:
        self.loss, self.around, self.own, self.worst = loss, around, own, worst
        # φ's argument is (t − shift)/temperature, where the shift keeps exp from overflowing.
        self.temperature, self.shift = loss.softness or 1.0, 0 * own[:, :1]
        self.phi: Any = _Falling()
        if loss.softness:
            self.phi = Exponential()
            self.shift = self._terms(worst.z).add(1e30 * own).amin(-1, True)
        elif loss.softness is None:
            self.phi = loss.auxiliary if loss.auxiliary.convex else _Uncapped(loss.scale)
        self.low, self.high = (self._argument(end, ...) * (1 - own) for end in ranges)
        self.counted, self.capped = 1 - own, 0 * own[:, 0]
        if isinstance(self.phi, _Uncapped):
            # φ is far above a term that the attack has taken to its cap.
            auxiliary = loss.auxiliary
            at_cap = self.counted * (self.phi(self._terms(worst.z)) >= auxiliary(self.low))
            self.counted -= at_cap
            self.capped = (at_cap * auxiliary(self.low)).sum(-1)

    def upper_ends(self, known: Tensor, weights: Tensor, budget: int) -> Tensor:
        """At most the `known` ones. The budget counts the roots too."""
        gap = (known - self.worst.value).nan_to_num(0.0) * weights
        row = gap.argsort(descending=True, stable=True)[: int((gap > 0).sum())]
        rivals = self.own.shape[1] - 1 if self.loss.margin_based else 1
        row = row[: budget // (2 * rivals)]
        if self.around.units and not self.loss.margin_based:
            budget -= self._tighten(row, budget // 5)
        counted, upper, beaten = self.counted[row], known[row], torch.full_like(known, -torch.inf)
        if self.loss.margin_based:  # the least term decides, so each rival is a search of its own
            index, rival = counted.nonzero().T
            row, counted = row[index], one_hot(rival, counted.shape[1]).to(counted)
            upper = self._outer(-self.low[row, rival], row)
            kept = upper >= self.worst.value[row]  # by rounding, this may drop the worst rival too
            beaten.scatter_reduce_(0, row[~kept], upper[~kept], "amax")
            row, counted, upper = row[kept], counted[kept], upper[kept]
        if not len(row):
            return known
        units = upper.new_zeros(len(row), self.around.units).float()
        start = row, upper, self.low[row], self.high[row], counted, units, units.clone()
        roots = self._bounded(_Nodes(*start, self.worst.z[row].float(), row, upper), _ROOT_STEPS)
        found = best_first(roots, self._split, self.worst.value, weights, budget - len(row))
        return known.index_put((row,), found.maximum(beaten)[row])

    def _tighten(self, row: Tensor, most: int) -> int:
        """Raise the lower ends of up to `most` terms, by the best lines under their units."""
        index, term = (self.counted[row] * self.phi(self.low[row]) > 0).nonzero()[:most].T
        row, own = row[index], self.own[row[index]]
        function = self.loss.weighted_terms(one_hot(term, own.shape[1]).to(own), own)
        side, z = own.new_zeros(len(row), self.around.units).float(), 0 * self.worst.z[row].float()
        least = self.around.least(row, function, side, side, z, _ROOT_STEPS).lower
        least = self._argument((least - 2 * self.around.rounding[row])[:, None], row)[:, 0]
        self.low[row, term] = self.low[row, term].fmax(least)
        return len(row)

    def _terms(self, z: Tensor, row: Any = ...) -> Tensor:
        return self.loss.terms(self.around[row].scores(z), self.own[row].argmax(-1))

    def _argument(self, terms: Tensor, row: Any) -> Tensor:
        return (terms - self.shift[row]) / self.temperature

    def _outer(self, total: Tensor, row: Tensor) -> Tensor:
        """The loss, from Σ φ."""
        if self.loss.softness is None:
            return total + self.capped[row]
        least = -total
        if self.loss.softness:
            least = self.shift[row, 0] - self.temperature * total.clamp(min=1e-300).log()
        is_own = torch.tensor([True, False], device=row.device)
        return self.loss.of_terms(least[:, None].expand(-1, 2), is_own)

    def _split(self, nodes: _Nodes) -> _Nodes:
        count, classes = len(nodes.row) // 2, self.own.shape[1]
        of_term = nodes.choice[:count] < classes
        term, unit = of_term.nonzero()[:, 0], (~of_term).nonzero()[:, 0]
        terms, units = (term, nodes.choice[term]), (unit, nodes.choice[unit] - classes)
        nodes.high[:count][terms] = nodes.low[count:][terms] = nodes.at[term]
        nodes.side[:count][units], nodes.side[count:][units] = 1, -1
        return self._bounded(nodes, _STEPS)

    def _bounded(self, nodes: _Nodes, steps: int) -> _Nodes:
        row, low, high = nodes.row, nodes.low, nodes.high
        own, top = self.own.index_select(0, row), self.phi(low) * nodes.counted
        fall = top - self.phi(high) * nodes.counted
        slope = (fall / (high - low)).where(high > low + 1e-9, 0.0)
        # Σ chords = height − function·scores.
        parts = top + slope * (low + self.shift[row] / self.temperature)
        function = self.loss.weighted_terms(slope / self.temperature, own)
        found = self.around.least(row, function, nodes.side, nodes.y, nodes.z, steps)
        slack = _ROUNDING * parts.abs().sum(-1) + self.around.rounding[row] * function.abs().sum(-1)
        upper = self._outer(parts.sum(-1) - found.lower + slack, row)

        terms = self.loss.rival_terms(found.scores, own)
        self._offer(row, found.z, self.loss.of_rivals(terms, own))
        at = self.phi.where_pull(slope) if self.phi.solvable else (low + high) / 2
        at, here = (t.clamp(low, high) for t in (at, self._argument(terms, row)))
        at_worst, at_z = (top - slope * (t - low) - self.phi(t) * nodes.counted for t in (at, here))
        choice = argmax(torch.cat([2 * at_z + at_worst, found.by_unit], -1).nan_to_num_(0.0))
        at = at.gather(1, choice.clamp(max=at.shape[1] - 1)[:, None])[:, 0]
        return replace(nodes.bounded_by(upper), y=found.y, z=found.z.float(), choice=choice, at=at)

    def _offer(self, row: Tensor, z: Tensor, promised: Tensor) -> None:
        if len(some := (promised > self.worst.value.take(row)).nonzero()[:, 0]):
            near = self.around[row := row[some]]
            z = near.ball.project_(z[some].double())
            self.worst.offer_at_(row, Worst(z, self.loss.on_one_hot(near.scores(z), self.own[row])))
