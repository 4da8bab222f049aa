import math

import cvxpy as cp
import pytest
import torch

from hbounds.attacks.threat import Threat
from hbounds.hypotheses.norms import BALLS
from tests.models import NORMS, normal


def cvxpy_constraints(z, ball, row):
    inside = [cp.norm(z, ball.order) <= ball.radius]
    return inside + (
        [z >= ball.box[0][row].numpy(), z <= ball.box[1][row].numpy()] if ball.box else []
    )


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("clip", [None, torch.tensor([[-1.0] * 5, [1.0] * 5]).double()])
def test_projection_support_and_least_size_agree_with_cvxpy(norm, clip):
    x, v = normal(6, 5).tanh(), normal(6, 5, seed=1) * torch.tensor([0.05, 1, 1, 1, 3, 30])[:, None]
    threat = Threat(norm, 0.9, torch.tensor([1, 0, 1, 1, 1.0]).double(), clip)
    ball, z = threat.ball(x), cp.Variable(5)
    projected, support, least = (
        ball.project(v.clone()),
        ball.support(v[:, None]),
        threat.least_norm(x),
    )
    torch.testing.assert_close((v * ball.steepest(v)).sum(-1), support[:, 0])
    for row, target in enumerate(v.numpy()):
        inside = cvxpy_constraints(z, ball, row)
        distance = cp.Problem(cp.Minimize(cp.norm(z - target)), inside).solve(cp.CLARABEL)
        assert float((projected[row] - v[row]).norm()) == pytest.approx(distance, abs=1e-6)
        assert ball.size(projected[row]) <= 0.9 + 1e-12
        best = cp.Problem(cp.Maximize(target @ z), inside).solve(cp.CLARABEL)
        assert float(support[row]) == pytest.approx(best, abs=1e-5)
        moved = x[row].numpy() + cp.multiply(threat.radii.numpy(), z)
        size = cp.Problem(cp.Minimize(cp.norm(moved, norm)), inside).solve(cp.CLARABEL)
        assert least.lo[row] - 1e-6 <= size <= least.hi[row] + 1e-6


@pytest.mark.parametrize("method", ["nearest_by_sorting", "nearest_by_newton"])
def test_the_taxicab_projection_in_an_optimizers_metric_agrees_with_cvxpy(method):
    v = normal(6, 5) * torch.tensor([0, 0.05, 1, 1, 3, 30])[:, None]
    step_sizes, w = normal(6, 5, seed=1).exp(), cp.Variable(5)
    found = getattr(BALLS[1.0](0.9), method)(v, step_sizes)
    for row in range(6):
        distance = cp.sum(cp.square(w - v[row].numpy()) / step_sizes[row].numpy())
        cp.Problem(cp.Minimize(distance), [cp.norm(w, 1) <= 0.9]).solve(cp.CLARABEL)
        assert found[row].numpy() == pytest.approx(w.value, abs=1e-4)


@pytest.mark.parametrize("norm", NORMS)
def test_off_the_cpu_a_projection_reads_no_value(norm):
    """A tensor on the `meta` device has none to read."""
    ball, v = BALLS[norm](1), torch.empty(4, 5, device="meta")
    assert ball.nearest(v, v).shape == ball.project(v).shape == (4, 5)


def test_the_taxicab_projection_is_not_a_rescaling():
    assert BALLS[1.0](2).project(torch.tensor([3.0, 1.0])).tolist() == [2, 0]


@pytest.mark.parametrize("norm", NORMS)
def test_a_point_inside_is_unchanged(norm):
    point = torch.tensor([-0.5, 0.3])
    assert torch.equal(BALLS[norm](1).project(point.clone()), point)


@pytest.mark.parametrize("norm", NORMS)
def test_a_zero_gradient_gives_no_step(norm):
    assert BALLS[norm](1).step_direction(torch.zeros(2)).tolist() == [0, 0]
    assert BALLS[norm](1).steepest(torch.zeros(2)).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("norm", "expected"),
    [(math.inf, [1, -1, 0]), (2.0, [5**-0.5, -2 * 5**-0.5, 0]), (1.0, [4 / 33, -4 * 32 / 33, 0])],
)
def test_an_attacks_step_is_as_worked_by_hand(norm, expected):
    step = BALLS[norm](1).step_direction(torch.tensor([1.0, -2.0, 0.0]))
    assert step.tolist() == pytest.approx(expected)


def test_a_coordinate_that_the_box_stops_does_not_take_the_whole_taxicab_step():
    ball = BALLS[1.0](1, (torch.full((2,), -0.5), torch.full((2,), 0.5)))
    step = ball.step_direction_at(torch.tensor([0.5, 0.0]), torch.tensor([100.0, -1.0]))
    assert step.tolist() == [2, -2]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("box", [None, (torch.tensor(-0.2), torch.tensor(0.1))])
def test_no_method_of_a_ball_changes_its_argument(norm, box):
    ball = BALLS[norm](0.3, box)
    v = normal(4, 5).float()
    ball.project(v)
    ball.nearest(v, v.abs())
    ball.steepest(v)
    ball.step_direction_at(v, v)
    assert torch.equal(v, normal(4, 5).float())


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_an_extreme_gradient_keeps_its_direction(size):
    found = BALLS[2.0](1).step_direction(torch.tensor([3 * size, 4 * size]))
    assert found.tolist() == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("norm", NORMS)
def test_random_starts_lie_inside_and_fill_the_ball(norm):
    ball = BALLS[norm](0.3)
    sizes = ball.size(ball.random_start(normal(500, 3).erf() / 2 + 0.5))
    assert sizes.min() < 0.15 and 0.29 < sizes.max() <= 0.3


def test_a_plain_ball_shortens_a_point_by_gamma():
    found = Threat(math.inf, 0.25).least_norm(torch.tensor([[0.1, -1.0], [0.1, 0.2]]))
    assert found.lo.tolist() == found.hi.tolist() == [0.75, 0]
