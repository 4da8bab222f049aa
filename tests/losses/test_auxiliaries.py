"""What each auxiliary works out by hand, against autograd and against a grid."""

import pytest
import torch

from hbounds.losses.auxiliaries import Exponential, Hinge, RhoMargin, Softplus, SquaredHinge

SMOOTH = [SquaredHinge(), Exponential(), Softplus(), Softplus(T=0.3, u=1.5)]
CONVEX = [Hinge(), Hinge(u=2.0), *SMOOTH]
ROUNDED = Hinge(u=2.0).smoothed(0.3)
MARGINS = torch.linspace(-4, 4, 50, dtype=torch.float64)  # none of which is a corner
GRID = torch.linspace(-8, 8, 16_001, dtype=torch.float64)


def derivative(function, t):
    t = t.clone().requires_grad_()
    return torch.autograd.grad(function(t).sum(), t)[0]


@pytest.mark.parametrize("phi", [*CONVEX, ROUNDED, RhoMargin(), RhoMargin(rho=2.5)], ids=repr)
def test_the_multiplier_is_minus_the_derivative_and_is_written_in_place(phi):
    t = MARGINS.clone()
    assert phi.multiplier_(t) is t
    torch.testing.assert_close(t, -derivative(phi, MARGINS))


@pytest.mark.parametrize("phi", [*SMOOTH, ROUNDED], ids=repr)
def test_the_curvature_is_the_second_difference(phi):
    step = 1e-4
    expected = (phi(MARGINS + step) - 2 * phi(MARGINS) + phi(MARGINS - step)) / step**2
    torch.testing.assert_close(phi.curvature(MARGINS), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("phi", CONVEX, ids=repr)
def test_the_margin_at_a_multiplier_minimizes_the_auxiliary_plus_that_line(phi):
    multipliers = torch.tensor([0.05, 0.5, 0.9], dtype=torch.float64)
    on_grid = GRID[(phi(GRID) + multipliers[:, None] * GRID).argmin(1)]
    torch.testing.assert_close(phi.margin_at_multiplier(multipliers), on_grid, atol=1e-3, rtol=0)


@pytest.mark.parametrize("phi", CONVEX, ids=repr)
def test_the_best_margin_minimizes_the_binary_risk(phi):
    p = torch.tensor([0.55, 0.8, 0.99], dtype=torch.float64)
    risks = p[:, None] * phi(GRID) + (1 - p[:, None]) * phi(-GRID)
    torch.testing.assert_close(phi.best_margin(p.logit()), GRID[risks.argmin(1)], atol=1e-3, rtol=0)


def test_only_training_caps_the_exponential_multiplier():
    t = torch.tensor([-60.0])
    assert Exponential().exact_multiplier(t) == (-t).exp()
    assert Exponential().multiplier_(t).square().isfinite()
