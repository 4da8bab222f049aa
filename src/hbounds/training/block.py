"""A block: neighbouring cells of a stack whose gradients are computed in one batched program.

An objective is written in a block's terms. It asks for the attacked points, says what its gradient
in the scores is, and the block carries that back to the parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from hbounds.attacks.pgd import Ascent
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.stack import Stack
from hbounds.losses.base import Loss
from hbounds.training.adversaries import Adversary
from hbounds.training.batches import Batch
from hbounds.training.mixing import expected_loss_gradients, loss_gradients

# By parameter, with a leading axis of cells, and summed over the batch's rows.
Gradients = dict[str, Tensor]
# From the scores [cells, n, c] at each of several inputs, to an objective's gradient in each.
ScoreGradients = Callable[[list[Tensor]], list[Tensor]]


class Differentiable(Protocol):
    """All that a trainer asks of an `Objective`."""

    def gradients(self, block: "Block", batch: Batch) -> Gradients: ...


@dataclass(frozen=True)
class Block:
    stack: Stack  # these cells alone; it shares its tensors with the whole stack
    losses: Sequence[Loss]
    streams: Tensor  # [cells]: the index of each cell's stream in a drawn batch
    threat: Threat
    adversary: Adversary | None  # absent where training is on the clean points
    one_hot: bool = True  # whether a batch's labels are one-hot

    def objective_gradients(self, objective: Differentiable, drawn: Batch) -> Gradients:
        """The gradients of the objective for these cells, given the batches of all streams."""
        return objective.gradients(self, drawn.for_cells(self.streams))

    def loss_gradient(self, batch: Batch, scores: Tensor) -> Tensor:
        """The gradient of each cell's loss in its scores, [cells, n, c]."""
        if self.one_hot:
            return loss_gradients(self.losses, scores, batch.labels)
        return expected_loss_gradients(self.losses, scores, batch.labels)

    def attacked(self, batch: Batch) -> Tensor:
        """The batch's points [cells, n, d], each moved to raise its cell's loss."""
        if self.adversary is None:
            return batch.x
        z = self.adversary.against_loss(self.stack, batch, self.threat)
        return self.threat.moved(batch.x, z)

    def attacked_along(self, batch: Batch, ascent: Ascent) -> Tensor:
        """The batch's points, each moved to follow an ascent other than its loss's."""
        assert self.adversary is not None
        z = self.adversary.along(ascent, self.stack, batch, self.threat)
        return self.threat.moved(batch.x, z)

    def gradients(
        self, batch: Batch, inputs: list[Tensor], score_gradients: ScoreGradients
    ) -> Gradients:
        """The gradients of a function of the scores at the `inputs`, with the rows' weights."""

        def weighted(scores: list[Tensor]) -> list[Tensor]:
            gradients = score_gradients(scores)
            if batch.weights is None:
                return gradients
            return [gradient * batch.weights for gradient in gradients]

        return self._backpropagated(inputs, weighted)

    def _backpropagated(self, inputs: list[Tensor], score_gradients: ScoreGradients) -> Gradients:
        """The inputs go through the stack as one long batch."""

        def joined_gradient(joined_scores: Tensor) -> Tensor:
            scores = list(joined_scores.chunk(len(inputs), dim=1))
            return _joined_rows(score_gradients(scores))

        return self.stack.gradients(_joined_rows(inputs), joined_gradient)


def _joined_rows(parts: list[Tensor]) -> Tensor:
    """Tensors [cells, n, k] joined along their rows, with the points fastest in memory."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat([part.mT for part in parts], dim=-1).mT
