"""Crops and flips, against a list of all that they may give."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F

from hbounds.hypotheses.images import ImageShape
from hbounds.training.augmentation import augmented


@pytest.mark.parametrize("kinds", [("crop",), ("flip",), ("crop", "flip")])
def test_augmentation_gives_every_allowed_image_and_no_other(kinds):
    image = torch.arange(1.0, 257).view(2, 8, 16)
    padded = F.pad(image, (2, 2, 1, 1))  # by an eighth of each side
    corners = product(range(3), range(5)) if "crop" in kinds else [(1, 2)]
    allowed = [padded[:, top : top + 8, left : left + 16] for top, left in corners]
    if "flip" in kinds:
        allowed += [one.flip(-1) for one in allowed]

    copies = image.flatten().expand(500, -1)
    found = augmented(copies, ImageShape(2, 8, 16), kinds, torch.Generator().manual_seed(0))
    assert torch.equal(found.unique(dim=0), torch.stack(allowed).flatten(1).unique(dim=0))
