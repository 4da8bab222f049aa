"""The size of the scores that a loss asks for, which scales the default learning rate."""

from functools import lru_cache

import torch

from hbounds.losses.base import Loss
from hbounds.losses.catalog import LOSSES
from hbounds.losses.spec import LossSpec

_STRETCHES = (1.0, 0.5, 2.0, 0.25, 4.0, 0.1, 0.2)


def score_scale(loss: Loss, classes: int) -> float:
    return loss.scale or _scale_of_nearest(loss, classes)


@lru_cache(maxsize=256)
@torch.no_grad()
def _scale_of_nearest(loss: Loss, classes: int) -> float:
    """Of the built-in loss, on stretched scores, whose values correlate best with this one's.

    So the rate follows from the function: one that equals a built-in loss trains at its rate.
    """
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(512, classes, generator=generator, dtype=torch.float64, device="cpu")
    labels = torch.arange(len(scores), device="cpu") % classes
    scores[range(len(scores)), labels] += 1.5
    scores *= torch.logspace(-1, 0.2, len(scores), dtype=torch.float64, device="cpu")[:, None]
    values, best, scale = loss(scores, labels).double(), 0.5, 1.0
    known_losses = [known for name in LOSSES if (known := LossSpec(name).build()).termwise]
    for stretch in _STRETCHES:
        for known in known_losses:
            match = torch.stack([values, known(scores / stretch, labels)]).corrcoef()[0, 1]
            if known.scale and match > best + 1e-9:
                best, scale = float(match), stretch * known.scale
    return scale
