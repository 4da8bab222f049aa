"""The derivatives that Newton's method is given, against autograd."""

import math

import pytest
import torch
from torch.autograd.functional import hessian, jacobian

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class import gram_matrices
from hbounds.best_in_class.barrier import BarrierObjective, BarrierOptions
from hbounds.best_in_class.linear_problem import LinearProblem
from hbounds.best_in_class.smooth_norms import SmoothNorm
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear
from hbounds.losses.minimal_risk.curvature import SmoothLoss
from hbounds.losses.minimal_risk.pairs import Pairs
from tests.models import NORMS, normal

SCORES = normal(5, 4)
SOFT = normal(5, 4, seed=1).softmax(-1)
NAMES = ["logistic", "sum/hinge", "sum/exp", "max/hinge", "max/sq_hinge", "constrained/hinge"]


def smooth_loss(loss, p, scores, width):
    pairs = Pairs.of(p, classes=4)
    return SmoothLoss(loss, pairs, pairs.terms(loss, scores), width)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("p", [SOFT, SOFT * (SOFT > 0.2)], ids=["every label", "some labels"])
def test_the_derivatives_in_the_scores_are_those_of_autograd(name, p):
    loss = hb.loss(name)

    def risk(scores):
        return smooth_loss(loss, p, scores, width=0.3).risks().sum()

    found = smooth_loss(loss, p, SCORES, width=0.3)
    by_point = hessian(risk, SCORES).diagonal(dim1=0, dim2=2).permute(2, 0, 1)
    torch.testing.assert_close(found.score_gradient(), jacobian(risk, SCORES))
    torch.testing.assert_close(found.score_hessian(), by_point)


@pytest.mark.parametrize("name", NAMES)
def test_at_a_small_width_the_smooth_risk_and_its_dual_bound_are_the_true_risk(name):
    loss = hb.loss(name)
    scores = SCORES - SCORES.mean(-1, keepdim=True)
    found = smooth_loss(loss, SOFT, scores, width=1e-8)
    bound = found.dual_values() + (found.score_gradient() * scores).sum(-1)
    torch.testing.assert_close(found.risks(), loss.conditional_risk(scores, SOFT))
    torch.testing.assert_close(bound, loss.conditional_risk(scores, SOFT))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(("name", "gamma"), [("sum/hinge", 0.0), ("max/sq_hinge", 0.2)])
def test_the_derivatives_of_the_barrier_objective_are_those_of_autograd(
    name, gamma, norm, monkeypatch
):
    monkeypatch.setattr(gram_matrices, "_PRODUCT_DTYPE", torch.float64)
    threat = Threat(norm, gamma, torch.tensor([2, 0, 1.0]).double())
    distribution = Distribution(normal(5, 3, seed=2), SOFT, Linear(W=9, B=2), threat)
    problem = LinearProblem.of(hb.loss(name), distribution)
    objective = BarrierObjective(problem, width=0.3, options=BarrierOptions())
    theta = 0.4 * normal(16, seed=3)

    def value(theta):
        return objective.value(theta[None])[0]

    torch.testing.assert_close(objective.gradient(theta[None])[0], jacobian(value, theta))
    torch.testing.assert_close(objective.hessian(theta[None])[0], hessian(value, theta))


@pytest.mark.parametrize(("order", "dual_order"), [(1.0, math.inf), (2.0, 2.0), (math.inf, 1.0)])
def test_a_smooth_norm_is_just_above_the_norm_with_a_gradient_in_the_dual_ball(order, dual_order):
    v = normal(50, 6) * torch.logspace(-4, 1, 50)[:, None]
    smooth = SmoothNorm(order, excess=0.1)
    excess = smooth.value(v) - v.norm(order, dim=-1)
    assert excess.min() >= -1e-12 and 0.09 < excess.max() <= 0.1
    assert smooth.gradient(v).norm(dual_order, dim=-1).max() <= 1 + 1e-12


@pytest.mark.parametrize("room", [0, 1000], ids=["plain", "with kept products"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_gram_matrices_are_the_plain_sums(room, dtype, monkeypatch):
    monkeypatch.setattr(gram_matrices, "_PRODUCT_DTYPE", dtype)
    monkeypatch.setattr(gram_matrices, "_MAX_KEPT_PRODUCTS", room)
    x = normal(5, 3)
    weights = normal(2, 5, seed=1)
    expected = torch.einsum("kn,na,nb->kab", weights, x, x)
    torch.testing.assert_close(gram_matrices.GramMatrices(x)(weights).to(dtype), expected.to(dtype))
