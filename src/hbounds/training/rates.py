"""The size of the scores that a loss asks for, by which the default learning rate is multiplied.

A built-in loss declares that size as its `scale`. Any other is matched to the built-in loss that it
resembles most, so that a function which equals a built-in loss trains at that loss's rate.

Adam's default peak rate is that size times the set's own rate. With d features, the set's rate is:

    linear                              min(0.4, 6/d)       hypotheses/layers.py
    relu                                min(0.04, 2/d)
    a user's network                    0.01                hypotheses/module.py
    … from trained weights              0.0005
    … from those of a transformer       0.00001

A transformer is any network with `nn.LayerNorm` and a million weights. A factory counts as loading
trained weights if it reads a file of them, and most trainable weights are the same under two seeds.
SGD's default peak rate is 0.05 for every set and loss.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from hbounds.losses.base import Loss
from hbounds.losses.catalog import LOSSES
from hbounds.losses.spec import LossSpec


@dataclass(frozen=True)
class MatchingOptions:
    """The numbers were found by trial."""

    rows: int = 512  # of random scores, on which two losses are compared
    label_lead: float = 1.5  # added to the label's score, as in a model that is partly trained
    log10_sizes: tuple[float, float] = (-1.0, 0.2)  # the rows' sizes range over these powers of 10
    # A built-in loss is tried on the scores divided by each of these. Of equals, the first wins.
    stretches: tuple[float, ...] = (1.0, 0.5, 2.0, 0.25, 4.0, 0.1, 0.2)
    least_correlation: float = 0.5  # below it nothing matches, and the scale is 1


OPTIONS = MatchingOptions()


def score_scale(loss: Loss, classes: int) -> float:
    """The loss's declared scale, or else that of the built-in loss that it resembles most."""
    return loss.scale or _matched_scale(loss, classes)


@lru_cache(maxsize=256)
@torch.no_grad()
def _matched_scale(loss: Loss, classes: int, options: MatchingOptions = OPTIONS) -> float:
    """s·(the scale of ℓ), for the built-in ℓ(h/s, y) whose values correlate best with the loss."""
    scores, labels = _trial_scores(classes, options)
    values = loss(scores, labels).double()
    built_in = [LossSpec(name).build() for name in LOSSES if not LOSSES[name].takes_priors]

    best_correlation = options.least_correlation
    best_scale = 1.0
    for stretch in options.stretches:
        for known in built_in:
            if not (known.termwise and known.scale):
                continue
            known_values = known(scores / stretch, labels)
            correlation = float(torch.stack([values, known_values]).corrcoef()[0, 1])
            if correlation > best_correlation + 1e-9:  # by more than rounding
                best_correlation = correlation
                best_scale = stretch * known.scale
    return best_scale


def _trial_scores(classes: int, options: MatchingOptions) -> tuple[Tensor, Tensor]:
    """Fixed random scores [rows, classes] and labels [rows], on the CPU."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.arange(options.rows, device="cpu")
    labels = rows % classes
    scores = torch.randn(len(rows), classes, generator=generator, dtype=torch.float64, device="cpu")
    scores[rows, labels] += options.label_lead
    sizes = torch.logspace(*options.log10_sizes, len(rows), dtype=torch.float64, device="cpu")
    return scores * sizes[:, None], labels
