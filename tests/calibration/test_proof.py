import json
import math

import cvxpy as cp
import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.calibration.claims import Inequality
from hbounds.calibration.proof import prove
from hbounds.calibration.search import calibrate
from hbounds.calibration.simplices import halved, initial_simplices, regret_bounds
from hbounds.cli import main
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting

CONVEX = [
    *("sum/sq_hinge", "sum/exp", "sum/logistic", "logistic", "c_loss", "coherence"),
    *("constrained/hinge", "constrained/sq_hinge", "constrained/exp", "gce", "mae"),
]
AUXILIARIES = """
import torch
def hinge(t): return (1 - t).relu()
def squared(t): return (1 - t).relu() ** 2
def soft(t): return (-t).relu() + (-t.abs()).exp().log1p()  # autograd gives it no slope at 0
def overflows(t): return t.exp().log1p() - t
def raised(t): return 2 + (-t).exp()
def sigmoid(t): return torch.sigmoid(-t)
def weighted(h, y):
    return torch.nn.functional.cross_entropy(h, y, h.new_tensor([1, 5, 2]), reduction="none")
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(AUXILIARIES)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", CONVEX)
def test_true_bounds_are_proved_and_none_that_is_false_by_more_than_epsilon(name):
    """The prover alone, without the search that would refute the false ones first."""
    loss, epsilon = hb.loss(name), 0.02
    setting, curve = Setting(3, LossSpec(name).parameters), calibrate(loss, 3, quick=True)
    t, r = np.array([(x.target_regret, x.surrogate_regret) for x in curve.points]).T
    bounds = [b for b in results_for(name, setting) if b.standing(setting) == "proved"]
    for transform in (bound.transform(setting) for bound in bounds):
        proof = prove(loss, math.inf, Inequality.gamma_form(transform).psi, curve, epsilon)
        assert (proof.epsilon, proof.reason) == (epsilon, "")
        # Scaled down until some point of the curve is just over ε above it.
        share = ((t - 1.02 * epsilon) / transform(r)).max()
        claim = Inequality.gamma_form(lambda r, f=transform, k=share: k * f(r))
        proof = prove(loss, math.inf, claim.psi, curve, epsilon, 20_000)
        assert proof.reason and (proof.epsilon or 1) >= 1.02 * epsilon


def least_logistic_regret(p):
    """Of scores with the last label on top, by CVXPY."""
    h = cp.Variable(len(p))
    risk = cp.Problem(cp.Minimize(cp.log_sum_exp(h) - p @ h), [h <= h[-1]]).solve(cp.CLARABEL)
    return risk + p @ np.log(p)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_each_sorted_p_is_in_one_simplex_whose_linear_bound_is_below_its_regret(classes):
    rng = np.random.default_rng(0)
    simplices = halved(halved(initial_simplices(classes, least_t=0.01)))
    bounds = regret_bounds(hb.loss("logistic"), math.inf, simplices)
    for draw, p in enumerate(rng.dirichlet(np.full(classes, 0.5), 200)):
        p[:-1] = np.sort(p[:-1])[::-1]
        if p[0] - p[-1] < 0.01:
            continue
        shares = np.array([np.linalg.solve(simplex.T, p) for simplex in simplices])
        (inside,) = np.flatnonzero((shares >= 0).all(-1))
        assert shares[inside] @ bounds.t[inside] == pytest.approx(p[0] - p[-1])
        if draw % 10 == 0:
            lower = shares[inside] @ bounds.r[inside] - bounds.interpolation_error[inside]
            assert lower <= least_logistic_regret(p) + 1e-6


def test_the_interpolation_error_covers_a_corner_of_the_minimal_risk_near_a_vertex():
    # C* = min(p) is 0.45 and 0 at the vertices. At p = (½, ½) it lies 0.5 − 0.45·10/11 = 1/11
    # above their chord, but at the centre only 0.275 − 0.225 = 0.05.
    simplex = np.array([[[0.55, 0.45], [0.0, 1.0]]])
    bounds = regret_bounds(hb.loss("max/rho"), math.inf, simplex)
    assert bounds.r[0] == pytest.approx([0.05, 0])
    assert 1 / 11 <= bounds.interpolation_error[0] <= 0.1 + 1e-9


def test_a_proof_that_runs_out_of_simplices_claims_no_less_than_the_bound_fails_by():
    # √(1.5r) fails by 0.062 at t = 0.6, where r = 0.8 log 1.6 + 0.2 log 0.4.
    loss = hb.loss("logistic")
    failure = 0.6 - math.sqrt(1.5 * (0.8 * math.log(1.6) + 0.2 * math.log(0.4)))
    curve = calibrate(loss, 2, quick=True)
    for budget in (1, 3, 7):
        proof = prove(loss, math.inf, lambda t: t**2 / 1.5, curve, 0.05, budget)
        assert proof.reason and proof.epsilon >= failure


def test_proved_refuted_and_not_refuted_each_have_their_exit_status_and_epsilon(capsys):
    def ask(*words):
        status = main(["check", "logistic", "--classes", "3", "--prove", "--json", *words])
        found = json.loads(capsys.readouterr().out)
        return status, found["verdict"], found["epsilon"]

    assert ask("--bound", "sqrt(2*r)") == (0, "proved", 0.01)
    assert ask("--psi", "t**2/2", "--epsilon", "0.05") == (0, "proved", 0.05)
    assert ask("--bound", "sqrt(1.9*r)") == (1, "refuted", None)
    status, verdict, reached = ask("--bound", "sqrt(2*r)", "--simplices", "200")
    assert (status, verdict) == (0, "not_refuted") and 0.01 < reached < 1


def test_a_bound_that_is_not_concave_is_proved_only_if_it_holds_on_mixtures():
    assert hb.check("logistic", 3, "sqrt(2*r) + 9*r**2", prove=True)["verdict"] == "proved"
    found = hb.check("constrained/hinge", 3, "max(r, 4*r - 1)", prove=True)
    assert found["verdict"] == "proved"
    loss = hb.loss("logistic")
    dented = Inequality.gamma_form(lambda r: np.where(r < 0.3, np.minimum(2 * r, 0.25) ** 0.5, 1))
    assert "not concave" in prove(loss, math.inf, dented.psi, calibrate(loss, 3), 0.01).reason


@pytest.mark.parametrize(
    "bound", ["min(sqrt(2*r), max(0, 1000 - r))", "sqrt(2*r)*min(1, abs(r-0.3)*200)"]
)
def test_a_bound_with_a_dip_is_not_proved(bound):
    assert hb.check("logistic", 2, bound, prove=True)["verdict"] != "proved"


def test_nothing_is_proved_from_a_least_risk_that_is_not_a_number(monkeypatch):
    loss = hb.loss("logistic")
    curve = calibrate(loss, 2)
    monkeypatch.setattr(
        "hbounds.calibration.simplices.minimal_conditional_risk",
        lambda loss, p, box: (math.nan * p[:, 0], p[:, 0]),
    )
    assert "not finite" in prove(loss, math.inf, lambda t: 1000 * t, curve, 0.01).reason


def test_a_bound_can_use_the_boxs_half_width_as_s():
    assert hb.check("max/hinge", 2, "r/min(1, 2*S)", box=0.25, prove=True)["verdict"] == "proved"
    assert hb.check("max/rho", 3, "r/min(1, 2.2*S)", box=0.25)["verdict"] == "refuted"


@pytest.mark.usefixtures("mine")
@pytest.mark.parametrize("family", ["max", "sum", "constrained"])
@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("hinge", "hinge"),
        ("squared", "sq_hinge"),
        ("soft", "logistic"),
        ("raised", "exp"),
        ("overflows", "logistic"),
    ],
)
def test_a_convex_auxiliary_gets_the_least_risk_of_its_built_in_twin(family, name, twin):
    loss = hb.loss(f"{family}/mine.py:{name}", declares="convex")
    for p in (
        [[0.5, 0.5], [0.9, 0.1], [1, 0]],
        [[0.4, 0.3, 0.2, 0.1], [0.7, 0.3, 0, 0], [0.25] * 4],
    ):
        p, box = torch.tensor(p * 3), torch.tensor([0, 0.3, math.inf]).repeat_interleave(3)
        lo, hi = hb.minimal_conditional_risk(loss, p, box)
        least, most = hb.minimal_conditional_risk(f"{family}/{twin}", p, box)
        terms = 1 if family == "max" else p.shape[1] - 1
        more = 2 * terms if name == "raised" else 0
        assert (lo <= most + more + 1e-12).all() and (hi >= least + more - 1e-12).all()
        assert (hi - lo).max() < 1e-7


@pytest.mark.usefixtures("mine")
def test_a_users_loss_is_proved_or_told_why_not():
    found = hb.check("constrained/mine.py:squared", 3, "sqrt(2*r)", prove=True)
    assert found["verdict"] == "proved" and "convex" in found["notes"][0]
    found = hb.check("sum/mine.py:sigmoid", 3, "10*r", prove=True)
    assert found["verdict"] == "not_refuted" and "not convex near" in found["notes"][0]
    assert "certified C*" in found["proof"]["reason"] and found["epsilon"] is None
    with pytest.raises(hb.InputError, match="declared convex, but is not near"):
        hb.loss("sum/mine.py:sigmoid", declares="convex")


def test_the_best_kappa_and_its_formula_are_those_of_the_sharp_theorems(tmp_path):
    found = hb.check("sum/sq_hinge", "2,3,5", plot=tmp_path / "curves.png")
    assert found["kappa"] == "(c+2)/4"
    assert [x["best_bound"]["kappa"] for x in found["checks"]] == pytest.approx(
        [1, 1.25, 1.75], 2e-3
    )
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    found = hb.check("mae", [2, 3, 4])
    assert (found["kappa"], found["checks"][0]["best_bound"]["form"]) == ("c", "kappa*r")
    assert hb.check("sum/hinge", 3)["best_bound"] is None


@pytest.mark.usefixtures("mine")
def test_a_loss_with_class_weights_is_consistent_for_those_weights_alone(capsys):
    assert "--target" in hb.check("mine.py:weighted", 3)["notes"][0]
    found = hb.check("mine.py:weighted", 3, target={"weights": [1, 5, 2]})
    assert (found["verdict"], found["floor"]) == ("not_refuted", 0)
    # At t = 5 the label is surely 1, and a tie with it costs 5 log 2.
    assert found["curve"][-1]["surrogate_regret"] == pytest.approx(5 * math.log(2), 1e-4)
    # Unweighted, labels 0 and 1 tie at p = (½, ½), where predicting 0 costs (5 − 1)/2.
    found = hb.check("logistic", 3, target={"weights": {1: 5}}, weighted=False)
    assert found["verdict"] == "refuted" and found["floor"] == pytest.approx(2, abs=0.02)
    costs = {"costs": [[0, 1, 4], [1, 0, 1], [10, 1, 0]]}
    found = hb.check("logistic", 3, "sqrt(2*r)", target=costs)
    exec(found["reproduce"])
    assert "Z·Γ(r/Z)" in found["notes"][0]
    t, r = map(float, capsys.readouterr().out.split())
    assert t > (2 * r) ** 0.5 and r == pytest.approx(found["witness"]["surrogate_regret"])
    assert hb.check("logistic", 3, "sqrt(2*19*r)", target=costs)["verdict"] == "not_refuted"
