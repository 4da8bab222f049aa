import numpy as np
import pytest

from hbounds.theory.envelope import Envelope, Options

# Two equally likely points. An error costs 0.2 in the surrogate at the first and 0.8 at the second,
# so the first half unit of target regret costs 0.1, and the second 0.4 more.
TWO_POINTS = Options(
    target=np.array([[0.0, 1.0], [0.0, 1.0]]),
    surrogate=np.array([[0.0, 0.2], [0.0, 0.8]]),
    weights=np.array([0.5, 0.5]),
)


@pytest.mark.parametrize(
    ("regret", "worst"), [(0, 0), (0.05, 0.25), (0.1, 0.5), (0.3, 0.75), (0.5, 1), (np.inf, 1)]
)
def test_the_envelope_spends_the_regret_on_the_cheapest_errors_first(regret, worst):
    assert TWO_POINTS.envelope(regret)(regret) == pytest.approx(worst, abs=1e-12)
    assert TWO_POINTS.envelope()(regret) >= worst


def test_shifting_an_envelope_moves_it_to_the_right():
    envelope = Envelope(slopes=np.array([0.0, 2.0]), heights=np.array([1.0, 0.0]))
    assert envelope.shifted(0.25)(np.array([0.25, 0.5, 2.0])) == pytest.approx([0, 0.5, 1])
