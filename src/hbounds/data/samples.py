"""One seed's training sample: its rows, and one label drawn for each."""

import math
from dataclasses import replace

import numpy as np

from hbounds.data.dataset import Dataset, Points
from hbounds.data.generators import GENERATORS, with_label_noise
from hbounds.data.spec import DatasetSpec

# Rows are generated in blocks of a fixed size, so that a seed's smaller sample is the start of its
# larger one. Any size would do, but another would change every stored sample.
_BLOCK_ROWS = 1000


def training_sample(
    data: Dataset, spec: DatasetSpec, size: int | None, seed: int, draws_labels: bool
) -> Points:
    """The rows that one seed trains on.

    A generator draws `size` new rows. Other data gives a random subset of its training part, or
    without a `size` all of it. With `draws_labels`, each row gets one label y ~ p(y|x), as real
    data would, in place of the distribution itself.
    """
    row_rng, label_rng = np.random.default_rng([spec.seed, seed, 1]).spawn(2)
    rows = data.train
    if spec.is_endless:
        rows = _generate(data, spec, size or spec.size, row_rng)
    elif size:
        shuffled = row_rng.permutation(len(rows))
        rows = rows[shuffled[:size]]
    if draws_labels:
        rows = replace(rows, p=_draw_one_hot_labels(rows.p, label_rng))
    return rows


def _generate(data: Dataset, spec: DatasetSpec, size: int, rng: np.random.Generator) -> Points:
    """New rows from the spec's generator, scaled as its stored rows were."""
    generator = GENERATORS[str(spec.source)]
    block_count = math.ceil(size / _BLOCK_ROWS)
    blocks = [generator(spec.layout, _BLOCK_ROWS, rng) for _ in range(block_count)]
    x = np.vstack([block.x for block in blocks])[:size]
    p = np.vstack([block.p for block in blocks])[:size]
    points = Points(data.encoder.scale_(x), p)
    return with_label_noise(points, spec.label_noise)


def _draw_one_hot_labels(p: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One label from each row of p [n, c], by inverting its cumulative distribution; [n, c]."""
    rows, classes = p.shape
    cumulative = p.cumsum(axis=1)
    # The total may be just under 1 by rounding, and a draw above it would be no class.
    draws = rng.random((rows, 1)) * cumulative[:, -1:]
    labels = np.count_nonzero(cumulative <= draws, axis=1)
    return np.eye(classes)[labels]
