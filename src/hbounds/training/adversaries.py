"""The adversaries of training, which solve the inner problem max over z of ℓ(h(x + z), y)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor

from hbounds.attacks.autocast import autocast_probe, suits_autocast
from hbounds.attacks.bfloat16 import bfloat16_probe, suits_bfloat16
from hbounds.attacks.pgd import Ascent, pgd
from hbounds.attacks.threat import Threat
from hbounds.certificates.linear import least_margin_point
from hbounds.hypotheses.stack import ScoresWithBackward, Stack
from hbounds.losses.base import Loss
from hbounds.training.batches import Batch
from hbounds.training.mixing import StackAscent
from hbounds.training.settings import TrainingSettings

# From a stack and its rows, to the scores as a function of the perturbation.
Probe = Callable[[Stack, Tensor, Threat], ScoresWithBackward]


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
    probe: Probe

    @classmethod
    def of(
        cls, stack: Stack, features: int, losses: Sequence[Loss], settings: TrainingSettings
    ) -> "PgdAdversary":
        like = next(iter(stack.parameters.values()))
        return cls(
            loss_ascent=StackAscent(losses, like),
            steps=settings.attack_steps,
            probe=_fastest_probe(stack, features) if settings.half_precision else _plain_probe,
        )

    def against_loss(self, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        return self.along(self.loss_ascent.for_labels(batch.labels), stack, batch, threat)

    def along(self, ascent: Ascent, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        assert batch.start is not None
        perturbed_scores = self.probe(stack, batch.x, threat)
        return pgd(perturbed_scores, ascent, threat.ball(batch.x), batch.start, self.steps)


class ClosedFormAdversary(PgdAdversary):
    """For linear models and a loss of the margin alone, whose worst point is known exactly.

    A penalty has no such closed form, and is still attacked by PGD.
    """

    def against_loss(self, stack: Stack, batch: Batch, threat: Threat) -> Tensor:
        return least_margin_point(stack, batch.x, batch.labels, threat)


def _fastest_probe(stack: Stack, features: int) -> Probe:
    if suits_bfloat16(stack):
        return bfloat16_probe
    if suits_autocast(stack, features):
        return autocast_probe
    return _plain_probe


def _plain_probe(stack: Stack, x: Tensor, threat: Threat) -> ScoresWithBackward:
    return stack.perturbed_scores(x, threat.radii)
