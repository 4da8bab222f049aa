"""Each generator's points and p(y|x) are those that its docstring states."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

from hbounds.data.generators import (
    Layout,
    gaussian_mixture,
    islands,
    no_majority,
    realizable,
    rings,
)

LAYOUT = Layout(classes=4, dim=3, separation=2.0)


@pytest.mark.parametrize("dim", [1, 2, 5])
def test_neighbouring_centres_are_the_separation_apart(dim):
    centres = Layout(classes=5, dim=dim, separation=2.0).centres()
    assert np.linalg.norm(np.diff(centres, axis=0), axis=1) == pytest.approx([2.0] * 4)


def test_the_mixture_follows_bayes_rule_for_its_spreads():
    layout = Layout(3, 4, 2.5, (0.6, 1.4, 0.9))
    points = gaussian_mixture(layout, 30_000, np.random.default_rng(0))
    classes = zip(layout.centres(), layout.spread, strict=True)
    densities = np.array([multivariate_normal(c, s**2).pdf(points.x) for c, s in classes]).T
    np.testing.assert_allclose(points.p, densities / densities.sum(1, keepdims=True), atol=1e-12)
    spreads = np.sqrt(points.x[:, 3] ** 2 @ points.p / points.p.sum(0))
    np.testing.assert_allclose(spreads, layout.spread, rtol=0.03)


def test_a_realizable_point_has_the_label_of_its_nearest_centre():
    points = realizable(LAYOUT, 500, np.random.default_rng(0))
    distances = np.linalg.norm(points.x[:, None] - LAYOUT.centres(), axis=2)
    assert np.array_equal(points.p, np.eye(4)[distances.argmin(axis=1)])


def test_no_majority_turns_a_certain_label_into_a_probability_of_45_percent():
    points = no_majority(Layout(classes=3, dim=2, separation=50.0), 20, np.random.default_rng(0))
    assert np.sort(points.p) == pytest.approx(np.tile([0.275, 0.275, 0.45], (20, 1)))


def test_each_ring_is_a_gaussian_in_the_distance_from_the_origin():
    points = rings(LAYOUT, 500, np.random.default_rng(0))
    radius = np.linalg.norm(points.x, axis=1, keepdims=True)
    densities = norm(loc=[0.5, 1.5, 2.5, 3.5], scale=0.5).pdf(radius)
    assert points.p == pytest.approx(densities / densities.sum(axis=1, keepdims=True))


def test_a_tenth_of_the_islands_rows_lie_at_the_centre_of_the_previous_class():
    points = islands(LAYOUT, 5000, np.random.default_rng(0))
    distances = np.linalg.norm(points.x[:, None] - LAYOUT.centres(), axis=2)
    shift = (points.p.argmax(axis=1) - distances.argmin(axis=1)) % 4
    assert set(shift) == {0, 1}
    assert shift.mean() == pytest.approx(0.1, abs=0.015)
    assert distances.min(axis=1)[shift == 1].max() < 0.01
