"""The adversaries of training, which solve the inner problem max over z of ℓ(h(x + z), y)."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from hbounds.attacks.bfloat16 import bfloat16_probe, suits_bfloat16
from hbounds.attacks.pgd import Ascent, pgd
from hbounds.attacks.threat import Threat
from hbounds.certificates.linear import least_margin_point
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import Batch
from hbounds.training.mixing import StackAscent
from hbounds.training.settings import TrainingSettings


class Adversary:
    """It serves some cells of a stack, and knows their losses. Perturbations are [cells, n, d]."""

    def against_loss(self, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        """Perturbations z that raise each cell's loss."""
        raise NotImplementedError

    def along(self, ascent: Ascent, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        """Perturbations z that follow another ascent. Only an objective with a penalty asks."""
        raise NotImplementedError


@dataclass(frozen=True)
class PgdAdversary(Adversary):
    """PGD from the batch's random start, as in Madry and others (2018)."""

    loss_ascent: StackAscent
    steps: int
    in_bfloat16: bool

    @classmethod
    def of(cls, stack: Stack, losses: Sequence[Loss], settings: TrainingSettings) -> "PgdAdversary":
        like = next(iter(stack.parameters.values()))
        return cls(
            loss_ascent=StackAscent(losses, like),
            steps=settings.attack_steps,
            in_bfloat16=settings.half_precision and suits_bfloat16(stack),
        )

    def against_loss(self, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        return self.along(self.loss_ascent.for_labels(batch.labels), stack, batch, threat)

    def along(self, ascent: Ascent, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        assert batch.start is not None
        if self.in_bfloat16:
            perturbed_scores = bfloat16_probe(stack, batch.x, threat.radii)
        else:
            perturbed_scores = stack.perturbed_scores(batch.x, threat.radii)
        return pgd(perturbed_scores, ascent, threat.ball(batch.x), batch.start, self.steps)


class ClosedFormAdversary(PgdAdversary):
    """For linear models and a loss of the margin alone, whose worst point is known exactly.

    A penalty has no such closed form, and is still attacked by PGD.
    """

    def against_loss(self, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        return least_margin_point(stack, batch.x, batch.labels, threat)
