"""The search for the target's R*, against every decision that a linear set can make on a line."""

import itertools
import math

import numpy as np
import pytest
import torch

from hbounds.attacks.threat import Threat
from hbounds.best_in_class.target_search import search_target
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.targets.base import ZERO_ONE, Target
from tests.models import NORMS, measured, normal, random_model
from tests.sweeps import sweep

X = torch.linspace(0, 1, 60, dtype=torch.float64)[:, None]
# The best label changes four times, which is twice more than a linear model can follow.
P = (3 * torch.cos(10 * X - torch.tensor([0, 2.1, 4.2]))).softmax(-1)
WEIGHTS = Target.of_weights("weights", [1, 3, 0.5])
COSTS = Target("costs", np.array([[0, 1, 4.0], [2, 0, 1], [1, 3, 0]]))


def brute_force(target, gamma):
    """Each label has one interval. A point within γ of a boundary earns nothing."""
    gain, x, best = target.gain(P.numpy()), X[:, 0].numpy(), 0.0
    cuts = np.r_[-1, np.linspace(0, 1, 4 * 59 + 1) + 1e-4, 2]
    left, right = (ends[..., None] for ends in np.meshgrid(cuts, cuts, indexing="ij"))
    parts = x < left - gamma, (x > left + gamma) & (x < right - gamma), x > right + gamma
    for labels in itertools.permutations(range(3)):
        earned = sum(part @ gain[:, label] for part, label in zip(parts, labels, strict=True))
        best = max(best, earned[(left <= right)[..., 0]].max())
    return float(target.stake(P).mean()) - best / len(x)


@pytest.mark.parametrize(
    ("target", "gamma"),
    [(ZERO_ONE, 0.0), (ZERO_ONE, 0.03), (WEIGHTS, 0.0), (WEIGHTS, 0.03), (COSTS, 0.0)],
)
def test_the_search_comes_within_a_hundredth_of_brute_force(target, gamma):
    distribution = Distribution(X, P, Linear(2, 0.5), Threat(math.inf, gamma), target)
    member = search_target(distribution, 16).best.as_members_of(distribution.hypothesis, False)
    excess = measured(member, None, distribution).target.risk.hi - brute_force(target, gamma)
    assert -1e-9 <= excess <= 0.01


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("zero_sum", [False, True])
@pytest.mark.parametrize("bounded", [Linear(0.5, 0.1), Linear(9, 0), Relu(5, 2, 0.1, 3), Relu(5)])
def test_a_member_of_the_unbounded_set_decides_alike_within_the_bounds(bounded, zero_sum, norm):
    model, x = random_model(bounded.unbounded(), 4, 3, norm), normal(1, 200, 4, seed=9)
    inside = model.as_members_of(bounded, zero_sum)
    assert torch.equal(inside.scores(x).argmax(-1), model.scores(x).argmax(-1))
    assert not zero_sum or inside.scores(x).sum(-1).abs().max() < 1e-9
    if math.isfinite(bounded.W):  # one bound of each layer is met
        for layer in inside.layers():
            pairs = ((inside.rows(name), ball) for name, (ball, _) in layer.items() if ball.radius)
            assert max(b.size(rows).max() / b.radius for rows, b in pairs) == pytest.approx(1)


def test_zero_sum_losses_share_the_least_target_risk_and_rho_losses_start_from_it(tmp_path):
    data = {"rings": {"source": "rings", "train_size": 60, "eval_size": 300, "size": 300}}
    grid = {"datasets": data, "losses": ["constrained/exp", "sum/hinge", "max/rho"]}
    cells = sweep(tmp_path, **grid, evaluation={"calibrate": False})[1].cells
    assert cells.target_best_in_class_hi.nunique() == 1
    assert cells.target_best_in_class_hi[0] < 0.47 < 0.55 < cells.target_risk_lo[:2].min()
    assert cells.surrogate_best_in_class_hi[2] < 0.53
    order = cells.target_risk_hi.argsort().tolist()
    assert cells.target_estimation_error_estimate.argsort().tolist() == order
