"""Training ends at the minimizer within the set, as CVXPY finds it."""

import math

import cvxpy as cp
import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.layers import LinearStack
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import Linear
from tests.convex import CONVEX, convex_risk
from tests.models import NORMS, normal, trainer_for
from tests.sweeps import sweep

# Columns of unlike sizes and off centre, where a wrong metric goes furthest astray.
X = (normal(40, 5) + 1) * torch.tensor([2, 1, 0.5, 0.05, 1]).double()
P = torch.eye(3).double()[(X @ normal(5, 3, seed=1) + normal(40, 3, seed=2)).argmax(-1)]


def least(name, norm, W, B):
    weight, bias = cp.Variable((3, 5)), cp.Variable((1, 3))
    bounds = [cp.norm(weight, BALLS[norm].dual_order, axis=1) <= W, cp.abs(bias) <= min(B, 100)]
    if name.startswith("constrained"):
        bounds += [cp.sum(weight, axis=0) == 0, cp.sum(bias) == 0]
    risk = convex_risk(name, X.numpy() @ weight.T + np.ones((40, 1)) @ bias, P.numpy())
    return cp.Problem(cp.Minimize(risk), bounds).solve(cp.CLARABEL)


def excess(hypothesis, names, norm, **settings):
    models = trainer_for(hypothesis, names, X, P, Threat(norm, 0.0), **settings).finished()
    for name, scores in zip(names, models.scores(X.expand(len(names), -1, -1)), strict=True):
        risk = float(hb.loss(name).conditional_risk(scores, P).mean())
        yield name, risk / least(name, norm, hypothesis.W, hypothesis.B) - 1


@pytest.mark.parametrize("B", [math.inf, 0.2, 0.0])
@pytest.mark.parametrize("norm", NORMS)
def test_every_convex_loss_reaches_its_minimum(norm, B):
    for name, share in excess(Linear(0.5, B), CONVEX, norm):
        assert -1e-6 < share < 0.01, name


@pytest.mark.parametrize("norm", NORMS)
def test_sgd_reaches_the_minimum_under_zero_sums(norm):
    for name, share in excess(Linear(0.3, 0.2), ["constrained/exp"], norm, optimizer="sgd"):
        assert -1e-6 < share < 0.002, name


def test_a_set_that_declares_no_constraints_reaches_its_minimum(monkeypatch):
    monkeypatch.setattr(LinearStack, "constraints", lambda self: None)
    monkeypatch.setattr(LinearStack, "affine", False)
    ((_, share),) = excess(Linear(0.5, 0.2), ["logistic"], math.inf)
    assert -1e-6 < share < 0.002


@pytest.mark.parametrize("norm", NORMS)
def test_the_projection_in_a_weighted_distance_agrees_with_cvxpy(norm):
    v, ease = 2 * normal(6, 8), normal(6, 8, seed=1).exp()
    w = cp.Variable((6, 8))
    distance = cp.sum(cp.multiply(cp.square(w - v.numpy()), 1 / ease.numpy()))
    cp.Problem(cp.Minimize(distance), [cp.norm(w, norm, axis=1) <= 3]).solve(cp.CLARABEL)
    np.testing.assert_allclose(BALLS[norm](3.0).nearest(v.clone(), ease), w.value, atol=2e-3)


@pytest.mark.parametrize(("steps", "lr", "converged"), [(600, None, True), (600, 1e-4, False)])
def test_converged_is_decided_by_the_duality_gap(tmp_path, steps, lr, converged):
    """At the small rate the risk hardly moves, which the heuristic would take for rest."""
    grid = {"losses": ["sum/exp", "max/rho"], "training": {"steps": steps, "lr": lr}}
    cells = sweep(tmp_path, **grid)[1].cells
    assert cells.converged_basis.tolist() == ["duality gap", "search"]
    assert cells.converged[0] == converged == ("has not converged" not in cells.reason[0])
