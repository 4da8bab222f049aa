"""Lower ends of R* under an adversary, against CVXPY, brute force and values worked by hand."""

import math

import cvxpy as cp
import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class import meeting_points
from hbounds.best_in_class.mixed_attacks import has_mixed_attacks, mixed_fits
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from tests.convex import PHI
from tests.models import NORMS, finished, normal, trainer_for

DUAL = {math.inf: 1, 2.0: 2, 1.0: math.inf}
CLIP = torch.tensor([[0.0] * 2, [1.0] * 2]).double()


def least_adversarial_risk(name, distribution):
    """Over each ball's extreme points; under ℓ2, over 24 points of its edge, a little too low."""
    family, phi = name.split("/")
    angles = torch.arange(24).double() * math.pi / 12 + 0.01
    directions = torch.stack([angles.cos(), angles.sin()], 1).expand(len(distribution.x), -1, -1)
    z = distribution.threat.ball(distribution.x[:, None]).steepest(directions)
    points = distribution.threat.moved(distribution.x[:, None], z).numpy()
    w, b, worst = cp.Variable((3, 2)), cp.Variable((1, 3)), cp.Variable(distribution.p.shape)
    limits = [
        cp.norm(w[y], DUAL[distribution.threat.norm]) <= distribution.hypothesis.W for y in range(3)
    ]
    limits += [cp.abs(b) <= min(distribution.hypothesis.B, 99)]
    limits += [cp.sum(w, axis=0) == 0, cp.sum(b) == 0] * (family == "constrained")
    distinct = np.unique(np.c_[np.arange(len(points)).repeat(24), points.reshape(-1, 2)], axis=0)
    row, h = distinct[:, 0].astype(int), distinct[:, 1:] @ w.T + np.ones((len(distinct), 1)) @ b
    for y in range(3):
        terms = [(h[:, y] if family == "sum" else 0) - h[:, j] for j in range(3) if j != y]
        limits.append(sum(map(PHI[phi], terms)) <= worst[row, y])
    risk = cp.sum(cp.multiply(distribution.p.numpy(), worst)) / len(points)
    return cp.Problem(cp.Minimize(risk), limits).solve(cp.CLARABEL)


@pytest.mark.parametrize(
    ("name", "hypothesis", "radii", "clip"),
    [
        ("sum/hinge", Linear(8), None, None),
        ("sum/sq_hinge", Linear(3, 0.5), None, CLIP),
        ("constrained/sq_hinge", Linear(8), torch.tensor([2.0, 0.0]).double(), None),
    ],
)
@pytest.mark.parametrize("norm", NORMS)
def test_both_lower_ends_stay_below_the_optimum_and_mixed_attacks_come_near(
    name, hypothesis, radii, clip, norm
):
    x = (2 * normal(16, 2)).sigmoid()
    p = (9 * (x - 0.5) @ normal(2, 3, seed=1)).softmax(-1)
    distribution, loss = (
        Distribution(x, p, hypothesis, Threat(norm, 0.08, radii, clip)),
        hb.loss(name),
    )
    start = finished(
        trainer_for(hypothesis, [name], x, p, distribution.threat, steps=150, attack_steps=2)
    )
    best = least_adversarial_risk(name, distribution)
    assert has_mixed_attacks(loss, distribution)
    roomy, cramped = (
        mixed_fits([loss], distribution, start, budget)[0].lower for budget in (2000, 5)
    )
    slack = 1e-3 if norm == 2 else 1e-6
    assert 0.97 * best <= roomy <= best + slack and cramped <= best + slack
    assert meeting_points.surrogate_lower_end(distribution, loss, 400) <= best + slack


def two_points(norm, distance, hypothesis=None, features=2, **threat):
    x = torch.zeros(2, features).double() + 0.25
    x[1, 0] += distance
    return Distribution(x, torch.eye(2).double(), hypothesis or Relu(), Threat(norm, 0.1, **threat))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("features", [1, 2, 6])
def test_two_unlike_points_cost_a_coin_toss_just_where_their_balls_meet(norm, features):
    near, far = (two_points(norm, distance, features=features) for distance in (0.15, 0.2001))
    assert meeting_points.target_lower_end(near, 6400) == pytest.approx(0.5, abs=0.01)
    found = meeting_points.surrogate_lower_end(near, hb.loss("logistic"), 6400)
    assert math.log(2) - 0.02 <= found <= math.log(2) + 1e-12
    assert (
        meeting_points.target_lower_end(far, 6400) == 0 == meeting_points.target_lower_end(near, 0)
    )


def test_a_fixed_column_keeps_points_apart_and_a_clip_keeps_them_inside():
    radii = torch.tensor([0.0, 1.0]).double()
    assert meeting_points.target_lower_end(two_points(2.0, 1e-6, radii=radii), 6400) == 0
    assert meeting_points.target_lower_end(two_points(2.0, 0.15, radii=1 - radii), 6400) > 0.49
    # Both lie beyond the clip, where a point can only move towards it: the lower cannot rise.
    beyond = two_points(2.0, 0.15, clip=torch.tensor([[0.0, 0.0], [0.1, 1.0]]).double())
    assert meeting_points.target_lower_end(beyond, 6400) == 0


def test_in_a_bounded_set_the_box_is_that_of_the_meeting_point():
    distribution = two_points(2.0, 0.15, Linear(1, 0), features=1)  # they meet between 0.3 and 0.35
    found = meeting_points.surrogate_lower_end(distribution, hb.loss("max/rho"), 6400)
    assert 1 - 0.35 - 0.01 <= found <= 1 - 0.3


@pytest.mark.parametrize("seed", range(3))
def test_on_a_line_meeting_points_near_the_adversarial_bayes_error_from_below(seed):
    x, gamma = normal(25, 1, seed=seed).sigmoid(), 0.06
    p = (8 * (x - 0.5) * torch.tensor([-1.0, 0, 1]) + normal(25, 3, seed=seed + 9)).softmax(-1)
    # Two points can be robust for different labels only if their balls are disjoint. Taking the
    # points that are robust from left to right, the best choice follows by dynamic programming.
    order = x[:, 0].argsort()
    at, gain, best = x[order, 0].tolist(), p[order].tolist(), {}
    for i, y in ((i, y) for i in range(25) for y in range(3)):
        before = [
            v for (j, k), v in best.items() if j < i and (k == y or at[i] - at[j] > 2 * gamma)
        ]
        best[i, y] = gain[i][y] + max(before, default=0)
    bayes = 1 - max(best.values()) / 25
    found = meeting_points.target_lower_end(Distribution(x, p, Relu(), Threat(2.0, gamma)), 6400)
    assert 0.9 * bayes <= found <= bayes + 1e-9 and found > float(1 - p.amax(-1).mean()) + 0.02


def test_each_loss_of_a_stack_of_mixed_attacks_comes_near_its_own_optimum():
    x, names = (2 * normal(16, 2)).sigmoid(), ["sum/hinge", "constrained/sq_hinge", "sum/sq_hinge"]
    p = (9 * (x - 0.5) @ normal(2, 3, seed=1)).softmax(-1)
    distribution = Distribution(x, p, Linear(8), Threat(math.inf, 0.08))
    starts = finished(
        trainer_for(
            distribution.hypothesis, names, x, p, distribution.threat, steps=150, attack_steps=2
        )
    )
    for name, fit in zip(
        names, mixed_fits([*map(hb.loss, names)], distribution, starts, 2000), strict=True
    ):
        best = least_adversarial_risk(name, distribution)
        assert 0.97 * best <= fit.lower <= best + 1e-6
