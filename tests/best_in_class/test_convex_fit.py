"""The certified fit of a linear set, against CVXPY."""

import math
from dataclasses import replace

import cvxpy as cp
import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.barrier import BarrierObjective, BarrierOptions
from hbounds.best_in_class.convex_fit import GAP_TOLERANCE, can_certify, certified_fit
from hbounds.best_in_class.descent import Member
from hbounds.best_in_class.linear_problem import LinearProblem
from hbounds.best_in_class.optimization_error import optimization_of
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.auxiliaries import ConvexPlainAuxiliary
from hbounds.losses.catalog import FAMILIES
from hbounds.losses.minimal_risk.conjugate import dual_function
from hbounds.losses.tangents import tangents_of
from tests.convex import CONVEX, convex_risk
from tests.models import NORMS, digits, measured, normal

DUAL = {math.inf: 1, 2.0: 2, 1.0: math.inf}


def small_distribution(hypothesis, threat, hard=False):
    x = normal(25, 3).sigmoid()
    p = (4 * x @ normal(3, 4, seed=1) + normal(25, 4, seed=2)).softmax(-1)
    if hard:
        p = torch.eye(4).double()[p.argmax(-1)]
    return Distribution(x, p, hypothesis, threat)


def least_risk_by_cvxpy(name, distribution, zero_sum):
    threat = distribution.threat
    dual = DUAL[threat.norm]
    w = cp.Variable((4, 3))
    b = cp.Variable((1, 4))
    limits = [cp.norm(w[y], dual) <= distribution.hypothesis.W for y in range(4)]
    limits.append(cp.abs(b) <= min(distribution.hypothesis.B, 200))
    if zero_sum:
        limits += [cp.sum(w, axis=0) == 0, cp.sum(b) == 0]
    radii = threat.gamma * (1 if threat.radii is None else threat.radii.numpy())

    def shortfall(y, j):
        return cp.norm(cp.multiply(radii, w[y] - w[j]), dual) if threat.gamma else 0

    scores = distribution.x.numpy() @ w.T + torch.ones(25, 1).numpy() @ b
    risk = convex_risk(name, scores, distribution.p.numpy(), shortfall)
    return cp.Problem(cp.Minimize(risk), limits).solve(cp.CLARABEL)


def check_against_cvxpy(name, distribution, loss=None):
    """The ends enclose the optimum and are close, and the certificate proves the lower one."""
    loss = loss or hb.loss(name)
    best = least_risk_by_cvxpy(name, distribution, loss.zero_sum)
    assert can_certify(loss, distribution)
    fit = certified_fit(loss, distribution)
    upper = measured(fit.model, loss, distribution).surrogate.risk.hi
    assert fit.lower - 1e-6 <= best <= upper + 1e-6
    assert upper - fit.lower < GAP_TOLERANCE + 1e-6

    certificate = fit.certificate
    dual_values = dual_function(certificate.loss, certificate.multipliers)
    proved = certificate.to_pairs(dual_values).sum() / 25 - certificate.support - certificate.cost
    assert float(proved) == pytest.approx(fit.lower, abs=1e-9)


def width_of_fit(loss, distribution):
    fit = certified_fit(loss, distribution)
    return loss.conditional_risk(distribution.scores(fit.model), distribution.p).mean() - fit.lower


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
    check_against_cvxpy(name, small_distribution(Linear(W, B), Threat(norm, 0.0), hard))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("phi", "function"), [("hinge", lambda t: (1 - t).relu()), ("exp", lambda t: (-t).exp())]
)
def test_an_auxiliary_known_only_as_a_convex_function_is_certified_too(family, phi, function):
    distribution = small_distribution(Linear(3), Threat(math.inf, 0.0))
    check_against_cvxpy(
        f"{family}/{phi}", distribution, FAMILIES[family](ConvexPlainAuxiliary(function))
    )


@pytest.mark.parametrize("floor", [0.0, 0.5])
def test_tangents_stay_below_an_auxiliary_with_corners_a_long_tail_and_a_floor(floor):
    def function(t):
        return floor + (0.3 - 2 * t).relu() + 1 / (1 + t.relu()) + (-t).relu()

    t = torch.cat([3 * normal(20_000), 1e7 * normal(100), torch.tensor([0.15, 0.0]).double()])
    below = function(t) - tangents_of(function)(t)
    assert (below >= -1e-12 * function(t)).all() and below[t.abs() < 20].max() < 1e-4


def test_a_convex_comp_sum_loss_is_certified():
    distribution = small_distribution(Linear(3), Threat(2.0, 0.0))
    assert 0 <= width_of_fit(hb.loss("comp_sum:tau=0.5"), distribution) < GAP_TOLERANCE + 1e-6


@pytest.mark.parametrize("name", ["max/hinge", "max/sq_hinge", "max/exp"])
@pytest.mark.parametrize(
    "threat",
    [*(Threat(n, 0.05) for n in NORMS), Threat(2.0, 0.05, torch.tensor([2, 0, 1.0]).double())],
)
def test_a_max_loss_is_certified_under_attack(name, threat):
    check_against_cvxpy(name, small_distribution(Linear(8, 2), threat, hard=True))


@pytest.mark.parametrize(("name", "gamma"), [("constrained/exp", 0.0), ("max/hinge", 0.05)])
@pytest.mark.parametrize("kept", [[1, 0, 1], [0, 0, 0]])
def test_features_that_are_always_zero_do_no_harm(name, gamma, kept):
    distribution = small_distribution(Linear(8, 2), Threat(math.inf, gamma), hard=True)
    check_against_cvxpy(name, replace(distribution, x=distribution.x * torch.tensor(kept)))


@pytest.mark.parametrize("name", ["constrained/hinge", "sum/hinge", "max/sq_hinge"])
@pytest.mark.parametrize(("W", "seed"), [(10, 3), (50, 3), (10_000, 3), (10_000, 6), (10_000, 9)])
def test_it_is_narrow_with_flat_directions_and_a_label_that_all_but_never_comes(name, W, seed):
    x = normal(100, 8, seed=seed).sigmoid()
    p = (4 * x @ normal(8, 5, seed=seed + 1) + normal(100, 5, seed=seed + 2)).softmax(-1)
    distribution = Distribution(x, p, Linear(W), Threat(1.0, 0.0))
    assert 0 <= width_of_fit(hb.loss(name), distribution) < GAP_TOLERANCE + 1e-6


@pytest.mark.parametrize(("name", "gamma"), [("constrained/hinge", 0.0), ("max/sq_hinge", 0.05)])
def test_the_lower_end_holds_far_from_the_minimizer(name, gamma):
    loss = hb.loss(name)
    distribution = small_distribution(Linear(0.2, 1), Threat(2.0, gamma), hard=True)
    best = least_risk_by_cvxpy(name, distribution, loss.zero_sum)
    objective = BarrierObjective(LinearProblem.of(loss, distribution), 0.3, BarrierOptions())
    for theta in normal(20, 4, 4) * torch.tensor([0.02, 0.02, 0.02, 0.2]):
        assert objective.dual_bound(theta - theta.mean(0)).lower <= best


def test_it_is_narrow_at_the_size_of_digits():
    distribution = Distribution(*digits()[2:], Linear(W=10), Threat(math.inf, 0.0))
    loss = hb.loss("sum/hinge")
    fit = certified_fit(loss, distribution)
    upper = measured(fit.model, loss, distribution).surrogate.risk.hi
    assert 0.01 < fit.lower <= upper < fit.lower + GAP_TOLERANCE + 1e-6


@pytest.mark.parametrize(("name", "gamma"), [("constrained/exp", 0.0), ("max/exp", 0.02)])
def test_a_model_minimizes_just_if_its_risk_is_within_two_percent_and_a_hundredth(name, gamma):
    loss = hb.loss(name)
    distribution = small_distribution(Linear(8), Threat(2.0, gamma), hard=True)
    best = least_risk_by_cvxpy(name, distribution, loss.zero_sum)
    verdicts = set()
    for W in (8, 6, 2, 0.2):  # the best members of smaller sets
        model = certified_fit(loss, replace(distribution, hypothesis=Linear(W))).model
        risk = measured(model, loss, distribution).surrogate.risk.hi
        model = replace(model, hypothesis=distribution.hypothesis)
        (found,) = optimization_of([Member(model, loss, distribution)], "float32")
        assert found.error.lo - 1e-6 <= risk - best <= found.error.hi + 1e-6
        verdict = found.error.hi <= found.tolerance
        assert verdict == (0.98 * risk - 0.01 <= best)
        assert verdict or found.error.lo > max(found.tolerance, 0.85 * (risk - best))
        verdicts.add(verdict)
    assert verdicts == {True, False}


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
    assert not can_certify(hb.loss(name), small_distribution(hypothesis, Threat(2.0, gamma)))
