import itertools
import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from scipy.stats import entropy

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.distribution_bound import options, worst_regret
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.base import PlainLoss
from hbounds.losses.catalog import LOSSES
from hbounds.theory.envelope import Options
from tests.models import NORMS, built_in, measured, normal, random_model

P = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.15, 0.75], [0.0, 0.6, 0.4]], dtype=torch.float64)


def in_box(box, p=P):
    return Distribution(0 * p[:, :1], p, Linear(B=box), Threat(2.0, 0.0))


def cheapest(loss, box, steps):
    """By brute force, the least regret with each label on top at each point of P, [points, c]."""
    axis = torch.linspace(-box, box, steps, dtype=torch.float64)
    grid = torch.cartesian_prod(axis, axis, axis)
    grid = grid[grid.sum(-1).abs() < 1e-9] if loss.zero_sum else grid
    risks = loss.for_each_label(grid) @ P.T
    on_top = grid == grid.amax(-1, keepdim=True)
    least = hb.minimal_conditional_risk(loss, P, box)[1]
    return (
        torch.stack([risks[on_top[:, k]].amin(0) for k in range(3)], 1) - least[:, None]
    ).numpy()


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("box", [0.5, 2.0])
def test_no_function_beats_it_and_for_a_convex_loss_its_corners_are_attained(name, box):
    loss = built_in(name)
    found, r = options(in_box(box), loss, 9), cheapest(loss, box, 41)
    t = (P.amax(-1, keepdim=True) - P).numpy()
    choices = [
        (t[range(3), k].mean(), r[range(3), k].mean())
        for k in itertools.product(range(3), repeat=3)
    ]
    for target, surrogate in choices:
        assert target <= found.envelope(surrogate)(surrogate + 1e-9)
    if loss.convex:
        for slope in (0.1, 0.5, 1, 3):
            attained = max(target - slope * surrogate for target, surrogate in choices)
            assert attained == pytest.approx(found.height(slope), abs=6e-3 * slope)


@pytest.mark.parametrize("seed", range(5))
def test_the_envelope_solves_the_knapsack_as_a_linear_program_does(seed):
    rng = np.random.default_rng(seed)
    t, r = rng.random((2, 6, 4)) * [0, 1, 1, 1]
    weights, budget = rng.dirichlet(np.ones(6)), 0.3 * rng.random()
    gain, cost = ((weights[:, None] * v).ravel() for v in (t, r))
    best = -linprog(-gain, [cost], [budget], np.kron(np.eye(6), np.ones(4)), np.ones(6)).fun
    options = Options(t, r, weights)
    assert options.envelope(budget)(budget) == pytest.approx(best, abs=1e-9)
    assert best <= options.envelope()(budget) + 1e-12 <= best * 1.1
    assert options.envelope(math.inf)(math.inf) == pytest.approx(weights @ t.max(-1))


def test_with_certain_labels_the_logistic_loss_gives_r_over_log_2():
    found = hb.audit(3 * torch.eye(4) + 0.1 * normal(4, 4), [0, 1, 2, 3], "logistic")
    own = found["bounds"][-1]
    assert (own["theorem"], own["standing"], own["verdict"]) == (
        "Distribution bound",
        "proved",
        "holds",
    )
    assert own["regret_bound_hi"] == pytest.approx(found["surrogate_regret_hi"] / math.log(2))


def test_it_shows_an_inconsistent_loss_and_the_worst_regret():
    p = torch.tensor([[1 / 2, 1 / 3, 1 / 6]], dtype=torch.float64)
    on = in_box(math.inf, p)
    floors = [
        options(on, hb.loss(n), 9).envelope(0.0)(0.0) for n in ("sum/hinge", "max/hinge", "sum/exp")
    ]
    assert floors == pytest.approx([1 / 6, 1 / 3, 0], abs=1e-9) and worst_regret(
        on
    ) == pytest.approx(1 / 3)
    assert worst_regret(Distribution(on.x, p, Linear(), Threat(2.0, 0.1))) == 1 / 2
    assert worst_regret(in_box(0, p)) == 0


@pytest.mark.parametrize("name", ["sum/exp", "constrained/sq_hinge", "sum/rho", "mae", "logistic"])
def test_it_is_never_above_a_theorem_and_fewer_labels_only_loosen_it(name):
    scores, p = 0.3 * normal(60, 6), (2 * normal(60, 6, seed=1)).softmax(-1)
    *theorems, own = hb.audit(p.log() + scores, p, name)["bounds"]
    proved = [
        r["regret_bound_hi"] for r in theorems if r["standing"] == "proved" and r["transform"]
    ]
    assert own["regret_bound_hi"] <= min(proved) + 1e-9
    few, every = (options(in_box(math.inf, p), hb.loss(name), n).height(0.3) for n in (1, 5))
    assert few >= every


@pytest.mark.parametrize("name", ["sum/exp", "max/hinge", "constrained/rho", "c_loss", "gce"])
@pytest.mark.parametrize("hypothesis", [Linear(), Linear(1, 0.3), Linear(2, 0), Relu(4, 2, 0.2, 2)])
@pytest.mark.parametrize("norm", NORMS)
def test_under_an_adversary_every_point_of_a_random_member_pays_for_its_option(
    name, hypothesis, norm
):
    loss, x, p = hb.loss(name), 0.4 * normal(40, 2), (3 * normal(40, 3, seed=1)).softmax(-1)
    model = random_model(hypothesis, 2, 3, norm, loss.zero_sum)
    on = Distribution(x, p, hypothesis, Threat(norm, 0.15, torch.tensor([2.0, 0.5]).double()))
    found = measured(model, loss, on, EvaluationSettings(loss_branches=0))
    t, r = found.target.conditional_regret.lo, found.surrogate.conditional_regret.lo.clip(min=0)
    for slope, height in zip(found.envelope.slopes, found.envelope.heights, strict=True):
        assert (t - slope * (r + 1e-9)).mean() <= height + 1e-12
    assert t.mean() > 0.05


@pytest.mark.parametrize("name", ["logistic", "sum/sq_hinge", "constrained/exp"])
def test_for_a_plain_function_it_is_an_estimate_close_to_the_proved_one(name):
    known, p = hb.loss(name), (2 * normal(30, 3, seed=1)).softmax(-1)
    scores = 0.3 * (p.log() + normal(30, 3))
    proved, estimated = (
        hb.audit(scores, p, x)["bounds"][-1] for x in (known, PlainLoss(known, known.zero_sum))
    )
    assert (estimated["standing"], estimated["basis"]) == ("estimated", "estimate")
    assert estimated["regret_bound_lo"] == pytest.approx(proved["regret_bound_lo"], rel=0.01)


def test_being_robust_for_no_label_costs_what_the_second_likeliest_does():
    """The cross-entropy's C* is the entropy, and a tie of the first two labels levels their p."""
    p = torch.tensor([[0.5, 0.3, 0.2]], dtype=torch.float64)
    distribution = Distribution(p.new_ones(1, 2), p, Linear(), Threat(2.0, 0.1))
    found = options(distribution, hb.loss("logistic"), 9)
    assert found.target[0, -1] == pytest.approx(0.5)
    assert found.surrogate[0, -1] == pytest.approx(entropy([0.4, 0.4, 0.2]) - entropy(p[0]))
