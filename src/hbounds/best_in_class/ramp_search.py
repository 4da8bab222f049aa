"""Minimizing a ρ-margin loss, whose flats give plain descent no way to its minimizers.

The loss never rises as the scores are scaled up, so its minimizers lie on the norm bound. The
search keeps its members there. It descends on sigmoid((ρ/2 − t)/τ) in place of each term's Φ(t),
while the width τ falls. Under an adversary each term is taken at its own worst point, since one
attack on their sum would spend itself on terms that are at Φ's cap already.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hbounds.attacks.rivals import attacked_terms
from hbounds.best_in_class.descent import Descent, Member, attack_on, best_member
from hbounds.best_in_class.simple_members import constants, two_class_members
from hbounds.hypotheses.stack import Stack
from hbounds.losses.auxiliaries import LARGEST_EXPONENT, Auxiliary
from hbounds.losses.terms import FamilyLoss, soft_minimum
from hbounds.training.batches import Batch
from hbounds.training.block import Block, Gradients
from hbounds.training.mixing import runs_of
from hbounds.training.objectives import PGD, Objective
from hbounds.training.trainer import Trainer


@dataclass(frozen=True)
class RampOptions:
    """All the numbers were found by trial."""

    # A bold run can leave its start's basin, and a timid one stays in a narrow basin.
    linear_rates: tuple[float, ...] = (0.3, 0.03)
    network_rates: tuple[float, ...] = (0.1, 0.02)

    # τ is the larger of a multiple of ρ and a share of the scores' spread. Both start in proportion
    # to the run's rate, and fall geometrically.
    first_width_in_margins: float = 10.0
    last_width_in_margins: float = 0.15
    first_width_in_spreads: float = 0.7
    last_width_in_spreads: float = 0.01

    most_steps: int = 300
    # Under an adversary a row takes an attack for each of several terms, so fewer rows fit.
    largest_batch: int = 512
    attacks_in_batch: int = 1152


OPTIONS = RampOptions()


def ramp_minimizers(members: Sequence[Member], steps: int, dtype: str = "float32") -> list[Stack]:
    """The best that a search of up to so many `steps` finds from each member of one set."""
    steps = min(steps, OPTIONS.most_steps)
    by_search = defaultdict(list)
    for index, (_, loss, rows) in enumerate(members):
        rates = OPTIONS.linear_rates if rows.hypothesis.closed_form else OPTIONS.network_rates
        attacks = attacked_terms(loss, rows.outputs) if rows.adversarial else 1
        batch_size = min(OPTIONS.largest_batch, OPTIONS.attacks_in_batch // attacks)
        by_search[RampSearch(steps, rates, batch_size, checks=3, dtype=dtype)].append(index)
    found: dict[int, Stack] = {}
    for search, indices in by_search.items():
        minimizers = search.minimizers([members[index] for index in indices])
        found.update(zip(indices, minimizers, strict=True))
    return [found[index] for index in range(len(members))]


@dataclass(frozen=True)
class RampSearch(Descent):
    options: RampOptions = OPTIONS

    @torch.no_grad()
    def minimizers(self, members: Sequence[Member]) -> list[Stack]:
        """For each member the best that is found: from itself, from two classes, or a constant."""
        starts = [self._starts(member) for member in members]
        found = iter(self.best_iterates([start for own in starts for start in own]))
        minimizers = []
        for member, own in zip(members, starts, strict=True):
            candidates = [next(found) for _ in own] + constants(member.loss, member.rows)
            minimizers.append(best_member(candidates, member.loss, member.rows).model)
        return minimizers

    def _starts(self, member: Member) -> list[Member]:
        own = member.model.to(torch.float64)
        own.scale_to_bound_(member.loss.scale)
        starts = [member._replace(model=own)]
        if others := two_class_members(member.loss, member.rows):
            starts.append(best_member(others, member.loss, member.rows))
        return starts

    def objective(self, rates: list[float]) -> Objective:
        return _SmoothedRamp(rates, self.options)

    def step(self, trainer: Trainer, losses: Sequence[Any]) -> None:
        trainer.step()
        stack: Any = trainer.stack
        for margin, cells in runs_of(loss.scale for loss in losses):
            stack[cells].scale_to_bound_(margin)


@dataclass(frozen=True, eq=False)
class _Sigmoid(Auxiliary):
    """Φ(t) = τ·sigmoid((ρ/2 − t)/τ), with a `width` τ for each cell. Adam ignores the factor τ."""

    rho: float
    width: Tensor

    def multiplier_(self, t: Tensor) -> Tensor:
        """s·(1 − s) for the sigmoid s, which is symmetric about ρ/2."""
        distance = t.sub_(self.rho / 2).abs_().div_(self.width)
        smaller = distance.clamp_(max=LARGEST_EXPONENT).neg_().sigmoid_()
        return smaller.mul_(1 - smaller)


@dataclass(frozen=True)
class _SmoothedRamp(Objective):
    """For a block whose cells run at these `rates`."""

    rates: list[float]
    options: RampOptions

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        losses = self._smoothed_losses(block, batch)
        if block.adversary is None:
            return PGD.gradients(replace(block, losses=losses), batch)
        by_loss = [self._under_attack(loss, block, batch, cells) for loss, cells in runs_of(losses)]
        return {name: torch.cat([one[name] for one in by_loss]) for name in by_loss[0]}

    def _smoothed_losses(self, block: Block, batch: Batch) -> list[FamilyLoss]:
        options = self.options
        progress = batch.iteration.progress
        rates = batch.x.new_tensor(self.rates)[:, None, None]

        def falling(first: float, last: float) -> Tensor:
            return (first * rates) ** (1 - progress) * last**progress

        in_margins = falling(options.first_width_in_margins, options.last_width_in_margins)
        in_spreads = falling(options.first_width_in_spreads, options.last_width_in_spreads)
        scores = block.stack.scores(batch.x)
        spreads = (scores - scores.mean(-1, keepdim=True)).square().mean((1, 2), True).sqrt()

        smoothed = []
        losses: Sequence[Any] = block.losses
        for loss, cells in runs_of(losses):
            rho = loss.auxiliary.scale
            width = (rho * in_margins[cells]).maximum(spreads[cells] * in_spreads[cells])
            smoothed += [replace(loss, auxiliary=_Sigmoid(rho, width))] * len(width)
        return smoothed

    def _under_attack(
        self, loss: FamilyLoss, block: Block, batch: Batch, cells: slice
    ) -> Gradients:
        attack = attack_on(block, batch)[cells]
        terms = attack.on_terms(loss)

        def score_gradient(scores: Tensor) -> Tensor:
            multipliers = _multipliers(loss, terms.all_terms(scores))
            if batch.weights is not None:
                multipliers = multipliers * batch.weights[cells]
            return terms.score_gradient(multipliers)

        return attack.stack.gradients(terms.points, score_gradient)


def _multipliers(loss: FamilyLoss, terms: Tensor) -> Tensor:
    """How fast the loss falls with each term, [..., c]."""
    if not loss.margin_based:
        return loss.auxiliary.multiplier_(terms)
    least, shares = soft_minimum(terms, temperature=0.0)
    return shares * loss.auxiliary.multiplier_(least)
