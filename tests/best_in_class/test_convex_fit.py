import math
from dataclasses import replace

import cvxpy as cp
import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.convex_fit import can_certify, certified_fit
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.auxiliaries import ConvexPlainAuxiliary
from hbounds.losses.catalog import FAMILIES
from hbounds.losses.tangents import tangents_of
from tests.convex import CONVEX, convex_risk
from tests.models import NORMS, digits, measured, normal

DUAL = {math.inf: 1, 2.0: 2, 1.0: math.inf}


def distribution(hypothesis, threat, hard=False):
    x = normal(25, 3).sigmoid()
    p = (4 * x @ normal(3, 4, seed=1) + normal(25, 4, seed=2)).softmax(-1)
    return Distribution(x, torch.eye(4).double()[p.argmax(-1)] if hard else p, hypothesis, threat)


def check_against_cvxpy(name, on, loss=None):
    loss, threat, dual = loss or hb.loss(name), on.threat, DUAL[on.threat.norm]
    w, b = cp.Variable((4, 3)), cp.Variable((1, 4))
    limits = [cp.norm(w[y], dual) <= on.hypothesis.W for y in range(4)]
    limits += [cp.abs(b) <= min(on.hypothesis.B, 200)]
    limits += [cp.sum(w, axis=0) == 0, cp.sum(b) == 0] * loss.zero_sum
    radii = threat.gamma * (1 if threat.radii is None else threat.radii.numpy())

    def shortfall(y, j):
        return cp.norm(cp.multiply(radii, w[y] - w[j]), dual) if threat.gamma else 0

    risk = convex_risk(
        name, on.x.numpy() @ w.T + torch.ones(25, 1).numpy() @ b, on.p.numpy(), shortfall
    )
    best = cp.Problem(cp.Minimize(risk), limits).solve(cp.CLARABEL)
    assert can_certify(loss, on)
    fit = certified_fit(loss, on)
    upper = measured(fit.model, loss, on).surrogate.risk.hi
    assert fit.lower - 1e-6 <= best <= upper + 1e-6
    assert upper - fit.lower < 1e-3


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize(
    ("norm", "W", "B", "hard"),
    [
        (math.inf, 3, math.inf, False),
        (2.0, 2, 0.3, True),
        (1.0, 40, math.inf, True),
        (math.inf, 1, 0, False),
    ],
)
def test_the_interval_contains_the_optimum_and_is_narrow(name, norm, W, B, hard):
    check_against_cvxpy(name, distribution(Linear(W, B), Threat(norm, 0.0), hard))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("phi", "own"), [("hinge", lambda t: (1 - t).relu()), ("exp", lambda t: (-t).exp())]
)
def test_an_auxiliary_known_only_as_a_convex_function_is_certified_too(family, phi, own):
    on = distribution(Linear(3), Threat(math.inf, 0.0))
    check_against_cvxpy(f"{family}/{phi}", on, FAMILIES[family](ConvexPlainAuxiliary(own)))


@pytest.mark.parametrize("floor", [0.0, 0.5])
def test_tangents_stay_below_an_auxiliary_with_corners_a_long_tail_and_a_floor(floor):
    def own(t):
        return floor + (0.3 - 2 * t).relu() + 1 / (1 + t.relu()) + (-t).relu()

    t = torch.cat([3 * normal(20_000), 1e7 * normal(100), torch.tensor([0.15, 0.0]).double()])
    below = own(t) - tangents_of(own)(t)
    assert (below >= -1e-12 * own(t)).all() and below[t.abs() < 20].max() < 1e-4


def test_a_convex_comp_sum_loss_is_certified():
    on, loss = distribution(Linear(3), Threat(2.0, 0.0)), hb.loss("comp_sum:tau=0.5")
    fit = certified_fit(loss, on)
    assert 0 <= loss.conditional_risk(on.scores(fit.model), on.p).mean() - fit.lower < 1e-3


@pytest.mark.parametrize("name", ["max/hinge", "max/sq_hinge", "max/exp"])
@pytest.mark.parametrize(
    "threat",
    [*(Threat(n, 0.05) for n in NORMS), Threat(2.0, 0.05, torch.tensor([2, 0, 1.0]).double())],
)
def test_max_losses_under_attack(name, threat):
    check_against_cvxpy(name, distribution(Linear(8, 2), threat, hard=True))


@pytest.mark.parametrize(("name", "gamma"), [("constrained/exp", 0.0), ("max/hinge", 0.05)])
@pytest.mark.parametrize("kept", [[1, 0, 1], [0, 0, 0]])
def test_features_that_are_always_zero(name, gamma, kept):
    on = distribution(Linear(8, 2), Threat(math.inf, gamma), hard=True)
    check_against_cvxpy(name, replace(on, x=on.x * torch.tensor(kept)))


@pytest.mark.parametrize("name", ["constrained/hinge", "sum/hinge", "max/sq_hinge"])
@pytest.mark.parametrize(("W", "seed"), [(10, 3), (50, 3), (10_000, 3), (10_000, 6), (10_000, 9)])
def test_it_is_narrow_with_flat_directions_and_a_label_that_all_but_never_comes(name, W, seed):
    x = normal(100, 8, seed=seed).sigmoid()
    p = (4 * x @ normal(8, 5, seed=seed + 1) + normal(100, 5, seed=seed + 2)).softmax(-1)
    on, loss = Distribution(x, p, Linear(W), Threat(1.0, 0.0)), hb.loss(name)
    fit = certified_fit(loss, on)
    assert 0 <= loss.conditional_risk(on.scores(fit.model), p).mean() - fit.lower < 1e-3


def test_it_is_narrow_at_the_size_of_digits():
    on, loss = (
        Distribution(*digits()[2:], Linear(W=10), Threat(math.inf, 0.0)),
        hb.loss("sum/hinge"),
    )
    fit = certified_fit(loss, on)
    assert 0.01 < fit.lower <= measured(fit.model, loss, on).surrogate.risk.hi < fit.lower + 1e-3


@pytest.mark.parametrize(
    ("name", "hypothesis", "gamma"),
    [
        ("max/rho", Linear(1), 0),
        ("sum/exp", Linear(1), 0.1),
        ("sum/exp", Linear(), 0),
        ("sum/exp", Relu(W=1), 0),
    ],
)
def test_nothing_is_certified_without_a_proof(name, hypothesis, gamma):
    assert not can_certify(hb.loss(name), distribution(hypothesis, Threat(2.0, gamma)))
