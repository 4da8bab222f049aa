"""What training minimizes. A bound holds for every member, so an objective changes no verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    from torch import Tensor

    from hbounds.training.batches import Batch
    from hbounds.training.block import Block


class Objective:
    name: ClassVar[str]

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        """In the parameters of the block's cells, summed over the batch."""
        raise NotImplementedError


@dataclass(frozen=True)
class Pgd(Objective):
    """sup ℓ(h(x'), y) over the ball (Madry and others, 2018); at γ = 0, the loss itself."""

    name = "pgd"

    def gradients(self, block: Block, batch: Batch) -> dict[str, Tensor]:
        return block.stack.gradients(block.attacked(batch), block.slope(batch))


PGD = Pgd()
