"""One seed's training sample: rows of its own, and labels that are drawn once."""

import math
from dataclasses import replace

import numpy as np

from hbounds.data.dataset import Dataset, Points
from hbounds.data.generators import GENERATORS, noisy
from hbounds.data.spec import DatasetSpec

_BLOCK = 1000  # rows that are generated at a time, so that a sample begins with every smaller one


def training_sample(
    data: Dataset, spec: DatasetSpec, size: int | None, seed: int, draws_labels: bool
) -> Points:
    """New rows from a generator, or else `size` of the training rows; without a size, all."""
    for_rows, for_labels = np.random.default_rng([spec.seed, seed, 1]).spawn(2)
    rows = data.train
    if spec.is_endless:
        rows = _generated(data, spec, size or spec.size, for_rows)
    elif size:
        rows = rows[for_rows.permutation(len(rows))[:size]]
    if not draws_labels:
        return rows
    cumulative = rows.p.cumsum(1)
    labels = (cumulative <= for_labels.random((len(rows), 1)) * cumulative[:, -1:]).sum(1)
    return replace(rows, p=np.eye(rows.p.shape[1])[labels])


def _generated(data: Dataset, spec: DatasetSpec, size: int, rng: np.random.Generator) -> Points:
    draw = GENERATORS[str(spec.source)]
    blocks = [draw(spec.layout, _BLOCK, rng) for _ in range(math.ceil(size / _BLOCK))]
    x, p = np.vstack([block.x for block in blocks]), np.vstack([block.p for block in blocks])
    return noisy(Points(data.encoder.scale_(x[:size]), p[:size]), spec.label_noise)
