import json
import math
import subprocess
import sys
from dataclasses import asdict
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
import torch
from torch.nn import functional

import hbounds as hb
from hbounds.calibration.best_bound import BestBound, kappa_formula
from hbounds.calibration.claims import Consistency, Inequality
from hbounds.calibration.curve import MAX_CLASSES, Curve, Point
from hbounds.calibration.refutation import confirmed, refute
from hbounds.calibration.search import QUICK, ZeroOneSearch, calibrate
from hbounds.losses.base import PlainLoss
from hbounds.losses.catalog import LOSSES
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting
from tests.convex import convex_risk

EXACT = {
    "sum/exp": lambda t: 1 - math.sqrt(1 - t**2),
    "logistic": lambda t: (1 + t) * math.log1p(t) / 2 + (1 - t) * math.log(1 - t or 1) / 2,
    "max/rho": lambda t: t,
}
PRINTED = {"sum/sq_hinge": 1, "constrained/sq_hinge": 1, "constrained/exp": 2}  # Γ = √(k·r)
FOR_ZERO_ONE = [name for name in LOSSES if not LOSSES[name].takes_priors]
INCONSISTENT = {"max/hinge", "max/sq_hinge", "max/exp", "max/logistic", "margin_hinge", "sum/hinge"}
INCONSISTENT |= {"average_top_k_hinge"}


@cache
def searched(name, c, box=math.inf):
    return ZeroOneSearch(hb.loss(name), c, box)


def cross_entropy(scores, labels):
    return functional.cross_entropy(scores, labels, reduction="none")


def solver_regrets(name, point, box=math.inf):
    """Both regrets of a point, by CVXPY alone."""
    p, h = np.array([point.p]), cp.Variable((1, len(point.p)))
    risk = convex_risk(name, h, p)
    limits = [cp.abs(h) <= min(box, 50)]
    if name.startswith("constrained"):
        limits.append(cp.sum(h) == 0)
    least = cp.Problem(cp.Minimize(risk), limits).solve(cp.CLARABEL)
    h.value = np.array([point.scores])
    predicted = max(range(p.size), key=lambda y: (point.scores[y], y))
    return p.max() - p[0, predicted], float(risk.value) - least


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("c", [2, 3, 10])
def test_curves_match_their_formulas_and_refute_a_bound_five_percent_too_strong(name, c):
    search, exact = searched(name, c), EXACT[name]
    for curve in (search.curve(), calibrate(hb.loss(name), c, quick=True)):
        for point, lowest in zip(curve.points, curve.envelope, strict=True):
            assert point.surrogate_regret == pytest.approx(exact(point.target_regret), rel=1e-4)
            assert lowest == pytest.approx(point.surrogate_regret, rel=1e-4)
        assert curve.exponent == pytest.approx(1 if name == "max/rho" else 2, abs=0.01)
        assert curve.floor == 0 and curve.certified
    t, r = zip(*((x.target_regret, x.surrogate_regret) for x in search.curve().points), strict=True)
    for between in np.linspace(0.05, 0.95, 181):
        assert np.interp(between, t, r) == pytest.approx(exact(between), rel=0.02)
    assert refute(search, Inequality.psi_form(exact)) is None
    witness = refute(search, Inequality.psi_form(lambda t: 1.05 * exact(t)))
    assert witness.surrogate_regret == pytest.approx(exact(witness.target_regret), rel=0.05)


@pytest.mark.parametrize("name", PRINTED)
@pytest.mark.parametrize("c", [2, 3, 10])
def test_three_printed_bounds_are_refuted_from_three_classes_as_cvxpy_confirms(name, c):
    claim = Inequality.gamma_form(lambda r: math.sqrt(PRINTED[name] * r))
    witness = refute(searched(name, c), claim)
    if c == 2:
        assert witness is None
        return
    t, r = solver_regrets(name, witness)
    assert (t, r) == pytest.approx((witness.target_regret, witness.surrogate_regret), abs=1e-6)
    assert t > math.sqrt(PRINTED[name] * r) + 0.005
    assert all(x == round(x, 4) for x in witness.p + witness.scores)


@pytest.mark.parametrize(
    "name", [*FOR_ZERO_ONE, "c_loss:T=0.01", "coherence:T=0.2", "max/rho:rho=3"]
)
@pytest.mark.parametrize("c", [3, 10])
def test_no_proved_bound_is_refuted_and_only_inconsistent_losses_have_a_floor(name, c):
    spec = LossSpec.parse(name)
    search = searched(name, c) if c == 3 else ZeroOneSearch(spec.build(), c, math.inf, QUICK)
    setting = Setting.in_box(c, spec.parameters, math.inf)
    for bound in results_for(spec.name, setting):
        if bound.standing(setting) == "proved" and not bound.obstacle(setting):
            assert confirmed(search, Inequality.gamma_form(bound.transform(setting))) is None
    assert (search.curve().floor > 0) == (name in INCONSISTENT)
    assert (confirmed(search, Consistency()) is not None) == (name in INCONSISTENT)


@pytest.mark.parametrize("c", [3, 10])
def test_the_repaired_bound_for_the_squared_hinge_sum_is_sharp(c):
    first = searched("sum/sq_hinge", c).curve().points[0]
    assert first.surrogate_regret / first.target_regret**2 == pytest.approx(4 / (c + 2), rel=0.01)


@pytest.mark.parametrize(("name", "floor"), [("max/hinge", 1 / 2), ("sum/hinge", 1 / 6)])
def test_an_inconsistent_loss_has_its_theorems_floor_from_three_classes(name, floor):
    search = searched(name, 3)
    assert search.curve().floor == pytest.approx(floor, abs=0.001)
    assert search.curve().exponent is None
    assert calibrate(hb.loss(name), 3, quick=True).floor == pytest.approx(floor, abs=0.01)
    t, r = solver_regrets(name, refute(search, Consistency()))
    assert t == pytest.approx(floor, abs=0.01) and r == pytest.approx(0, abs=1e-7)
    assert searched(name, 2).curve().floor == 0


@pytest.mark.parametrize(
    ("name", "box"), [("sum/hinge", math.inf), ("constrained/exp", 0.6), ("logistic", 0.3)]
)
def test_each_point_is_attained_within_the_box(name, box):
    points = calibrate(hb.loss(name), 4, box, quick=True).points
    assert [x.target_regret for x in points] == sorted({x.target_regret for x in points})
    for point in points:
        assert min(point.p) >= 0 and sum(point.p) == pytest.approx(1, abs=1e-12)
        assert max(map(abs, point.scores)) <= box + 1e-12
        t, r = solver_regrets(name, point, box)
        assert t >= point.target_regret - 1e-12
        assert r == pytest.approx(point.surrogate_regret, abs=1e-6)


@pytest.mark.parametrize("name", ["constrained/hinge", "sum/sq_hinge", "sum/rho", "gce"])
def test_no_random_point_lies_under_the_curve(name):
    loss, rng = hb.loss(name), np.random.default_rng(1)
    p = torch.tensor(rng.dirichlet(np.full(4, 0.5), 3000))
    scores = torch.tensor(rng.integers(-2, 3, (3000, 4)) * rng.choice([0.5, 1], (3000, 1)))
    t = p.amax(-1) - p.gather(-1, hb.predict(scores)[:, None])[:, 0]
    r = loss.conditional_risk(scores, p) - hb.minimal_conditional_risk(loss, p)[0]
    for point in searched(name, 4).curve().points:
        assert (r[t >= point.target_regret] >= point.surrogate_regret * (1 - 1e-3)).all()


def test_in_a_small_box_the_margin_losses_regret_is_2s_times_t():
    for point in calibrate(hb.loss("max/rho"), 3, box=0.2, quick=True).points:
        assert point.surrogate_regret == pytest.approx(0.4 * point.target_regret)


@pytest.mark.parametrize("c", [3, 20])
def test_a_loss_that_favours_one_label_has_the_floor_worked_by_hand(c):
    # Twice the weight makes the label tie with one that is twice as likely: p = (2/3, 1/3).
    loss = PlainLoss(lambda h, y: cross_entropy(h, y) * (1 + (y == 1)))
    curve = calibrate(loss, c, quick=True)
    assert curve.floor == pytest.approx(1 / 3, abs=0.01) and not curve.certified
    at_floor = next(x for x in curve.points if x.target_regret == curve.floor)
    assert hb.predict(torch.tensor(at_floor.scores, dtype=torch.float64)) == 1


@pytest.mark.parametrize("scale", [1e-9, 1e7])
def test_scaling_a_loss_scales_its_curve_and_makes_no_floor(scale):
    curve = calibrate(PlainLoss(lambda h, y: scale * cross_entropy(h, y)), 3, quick=True)
    assert curve.floor == 0
    assert curve.points[-1].surrogate_regret == pytest.approx(scale * math.log(2), rel=1e-6)


def test_a_poor_numerical_minimum_is_corrected_and_refutes_nothing():
    search = ZeroOneSearch(PlainLoss(cross_entropy), 3, math.inf, QUICK)
    flat = (0.0, 0.0, 0.0)
    search.points.append(Point(0.35, 0.0, (0.55, 0.25, 0.2), flat, False, flat))
    assert confirmed(search, Consistency()) is None
    divergence = sum(p * math.log(3 * p) for p in (0.55, 0.25, 0.2))
    assert search.points[-1].surrogate_regret == pytest.approx(divergence, abs=1e-12)
    assert search.curve().floor == 0


def test_a_bound_that_fails_only_below_the_grid_is_refuted():
    # t²/2 < t/10000 needs t < 0.0002.
    witness = refute(
        ZeroOneSearch(hb.loss("logistic"), 3, math.inf), Inequality.gamma_form(lambda r: 1e4 * r)
    )
    assert 0 < witness.target_regret < 2e-4


def test_the_running_minimum_and_its_envelope_match_a_case_worked_by_hand():
    found = [(0.25, 0.5), (0.5, 0.4), (0.5, 0.9), (0.75, 0.45), (1.0, 1.0)]
    curve = Curve.through(Point(t, r, (t,), ()) for t, r in found)
    assert [x.surrogate_regret for x in curve.points] == [0.4, 0.4, 0.45, 1.0]
    assert curve.points[0].p == (0.5,)
    assert curve.envelope == pytest.approx((0.15, 0.3, 0.45, 1.0))


def test_a_curve_is_the_same_each_time_and_after_json():
    curve = calibrate(hb.loss("sum/hinge"), 4)
    assert curve == calibrate(hb.loss("sum/hinge"), 4)
    assert Curve.from_json(json.loads(json.dumps(asdict(curve), allow_nan=False))) == curve


@pytest.mark.parametrize(
    ("kappas", "formula"),
    [
        ((2, 2, 2), "2"),
        ((3, 5, 9), "2*c-1"),
        ((1, 1.5, 2.5), "c/2"),
        ((1.004, 1.25, 1.745), "(c+2)/4"),
        ((4, 9, 25), None),
    ],
)
def test_kappa_gets_a_formula_only_if_it_is_a_line_in_the_classes(kappas, formula):
    bounds = {c: BestBound("kappa*r", kappa) for c, kappa in zip((2, 3, 5), kappas, strict=True)}
    assert kappa_formula(bounds) == formula


def test_a_stored_curve_is_read_without_torch():
    code = "import sys, hbounds.calibration.curve; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_hundred_classes_are_searched_and_more_are_refused():
    last = calibrate(hb.loss("mae"), MAX_CLASSES, quick=True).points[0]
    assert last.surrogate_regret == pytest.approx(last.target_regret / MAX_CLASSES)
    with pytest.raises(hb.InputError, match=f"2 to {MAX_CLASSES}"):
        calibrate(hb.loss("mae"), MAX_CLASSES + 1)
