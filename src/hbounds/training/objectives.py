"""What training minimizes. A bound holds for every member, so an objective changes no verdict."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from hbounds.core.errors import InputError
from hbounds.core.settings import axes_of, identity_of, key, read_each, short
from hbounds.core.validation import MagnitudeOrZero, Range, Text, one_of, validate
from hbounds.losses.spec import split

if TYPE_CHECKING:
    from torch import Tensor

    from hbounds.hypotheses.sets import HypothesisSet
    from hbounds.losses.base import Loss
    from hbounds.training.batches import Batch
    from hbounds.training.block import Block

_RISING = 0.4  # of the steps
MixingWeight = Annotated[float, Range("is not a share; use a number from 0 to 1", ge=0, le=1)]


class Objective:
    name: ClassVar[str]
    adversarial: ClassVar[bool] = True
    traces: ClassVar[bool] = False  # it follows the model's graph, by autograd

    @property
    def attacks(self) -> bool:
        return self.adversarial

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        """In the parameters of the block's cells, summed over the batch."""
        raise NotImplementedError

    def obstacle(self, hypothesis: HypothesisSet, losses: Iterable[Loss]) -> str:
        """Why it cannot train such a cell under an adversary, or nothing."""
        return ""

    def __str__(self) -> str:
        given = ",".join(f"{k}={short(v)}" for k, v in identity_of(self).items())
        return f"{self.name}:{given}" if given else self.name


@dataclass(frozen=True)
class Pgd(Objective):
    """sup ℓ(h(x'), y) over the ball (Madry and others, 2018); at γ = 0, the loss itself."""

    name = "pgd"

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        slope = block.slope(batch)
        return block.gradients(batch, [block.attacked(batch)], lambda h: [slope(h[0])])


@dataclass(frozen=True)
class Clean(Pgd):
    """ℓ(h(x), y), whatever γ the model is then judged at."""

    name, adversarial = "clean", False


class Regularized(Objective):
    """ℓ(h(x), y), plus the supremum over the ball of a penalty on h(x) and h(x')."""

    def penalty_slopes(self, clean: Tensor, moved: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        """In both score vectors."""
        raise NotImplementedError

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        if batch.start is None:
            return PGD.gradients(block, batch)
        own, slope, fixed = batch.labels, block.slope(batch), block.stack.scores(batch.x)
        moved = block.climbed(batch, lambda scores: self.penalty_slopes(fixed, scores, own)[1])

        def slopes(scores: list[Tensor]) -> list[Tensor]:
            at_clean, at_moved = self.penalty_slopes(scores[0], scores[1], own)
            return [slope(scores[0]) + at_clean, at_moved]

        return block.gradients(batch, [batch.x, moved], slopes)


@dataclass(frozen=True)
class Trades(Regularized):
    """The penalty β·KL(softmax h(x) ‖ softmax h(x')) (Zhang and others, 2019)."""

    name = "trades"
    beta: MagnitudeOrZero = key(6.0, "the weight of TRADES' divergence", axis=True)

    def penalty_slopes(self, clean: Tensor, moved: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        log_p, log_q = clean.log_softmax(-1), moved.log_softmax(-1)
        p, ratio = log_p.exp(), log_p - log_q
        at_clean = p * (ratio - (p * ratio).sum(-1, keepdim=True))
        return self.beta * at_clean, self.beta * (log_q.exp() - p)


@dataclass(frozen=True)
class Smooth(Regularized):
    """The penalty ν·‖Δ(x') − Δ(x)‖₂, with Δ_j = h_y − h_j (Awasthi, Mao, Mohri and Zhong, 2023)."""

    name = "smooth"
    nu: MagnitudeOrZero = key(1.0, "the weight of the smooth penalty", axis=True)

    def penalty_slopes(self, clean: Tensor, moved: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        change = ((moved - clean) * own).sum(-1, keepdim=True) - (moved - clean)
        unit = change / change.square().sum(-1, keepdim=True).sqrt().clamp(min=1e-20)
        at_moved = self.nu * (own * unit.sum(-1, keepdim=True) - unit)
        return -at_moved, at_moved


@dataclass(frozen=True)
class Ibp(Objective):
    """α of the loss at the intervals' worst scores, and the rest at an attack's.

    That is De Palma and others' (2024) mix. The radius and α rise from 0 over the first steps:
    a fresh network's intervals are so wide that their loss alone would kill its units.
    """

    name, traces = "ibp", True

    alpha: MixingWeight = key(
        1.0, "the share of the intervals' loss; below 1 it attacks too", axis=True
    )

    @property
    def attacks(self) -> bool:
        return self.alpha < 1

    def obstacle(self, hypothesis: HypothesisSet, losses: Iterable[Loss]) -> str:
        if not hypothesis.certified:
            return "objective `ibp` needs a set that has certificates"
        if not all(loss.termwise for loss in losses):
            return "objective `ibp` needs a loss that has certificates, such as a family's"
        return ""

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        from hbounds.training.intervals import interval_gradients

        if batch.start is None:
            return PGD.gradients(block, batch)
        share, slope = min(1.0, max(1e-6, batch.progress / _RISING)), block.slope(batch)
        block = replace(block, threat=replace(block.threat, gamma=share * block.threat.gamma))
        alpha = share * self.alpha
        weights = alpha * (1 if batch.weights is None else batch.weights)
        given = block.stack, batch.x, batch.labels, block.threat
        found = interval_gradients(*given, lambda scores: weights * slope(scores))
        if alpha < 1 or block.stack.buffers:  # a pass in train mode updates the buffers
            batch = replace(batch, start=share * batch.start)
            x = block.attacked(batch) if self.attacks else batch.x
            rest = block.gradients(batch, [x], lambda h: [(1 - alpha) * slope(h[0])])
            found |= {name: found[name] + gradient for name, gradient in rest.items()}
        return found


PGD = Pgd()
OBJECTIVES = {cls.name: cls for cls in (Pgd, Clean, Trades, Smooth, Ibp)}


def read_objectives(entry: object) -> list[Objective]:
    """One entry of the axis: `trades`, `trades:beta=3`, or {name: trades, beta: [1, 6]}."""
    given = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    if "name" not in given:
        raise InputError("an objective needs a `name`, as in {name: trades, beta: 6}")
    name, inline = split(validate(Text, given.pop("name")))
    cls = OBJECTIVES[validate(Annotated[str, one_of(*OBJECTIVES)], name)]
    return [cls(**values) for values in read_each(cls, inline | given, name, axes_of(cls))]
