"""The minimal conditional risk C*, against CVXPY, lattices and values worked by hand."""

import itertools
import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.losses.auxiliaries import ConvexPlainAuxiliary
from hbounds.losses.base import PlainLoss
from hbounds.losses.catalog import FAMILIES, LOSSES
from hbounds.losses.minimal_risk import lagrangian, solvers
from tests.convex import CONVEX, convex_risk
from tests.models import built_in


def distributions(c, seed=0):
    rng = np.random.default_rng(seed)
    rows = [rng.dirichlet(np.full(c, alpha)) for alpha in (0.3, 1, 10)]
    sparse = np.append(rng.dirichlet(np.ones(c - 1)), 0)
    return np.array([*rows, sparse, np.eye(c)[1], np.full(c, 1 / c)])


def minimum_by_cvxpy(name, p, box, zero_sum):
    h = cp.Variable((1, len(p)))
    limits = [cp.abs(h) <= min(box, 25 * len(p))]
    if zero_sum:
        limits.append(cp.sum(h) == 0)
    return cp.Problem(cp.Minimize(convex_risk(name, h, p[None])), limits).solve(cp.CLARABEL)


@pytest.mark.parametrize("name", CONVEX)
@pytest.mark.parametrize(("c", "box"), [(2, 0.3), (3, math.inf), (4, 0.8), (6, math.inf), (6, 1.3)])
def test_convex_losses_agree_with_cvxpy(name, c, box):
    loss = hb.loss(name)
    rows = distributions(c)
    lo, hi = hb.minimal_conditional_risk(loss, rows, box)
    assert (hi - lo).max() < 1e-7
    for p, value in zip(rows, hi, strict=True):
        best = minimum_by_cvxpy(name, p, box, loss.zero_sum)
        assert float(value) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("box", [0.3, math.inf])
def test_a_hinge_known_only_as_a_convex_function_has_the_hinges_minimum(family, box):
    loss = FAMILIES[family](ConvexPlainAuxiliary(lambda t: (1 - t).relu()))
    expected, _ = hb.minimal_conditional_risk(hb.loss(f"{family}/hinge"), distributions(3), box)
    lo, hi = hb.minimal_conditional_risk(loss, distributions(3), box)
    assert (lo <= expected + 1e-12).all() and (expected <= hi + 1e-12).all()
    assert (hi - lo).max() < 1e-8


def test_the_ends_still_enclose_the_minimum_when_newtons_method_is_stopped_early(monkeypatch):
    monkeypatch.setattr(solvers, "OPTIONS", replace(solvers.OPTIONS, max_newton_steps=1))
    monkeypatch.setattr(
        lagrangian, "OPTIONS", replace(lagrangian.OPTIONS, widths=(0.1,), max_steps=1)
    )
    loss = hb.loss("sum/exp")
    p = torch.tensor([[0.6, 0.3, 0.1]], dtype=torch.float64)
    best = float(p.sqrt().sum() ** 2 - 1)  # at the scores ½·log p, which are within ±1

    lo, hi = loss.minimum(p, torch.ones(1, dtype=torch.float64))
    assert lo < best - 1e-3 and best < hi
    ends = lagrangian.lagrangian_minimum(
        loss, p, 0 * p, 0 * p, 1.0, lambda ends: ends.lower < ends.upper
    )
    assert ends.lower < best - 1e-3 and best < ends.upper


@pytest.mark.parametrize("name", ["max/rho", "sum/rho", "constrained/rho", "mae"])
@pytest.mark.parametrize(("c", "box"), [(2, 0.25), (3, 0.25), (3, 0.75), (3, 2.0), (4, 1.25)])
def test_non_convex_losses_agree_with_a_lattice(name, c, box):
    loss = hb.loss(name)
    rows = torch.tensor(distributions(c))
    lattice = torch.tensor(list(itertools.product(np.arange(-box, box + 0.1, 0.25), repeat=c)))
    if loss.zero_sum:
        lattice = lattice[lattice.sum(-1) == 0]
    best = (loss.for_each_label(lattice) @ rows.T).amin(0)
    for end in hb.minimal_conditional_risk(loss, rows, box):
        torch.testing.assert_close(end, best, atol=1e-12, rtol=0)


@pytest.mark.parametrize("q", [0.1, 0.7, 0.95])
@pytest.mark.parametrize("box", [0.0, 0.4, 2.0, math.inf])
def test_generalized_cross_entropy_agrees_with_cvxpy(q, box):
    rows = distributions(4)
    lo, hi = hb.minimal_conditional_risk(hb.loss("gce", q=q), rows, box)
    assert (hi - lo).max() < 1e-7
    for p, value in zip(rows, hi, strict=True):
        s = cp.Variable(4, nonneg=True)
        limits = [cp.sum(s) == 1, math.exp(-2 * box) * cp.max(s) <= cp.min(s)]
        best = cp.Problem(cp.Minimize((1 - p @ cp.power(s, q)) / q), limits).solve(cp.CLARABEL)
        assert float(value) == pytest.approx(best, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("max/hinge", 0.8),
        ("max/sq_hinge", 0.96),
        ("max/exp", 2 * math.sqrt(0.24)),
        ("max/rho", 0.4),
        ("sum/exp", (math.sqrt(0.6) + math.sqrt(0.3) + math.sqrt(0.1)) ** 2 - 1),
        ("sum/rho", 0.5),
        ("constrained/hinge", 1.2),
        ("constrained/sq_hinge", 9 / (1 / 0.4 + 1 / 0.7 + 1 / 0.9)),
        ("constrained/exp", 3 * (0.4 * 0.7 * 0.9) ** (1 / 3)),
        ("constrained/rho", 0.4),
        ("mae", 0.4),
    ],
)
def test_the_minimum_is_the_value_worked_by_hand(name, expected):
    for end in hb.minimal_conditional_risk(hb.loss(name), [[0.3, 0.6, 0.1]]):
        assert float(end) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "name", [*LOSSES, "c_loss:T=1e-4", "c_loss:T=0.05", "c_loss:T=50", "coherence:T=1e-3"]
)
@pytest.mark.parametrize("c", [3, 12])
def test_intervals_are_narrow_and_no_scores_fall_below(name, c):
    rng = np.random.default_rng(c)
    loss = built_in(name, c)
    p = torch.tensor(np.concatenate([rng.dirichlet(np.full(c, a), 20) for a in (0.01, 0.2, 5)]))
    for box in (torch.full((60,), math.inf), torch.tensor(rng.choice([0, 0.1, 1, 4, 60], 60))):
        lo, hi = hb.minimal_conditional_risk(loss, p, box)
        assert (hi >= lo).all() and (hi - lo).max() < 1e-6
        scores = p.log().clamp(min=-9) - p.log().clamp(min=-9).mean(-1, keepdim=True)
        scores *= (box / scores.abs().amax(-1)).clamp(max=1)[:, None]
        assert (loss.conditional_risk(scores, p) >= lo - 1e-12).all()


@pytest.mark.parametrize("name", ["sum/exp", "sum/hinge", "constrained/sq_hinge", "max/rho"])
def test_a_plain_function_gets_a_close_upper_end_and_no_lower_end(name):
    known = hb.loss(name)
    p = distributions(4)
    lo, hi = hb.minimal_conditional_risk(PlainLoss(known, known.zero_sum), p)
    assert (lo == -math.inf).all()
    excess = hi - hb.minimal_conditional_risk(known, p)[0]
    assert excess.min() > -1e-12 and excess.max() < 1e-3


def test_rows_that_are_not_distributions_are_refused():
    with pytest.raises(hb.InputError, match="sum 1"):
        hb.minimal_conditional_risk(hb.loss("logistic"), [[0.5, 0.6]])


@pytest.mark.parametrize("name", LOSSES)
def test_a_probability_near_underflow_counts_as_none(name):
    lo, hi = hb.minimal_conditional_risk(built_in(name), [[1, 1e-310, 0]])
    assert -1e-6 < lo <= hi < 1e-6
