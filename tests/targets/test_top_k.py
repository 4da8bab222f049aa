"""The top-k target, its two hinges and its bounds, against solvers and brute force."""

import itertools
import math

import cvxpy as cp
import numpy as np
import pytest
import torch
from sklearn.metrics import top_k_accuracy_score

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.convex_fit import certified_fit
from hbounds.best_in_class.set_bound import set_bound
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.distribution_bound import options, worst_regret
from hbounds.hypotheses.sets import Linear
from hbounds.losses.base import PlainLoss
from hbounds.targets.top_k import TopK
from tests.best_in_class.test_set_bound import members_around
from tests.models import normal


def on_points(p, k, box=math.inf):
    target = TopK("top_k", picks=k)
    return Distribution(0 * p[:, :1], p, Linear(B=box), Threat(2.0, 0.0), target)


def regrets(loss, h, p, k, box=math.inf):
    t = p.topk(k).values.sum(-1) - p.expand_as(h).gather(-1, h.topk(k).indices).sum(-1)
    return t, loss.conditional_risk(h, p) - hb.minimal_conditional_risk(loss, p, box)[1]


@pytest.mark.parametrize(("c", "k"), [(3, 2), (10, 3), (100, 5)])
def test_the_error_is_scikit_learns_ties_included(c, k):
    scores, labels = normal(300, c).round(), np.arange(300) % c
    found = hb.audit(scores, labels, "logistic", target={"top_k": k})
    assert found["target_risk"] == pytest.approx(1 - top_k_accuracy_score(labels, scores, k=k))
    assert found["clean_error"] == pytest.approx(1 - top_k_accuracy_score(labels, scores, k=1))
    verdicts = {row["theorem"]: row["verdict"] for row in found["bounds"]}
    assert verdicts["Comp-sum bound"] == verdicts["Distribution bound"] == "holds"
    assert verdicts["C-loss bound"] == "not_applicable"


def test_the_hinges_on_hand_worked_scores():
    scores, labels = torch.tensor([[3.0, 1.5, 1, 0]] * 4), torch.arange(4)
    assert hb.loss("top_k_hinge", k=2)(scores, labels).tolist() == [0, 0.5, 1, 2]
    assert hb.loss("average_top_k_hinge", k=2)(scores, labels).tolist() == [0, 1.5, 2.25, 3.25]
    with pytest.raises(hb.InputError, match="below the 4 classes"):
        hb.loss("top_k_hinge", k=4)(scores, labels)


@pytest.mark.parametrize(("c", "k"), [(3, 1), (3, 2), (6, 2), (6, 5), (9, 4)])
@pytest.mark.parametrize("box", [0.2, 0.8, 1.5, math.inf])
def test_the_convex_hinges_least_risk_is_a_linear_programs(c, k, box):
    rng = np.random.default_rng(c + k)
    p, h = cp.Parameter(c, nonneg=True), cp.Variable(c)
    each = [cp.pos(cp.sum_largest(h + 1 - np.eye(c)[y], k) / k - h[y]) for y in range(c)]
    problem = cp.Problem(cp.Minimize(p @ cp.hstack(each)), [cp.abs(h) <= min(box, 100)])
    for spread in (0.03, 0.1, 0.3, 1, 5):
        p.value = rng.dirichlet(np.full(c, spread))
        for end in hb.minimal_conditional_risk(f"average_top_k_hinge:k={k}", p.value[None], box):
            assert float(end) == pytest.approx(problem.solve(cp.HIGHS), abs=1e-6)


def test_equal_scores_minimize_the_convex_hinge_on_the_known_counterexample():
    p = np.array([[1 / 8] * 2 + [1 / 12] * 9])
    found = hb.audit(np.zeros((1, 11)), p, "average_top_k_hinge", target={"top_k": 2})
    assert found["loss"] == "average_top_k_hinge:k=2"
    assert found["target_regret_lo"] == pytest.approx(1 / 12)
    assert found["surrogate_regret_hi"] < 1e-11


@pytest.mark.parametrize("box", [0.3, 1.0])
def test_the_other_hinges_least_risk_is_a_grids(box):
    grid = torch.cartesian_prod(*[torch.linspace(-box, box, 11).double()] * 4)
    loss, p = hb.loss("top_k_hinge", k=2), normal(5, 4).softmax(-1)
    least = (loss.for_each_label(grid) @ p.T).amin(0)
    torch.testing.assert_close(hb.minimal_conditional_risk(loss, p, box)[0], least)


@pytest.mark.parametrize(
    "name", ["logistic", "sum/exp", "constrained/hinge", "mae", "top_k_hinge:k={k}", "max/rho"]
)
@pytest.mark.parametrize(("c", "k", "labels"), [(4, 2, 9), (7, 3, 9), (7, 5, 9), (12, 5, 2)])
def test_no_shortlist_beats_the_distribution_bound_or_a_theorem(name, c, k, labels):
    loss = hb.loss(name.format(k=k))
    for seed in range(4):
        p = ((1 + seed) * normal(1, c, seed=seed)).softmax(-1)
        envelope = options(on_points(p, k), loss, labels).envelope()
        h = p.log() * torch.linspace(0, 1, 3000)[:, None]
        h = h + normal(3000, c, seed=1) * torch.logspace(-2, 0.5, 30).repeat(100)[:, None]
        t, r = (v.numpy() for v in regrets(loss, h, p, k))
        assert (t <= envelope(r + 1e-9)).all() and t.max() > 0.01
        for row in hb.audit(h[:50], p.expand(50, -1), loss, target={"top_k": k})["bounds"]:
            assert row["verdict"] in ("holds", "not_applicable") and row["premise"] != "violated"


@pytest.mark.parametrize(("k", "worst"), [(2, 0.55), (4, 0.35)])
def test_the_distribution_bound_covers_each_shortlists_cheapest_scores(k, worst):
    """Where one label is left out, it is attained."""
    p, loss = torch.tensor([[8, 6, 3, 2, 1]]).double() / 20, hb.loss("logistic")
    found, least, choices = options(on_points(p, k), loss, 9), -(p * p.log()).sum().item(), []
    for chosen in map(list, itertools.combinations(range(5), k)):
        h, level = cp.Variable(5), cp.Variable()
        order = [h[y] >= level if y in chosen else h[y] <= level for y in range(5)]
        risk = cp.Problem(cp.Minimize(cp.log_sum_exp(h) - p[0].numpy() @ h), order).solve()
        choices.append((float(p[0, :k].sum() - p[0, chosen].sum()), risk - least))
    for slope in (0.1, 1, 3, 30):
        best = max(t - slope * r for t, r in choices)
        assert best - 1e-5 <= found.height(slope) and (k < 4 or found.height(slope) < best + 1e-5)
    assert worst_regret(on_points(p, k)) == pytest.approx(worst)


@pytest.mark.parametrize("plain", [False, True])
def test_with_certain_labels_a_miss_costs_a_tie_of_one_more_than_k(plain):
    c, loss = 8 if plain else 100, hb.loss("logistic")
    found = options(on_points(torch.eye(c).double()[:3], 5), PlainLoss(loss) if plain else loss, 9)
    assert found.envelope(0.3)(0.3) == pytest.approx(0.3 / math.log(6), rel=1e-3)


@pytest.mark.parametrize("name", ["logistic", "sum/sq_hinge", "constrained/exp"])
@pytest.mark.parametrize("hard", [False, True])
def test_no_member_beats_the_set_bound(name, hard):
    x, loss = normal(30, 1), hb.loss(name)
    p = (x * torch.tensor([-3.0, 0, 3]) + 2 * normal(30, 3, seed=1)).softmax(-1)
    p = torch.eye(3).double()[p.argmax(-1)] if hard else p
    on = Distribution(x, p, Linear(W=5), Threat(2.0, 0.0), TopK("top_k", picks=2))
    fit = certified_fit(loss, on)
    scores, bound = (
        on.scores(members_around(fit.model, loss, on)),
        set_bound(loss, on, fit.certificate),
    )
    errors = 1 - p.expand_as(scores).gather(-1, scores.topk(2).indices).sum(-1).mean(-1)
    risks = loss.conditional_risk(scores, p).mean(-1).numpy()
    assert (errors.numpy() <= bound(risks + 1e-9)).all()
    assert not hard or bound(risks.min()) < 0.6
