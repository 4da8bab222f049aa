"""One seed's training sample: its rows, and one label drawn for each.

A generator's stored rows, `size` of them, fix the scaling and train the reference. Its samples are
drawn apart from those, so a new `train_size` retrains no other cell. Under `imbalance`,
`train_size` samples from the thinned rows.
"""

import math
from dataclasses import replace

import numpy as np

from hbounds.data.class_shares import shares_of
from hbounds.data.corruption import NO_CORRUPTION, Corruption, thinned
from hbounds.data.dataset import Dataset, Points
from hbounds.data.generators import GENERATORS, with_label_noise
from hbounds.data.spec import DatasetSpec

# Rows are generated in blocks of a fixed size, so that a seed's smaller sample is the start of its
# larger one. Any size would do, but another would change every stored sample.
_BLOCK_ROWS = 1000
# A generator draws so many standard deviations more rows of each class than a long tail keeps.
_SPARE_DEVIATIONS = 6


def training_sample(
    data: Dataset,
    spec: DatasetSpec,
    size: int | None,
    seed: int,
    draws_labels: bool,
    corruption: Corruption = NO_CORRUPTION,
) -> Points:
    """The rows that one seed trains on.

    A generator draws `size` new rows. Other data gives a random subset of its training part, or
    without a `size` all of it. With `draws_labels`, each row gets one label y ~ p(y|x), as real
    data would, in place of the distribution itself.
    """
    row_rng, label_rng = np.random.default_rng([spec.seed, seed, 1]).spawn(2)
    rows = data.train
    if corruption.imbalance is not None:
        rows = _long_tail(data, spec, size, corruption, row_rng)
    elif spec.is_endless:
        rows = _generate(data, spec, size or spec.size, row_rng)
    elif size:
        rows = _shuffled(rows, row_rng, size)
    if corruption.label_noise:
        rows = with_label_noise(rows, corruption.label_noise)
    return _with_drawn_labels(rows, label_rng) if draws_labels else rows


def _long_tail(
    data: Dataset,
    spec: DatasetSpec,
    size: int | None,
    corruption: Corruption,
    rng: np.random.Generator,
) -> Points:
    """Labels are drawn before the rows are thinned, so that only the classes' shares change."""
    available = data.description.expected_train_counts
    counts = corruption.kept(available)
    if not spec.is_endless:
        pool = _shuffled(data.train, rng)
    else:
        if size:
            counts = np.ceil(size * shares_of(counts))
        # A count's standard deviation is about its root. The added term is for small counts.
        spare_rows = _SPARE_DEVIATIONS * (np.sqrt(counts) + _SPARE_DEVIATIONS)
        enough_of_each = counts + spare_rows
        pool_size = math.ceil((enough_of_each / shares_of(available)).max())
        pool = _generate(data, spec, pool_size, rng)
    kept = thinned(_with_drawn_labels(pool, rng), counts)
    return _shuffled(kept, rng, size)  # or the rare classes would all come first


def _shuffled(rows: Points, rng: np.random.Generator, size: int | None = None) -> Points:
    return rows[rng.permutation(len(rows))[:size]]


def _generate(data: Dataset, spec: DatasetSpec, size: int, rng: np.random.Generator) -> Points:
    """New rows from the spec's generator, scaled as its stored rows were."""
    generator = GENERATORS[str(spec.source)]
    block_count = math.ceil(size / _BLOCK_ROWS)
    blocks = [generator(spec.layout, _BLOCK_ROWS, rng) for _ in range(block_count)]
    x = np.vstack([block.x for block in blocks])[:size]
    p = np.vstack([block.p for block in blocks])[:size]
    points = Points(data.encoder.scale_(x), p)
    return with_label_noise(points, spec.label_noise)


def _with_drawn_labels(points: Points, rng: np.random.Generator) -> Points:
    """One label from each row's p(y|x), by inverting its cumulative distribution."""
    rows, classes = points.p.shape
    cumulative = points.p.cumsum(axis=1)
    # The total may be just under 1 by rounding, and a draw above it would be no class.
    draws = rng.random((rows, 1)) * cumulative[:, -1:]
    labels = np.count_nonzero(cumulative <= draws, axis=1)
    return replace(points, p=np.eye(classes)[labels])
