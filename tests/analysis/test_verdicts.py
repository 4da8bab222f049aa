import itertools
import math

import pytest
import torch

import hbounds as hb
from hbounds.analysis.judged_model import JudgedModel
from hbounds.analysis.regret_split import Split
from hbounds.analysis.verdicts import judge
from hbounds.attacks.threat import Threat
from hbounds.core.interval import Interval
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.spec import LossSpec
from hbounds.theory.loss_choice import LossChoice
from tests.models import NORMS, measured, normal, random_model, stack_of

NO_GAPS = Interval.exact(0.0), Interval.exact(0.0)


def verdicts(choice, model, on, gaps=NO_GAPS, unknown_cause=""):
    found = measured(model, choice.spec.build(), on)
    setting = found.setting(on.p.shape[1], choice.spec.parameters, on.hypothesis, on.threat.gamma)
    general = [bound for bound in choice.results(setting) if bound.general]
    splits = [Split(gap, gap, gap, 0.0, gap.hi, gap.hi) for gap in gaps]
    judged = JudgedModel(found, *splits, choice.spec.build().minimum_source, unknown_cause)
    rows = judge(general, setting, judged)
    return [row for row in rows if row.verdict != "not_applicable"]


@pytest.mark.parametrize("name", ["max/rho", "sum/rho:rho=0.2", "constrained/rho:rho=0.1"])
@pytest.mark.parametrize("hypothesis", [Linear(), Linear(1, 0.3), Linear(1, 0), Relu(4, 2, 0.2, 2)])
@pytest.mark.parametrize("norm", NORMS)
def test_adversarial_bounds_hold_at_every_point_for_random_members(name, hypothesis, norm):
    choice = LossChoice(LossSpec.parse(name))
    x, p = 0.4 * normal(60, 2), (3 * normal(60, 3, seed=1)).softmax(-1)
    for seed, radii in enumerate([None, torch.tensor([0.0, 1.0]).double()]):
        model = random_model(hypothesis, 2, 3, norm, choice.spec.zero_sum, seed)
        rows = verdicts(choice, model, Distribution(x, p, hypothesis, Threat(norm, 0.15, radii)))
        assert bool(rows) == (hypothesis.B > 0 or name == "max/rho")
        assert all((row.verdict, row.premise) == ("holds", "holds") for row in rows)


@pytest.mark.parametrize("name", ["max/rho", "max/hinge", "sum/rho", "sum/exp", "constrained/rho"])
@pytest.mark.parametrize("x", [0.1, 0.75])
def test_the_adversarial_minimum_contains_a_lattice_of_one_dimensional_models(name, x):
    """With W = 0.5 and B = 0.125; at ρ-margin losses the ball's ends and ties are all sampled."""
    loss, p = hb.loss(name), torch.tensor([[0.15, 0.8, 0.05]]).double()
    w, b = (
        torch.tensor(list(itertools.product([-s, -s / 2, 0, s / 2, s], repeat=3))).double()
        for s in (0.5, 0.125)
    )
    if loss.zero_sum:
        w, b = w[w.sum(-1) == 0], b[b.sum(-1) == 0]
    ball = torch.linspace(x - 0.25, x + 0.25, 21).double()[:, None, None, None]
    best = float((loss.for_each_label(ball * w[:, None] + b).amax(0) @ p[0]).min())
    on = Distribution(torch.tensor([[x]]).double(), p, Linear(0.5, 0.125), Threat(2.0, 0.25))
    lo, hi = (float(end[0]) for end in on.minimum(loss))
    assert lo - 1e-7 <= best <= hi + 1e-7
    assert name != "max/rho" or lo == hi == pytest.approx(best)


@pytest.mark.parametrize(
    ("x", "gamma", "least"), [(0.0, 0.0, 0.9), (0.5, 0.0, 0.4), (0.1, 0.2, 1.0), (0.5, 0.2, 0.4)]
)
def test_without_a_bias_the_target_s_minimum_is_that_of_lemmas_3_and_11(x, gamma, least):
    p, hypothesis = torch.tensor([[0.6, 0.3, 0.1]]).double(), Linear(B=0)
    model = stack_of(hypothesis, weight=[[1], [0], [0]], bias=[0, 0, 0])
    on = Distribution(torch.tensor([[x]]).double(), p, hypothesis, Threat(2.0, gamma))
    target = measured(model, None, on).target
    assert [*target.minimum, *target.risk] == pytest.approx([least] * 4)


def tied_at_one_point(choice, gaps=NO_GAPS, scores=(0, 0, 0), unknown_cause=""):
    p = torch.tensor([[1 / 2, 1 / 3, 1 / 6]], dtype=torch.float64)
    on = Distribution(torch.ones(1, 1).double(), p, Linear(), Threat(2.0, 0.0))
    return verdicts(
        choice, stack_of(Linear(), weight=[[0]] * 3, bias=scores), on, gaps, unknown_cause
    )


def test_the_bound_on_the_estimation_error_is_gamma_less_the_target_s_gap():
    gaps = Interval(0.01, 0.02), Interval.exact(0.0)
    printed, repaired, _ = tied_at_one_point(LossChoice(LossSpec("constrained/sq_hinge")), gaps)
    assert (printed.verdict, printed.psi_verdict, repaired.verdict) == (
        "violated",
        "violated",
        "holds",
    )
    allowed = math.sqrt(4 / 47)
    assert tuple(printed.error_bound) == pytest.approx((allowed - 0.02, allowed - 0.01))
    assert printed.tightness == pytest.approx(1 / 3 / allowed) and not printed.vacuous


def test_a_bound_made_wrong_is_violated_and_epsilon_can_mend_it():
    wrong = [
        tied_at_one_point(LossChoice(LossSpec("sum/exp"), None, "sqrt(r/2)", e))[-1]
        for e in (0, 0.2)
    ]
    assert [(row.variant, row.verdict) for row in wrong] == [
        ("user", "violated"),
        ("user", "holds"),
    ]


@pytest.mark.parametrize(
    ("gap", "score", "unknown_cause", "cause"),
    [
        ((0.06, 0.13), 0, "", "gap"),
        ((0.05, 0.053), -0.15, "", "gap"),  # the best member's bound is a little below vacuous
        ((0.01, 0.02), 0, "", "training"),
        ((0.01, 0.05), 3, "", "training"),
        ((0.06, 0.07), 3, "", "gap and training"),
        ((0.01, 0.13), 0, "no fit", "no fit"),
        ((0.0, 0.02), 0, "no fit", "training"),
    ],
)
def test_a_vacuous_bound_blames_the_part_of_the_regret_that_makes_it_so(
    gap, score, unknown_cause, cause
):
    """No regret is above ½ − ⅙, which √(2r) reaches at r = 1/18. At h = 0, r is 0.135."""
    gaps, scores = (NO_GAPS[0], Interval(*gap)), (0, 0, score)
    row, _ = tied_at_one_point(LossChoice(LossSpec("sum/exp")), gaps, scores, unknown_cause)
    assert row.vacuous and row.vacuous_because == cause


@pytest.mark.parametrize("hypothesis", [Linear(B=0), Relu(6, B=0)])
@pytest.mark.parametrize("clip", [None, torch.tensor([[0.0] * 3, [1.0] * 3]).double()])
def test_without_a_bias_nothing_is_robust_where_the_ball_holds_the_origin(hypothesis, clip):
    x, p = 0.3 * normal(200, 3).sigmoid(), normal(200, 2, seed=1).softmax(-1)
    on = Distribution(x, p, hypothesis, Threat(math.inf, 0.3, clip=clip))
    for seed in range(6):
        found = measured(random_model(hypothesis, 3, 2, seed=seed), None, on)
        assert (*found.target.risk, *found.target.regret) == (1, 1, 0, 0)


def test_a_risk_that_is_nan_decides_nothing(tmp_path):
    (tmp_path / "m.py").write_text(
        "def f(h, y):\n    return 1 - (h.exp() / h.exp().sum(1, keepdim=True))[range(len(y)), y]\n"
        "def least(p):\n    return 1 - p.amax(-1)\n"
    )
    choice = LossChoice(LossSpec.parse(f"{tmp_path}/m.py:f", minimal_risk="least"), bound="c*r")
    model = stack_of(Linear(), weight=[[0], [0]], bias=[900, 901])
    x, p = torch.zeros(1, 1).double(), torch.tensor([[1.0, 0]]).double()
    (row,) = verdicts(choice, model, Distribution(x, p, Linear(), Threat(2.0, 0.0)))
    assert (row.verdict, *row.error_bound) == ("undecided", 0, math.inf)
    assert "NaN" in row.reason
