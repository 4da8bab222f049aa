"""What training minimizes. A bound holds for every member, so an objective changes no verdict.

An objective gives its gradient in the scores, worked by hand, and a `Block` carries that back to
the parameters. Below, h(x) are the scores at a clean point, and h(x') those at an attacked one.
Planning reads this file, so it imports PyTorch only once training has begun.

Under `pgd`, a linear model with a max loss uses the closed form of the supremum in place of an
attack, if there is no `clip` and there are at most 100 classes.
"""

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
    from hbounds.training.block import Block, Gradients

MixingWeight = Annotated[float, Range("is not a share; use a number from 0 to 1", ge=0, le=1)]


class Objective:
    name: ClassVar[str]
    adversarial: ClassVar[bool] = True  # whether it looks at the ball at all
    traces: ClassVar[bool] = False  # whether it follows the model's graph, which needs autograd

    @property
    def attacks(self) -> bool:
        """Whether its steps include an attack."""
        return self.adversarial

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        """Its gradients in the parameters of the block's cells, summed over the batch."""
        raise NotImplementedError

    def obstacle(self, hypothesis: HypothesisSet, losses: Iterable[Loss]) -> str:
        """Why it cannot train such a cell under an adversary, or "" if it can."""
        return ""

    def __str__(self) -> str:
        """As a user would type it, such as `trades:beta=1`. This text enters a model's id."""
        given = ",".join(f"{name}={short(value)}" for name, value in identity_of(self).items())
        return f"{self.name}:{given}" if given else self.name


@dataclass(frozen=True)
class Pgd(Objective):
    """sup ℓ(h(x'), y) over the ball (Madry and others, 2018); at γ = 0, the loss itself."""

    name = "pgd"

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        def score_gradients(scores: list[Tensor]) -> list[Tensor]:
            return [block.loss_gradient(batch, scores[0])]

        return block.gradients(batch, [block.attacked(batch)], score_gradients)


@dataclass(frozen=True)
class Clean(Pgd):
    """ℓ(h(x), y), whatever γ the model is then judged at."""

    name = "clean"
    adversarial = False


class Regularized(Objective):
    """ℓ(h(x), y), plus the supremum over the ball of a penalty on h(x) and h(x')."""

    def penalty_gradients(
        self, clean: Tensor, attacked: Tensor, one_hot_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The penalty's gradients in the `clean` and in the `attacked` scores, all [..., c]."""
        raise NotImplementedError

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        if block.adversary is None:
            return PGD.gradients(block, batch)
        clean_scores = block.stack.scores(batch.x)

        def penalty_ascent(attacked: Tensor) -> Tensor:
            _, in_attacked = self.penalty_gradients(clean_scores, attacked, batch.labels)
            return in_attacked

        def score_gradients(scores: list[Tensor]) -> list[Tensor]:
            clean, attacked = scores
            in_clean, in_attacked = self.penalty_gradients(clean, attacked, batch.labels)
            return [block.loss_gradient(batch, clean) + in_clean, in_attacked]

        inputs = [batch.x, block.attacked_along(batch, penalty_ascent)]
        return block.gradients(batch, inputs, score_gradients)


@dataclass(frozen=True)
class Trades(Regularized):
    """The penalty β·KL(p ‖ q), for p = softmax h(x), q = softmax h(x') (Zhang and others, 2019)."""

    name = "trades"
    beta: MagnitudeOrZero = key(6.0, "the weight of TRADES' divergence", axis=True)

    def penalty_gradients(
        self, clean: Tensor, attacked: Tensor, one_hot_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """β·p·(log(p/q) − KL), and β·(q − p)."""
        log_p = clean.log_softmax(-1)
        log_q = attacked.log_softmax(-1)
        p = log_p.exp()
        log_ratio = log_p - log_q
        divergence = (p * log_ratio).sum(-1, keepdim=True)
        in_clean = p * (log_ratio - divergence)
        in_attacked = log_q.exp() - p
        return self.beta * in_clean, self.beta * in_attacked


@dataclass(frozen=True)
class Smooth(Regularized):
    """The penalty ν·‖Δ(x') − Δ(x)‖₂, with Δ_j = h_y − h_j (Awasthi, Mao, Mohri and Zhong, 2023)."""

    name = "smooth"
    nu: MagnitudeOrZero = key(1.0, "the weight of the smooth penalty", axis=True)

    def penalty_gradients(
        self, clean: Tensor, attacked: Tensor, one_hot_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        """In h(x') it is ν·(e_y·Σ_j u_j − u), for the unit vector u along Δ(x') − Δ(x)."""
        score_change = attacked - clean
        label_change = (score_change * one_hot_labels).sum(-1, keepdim=True)
        change = label_change - score_change
        length = change.square().sum(-1, keepdim=True).sqrt()
        unit = change / length.clamp(min=1e-20)  # 0 where nothing changes
        in_attacked = self.nu * (one_hot_labels * unit.sum(-1, keepdim=True) - unit)
        return -in_attacked, in_attacked


@dataclass(frozen=True)
class Ibp(Objective):
    """α·ℓ(the intervals' worst scores) + (1 − α)·ℓ(h(x')), as De Palma and others (2024) mix them.

    The radius and α both rise from 0 over the first steps: a fresh network's intervals are so wide
    that their loss alone would kill its units.
    """

    name = "ibp"
    traces = True
    ramp_share: ClassVar[float] = 0.4  # of the steps, over which they rise; found by trial

    alpha: MixingWeight = key(
        1.0,
        "the share of the intervals' loss; below 1 it attacks too. It and the radius rise from 0 "
        "over the first 40% of the steps",
        axis=True,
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

    def gradients(self, block: Block, batch: Batch) -> Gradients:
        if block.adversary is None:
            return PGD.gradients(block, batch)
        # The ramp starts just above 0, since a ball needs a positive radius.
        ramp = min(1.0, max(1e-6, batch.iteration.progress / self.ramp_share))
        alpha = ramp * self.alpha
        assert batch.start is not None
        block = replace(block, threat=replace(block.threat, gamma=ramp * block.threat.gamma))
        batch = replace(batch, start=ramp * batch.start)

        gradients = self._of_intervals(block, batch, alpha)
        # Even with the weight 0, a pass in train mode is what updates a network's buffers.
        if alpha < 1 or block.stack.buffers:
            for name, gradient in self._of_attack(block, batch, 1 - alpha).items():
                gradients[name] = gradients[name] + gradient
        return gradients

    def _of_intervals(self, block: Block, batch: Batch, weight: float) -> Gradients:
        from hbounds.training.intervals import interval_gradients

        row_weights = weight if batch.weights is None else weight * batch.weights

        def score_gradient(scores: Tensor) -> Tensor:
            return row_weights * block.loss_gradient(batch, scores)

        return interval_gradients(block.stack, batch.x, batch.labels, block.threat, score_gradient)

    def _of_attack(self, block: Block, batch: Batch, weight: float) -> Gradients:
        """With α = 1 there is no attack, and the clean points stand in during the ramp."""

        def score_gradients(scores: list[Tensor]) -> list[Tensor]:
            return [weight * block.loss_gradient(batch, scores[0])]

        x = block.attacked(batch) if self.attacks else batch.x
        return block.gradients(batch, [x], score_gradients)


PGD = Pgd()
OBJECTIVES = {cls.name: cls for cls in (Pgd, Clean, Trades, Smooth, Ibp)}


def read_objectives(entry: object) -> list[Objective]:
    """Those of one config entry: `trades`, `trades:beta=3`, or {name: trades, beta: [1, 6]}."""
    given = dict(entry) if isinstance(entry, Mapping) else {"name": entry}
    if "name" not in given:
        raise InputError("an objective needs a `name`, as in {name: trades, beta: 6}")
    name, inline_keys = split(validate(Text, given.pop("name")))
    cls = OBJECTIVES[validate(Annotated[str, one_of(*OBJECTIVES)], name)]
    combinations = read_each(cls, inline_keys | given, name, axes_of(cls))
    return [cls(**values) for values in combinations]
