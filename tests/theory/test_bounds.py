import math

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.core.interval import Interval
from hbounds.losses.catalog import LOSSES
from hbounds.losses.minimal_risk.numerical import into_box
from hbounds.losses.spec import LossSpec
from hbounds.theory.bounds import BOUNDS, results_for
from hbounds.theory.expression import parse_bound
from hbounds.theory.general import GammaForm, Power, PsiForm, root
from hbounds.theory.setting import Setting

CLEAN = [n for n in LOSSES if any(b.transform for b in results_for(n, Setting(3)))]
CLEAN.remove("logit_adjusted")  # its bound is on another target: see test_logit_adjusted.py
CLEAN += ["max/rho:rho=3", "sum/rho:rho=0.1", "c_loss:T=0.1,u=2", "c_loss:T=5", "coherence:T=0.2"]


def regrets(loss, c, box, one_hot, rng):
    """Near ties and near the simplex's faces, where bounds fail if they do."""
    p = np.concatenate([rng.dirichlet(np.full(c, a), 60) for a in (0.05, 0.5, 5)])
    p = torch.tensor(np.eye(c)[p.argmax(1)] if one_hot else p)
    scores = p.clamp(min=1e-4).log() * torch.tensor(rng.choice([0, 0.1, 0.5, 1], (180, 1)))
    scores += torch.tensor(rng.normal(size=(180, c)) * rng.choice([1e-3, 0.3, 2], (180, 1)))
    top = scores.topk(2)
    scores[::2] = scores.scatter(1, top.indices[:, 1:], top.values[:, :1] + 1e-9)[::2]
    scores = into_box(scores - scores.mean(-1, keepdim=True), scores.new_tensor(box), loss.zero_sum)
    target = p.amax(-1) - p.gather(1, hb.predict(scores)[:, None])[:, 0]
    surrogate = loss.conditional_risk(scores, p) - hb.minimal_conditional_risk(loss, p, box)[1]
    return Interval.exact(target.numpy()), Interval.exact(surrogate.clamp(min=0).numpy())


@pytest.mark.parametrize("name", CLEAN)
def test_no_proved_bound_fails_on_random_points(name):
    spec, rng, judged = LossSpec.parse(name), np.random.default_rng(0), 0
    for c, box in [(2, math.inf), (3, math.inf), (30, math.inf), (3, 0.2), (4, 3.0), (30, 29.0)]:
        setting = Setting(c, spec.parameters, False, box, box, box, realizable=True)
        for bound in results_for(spec.name, setting):
            if bound.standing(setting) == "proved" and not bound.obstacle(setting):
                found = regrets(spec.build(), c, box, bound.source == "Theorem 9", rng)
                transform = bound.transform(setting)
                for form in (GammaForm(transform), PsiForm(transform.inverse)):
                    assert form.premise(*found).verdict == "holds", (bound.source, c, box)
                    assert form.conclusion(*(part.mean() for part in found)).verdict == "holds"
                judged += 1
    assert judged >= 3


def test_the_same_random_points_violate_a_bound_that_is_too_strong():
    found = regrets(hb.loss("sum/exp"), 3, math.inf, False, np.random.default_rng(0))
    assert GammaForm(root(1.5)).premise(*found).verdict == "violated"


@pytest.mark.parametrize(
    ("target", "surrogate", "verdict"),
    [
        ((0.1, 0.2), (0.04, 0.09), "holds"),
        ((0.31, 0.4), (0.04, 0.09), "violated"),
        ((0.1, 0.21), (0.04, 0.09), "undecided"),
        ((0.9, 0.9), (0.0, math.inf), "undecided"),
    ],
)
def test_a_verdict_on_intervals_is_undecided_unless_their_ends_settle_it(
    target, surrogate, verdict
):
    for form in (GammaForm(root(1)), PsiForm(root(1).inverse)):
        assert form.conclusion(Interval(*target), Interval(*surrogate)).verdict == verdict


def test_epsilon_forgives_small_target_regrets():
    target, surrogate = Interval.exact(np.array([0.1, 0.5])), Interval.exact(np.array([0.0, 0.5]))
    for form in (GammaForm, PsiForm):
        assert form(Power(1)).premise(target, surrogate).verdict == "violated"
        assert form(Power(1)).conclusion(target.mean(), surrogate.mean()).verdict == "violated"
        assert form(Power(1), 0.1).premise(target, surrogate).verdict == "holds"
        assert form(Power(1), 0.1).conclusion(target.mean(), surrogate.mean()).verdict == "holds"


def test_the_pointwise_bound_is_the_mean_before_jensen():
    assert GammaForm(root(1)).pointwise_bound(np.array([0, 0.25, 9])) == 0.5


@pytest.mark.parametrize(
    ("loss", "setting", "applying"),
    [
        ("sum/exp", Setting(3), ["Theorem 23", "Comp-sum bound"]),
        ("sum/exp", Setting.in_box(3, {}, 100), []),
        ("sum/exp", Setting(3, adversarial=True), ["Theorem 14"]),
        ("sum/rho", Setting.in_box(5, {"rho": 1}, 2), ["Theorem 24"]),
        ("sum/rho", Setting.in_box(5, {"rho": 1}, 1.9), []),
        ("constrained/rho", Setting.in_box(5, {"rho": 1}, 3.9), []),
        ("constrained/rho", Setting(5, {"rho": 1}, True, 4, 9, 9), ["Theorem 17"]),
        ("constrained/rho", Setting(5, {"rho": 1}, True, 3, 9, 9), []),
        ("max/hinge", Setting(3), ["Theorem 6"]),
        ("max/hinge", Setting(2, realizable=True), ["Theorem 9"]),
        ("sum/sq_hinge", Setting(2), ["Theorem 22"]),
        ("sum/sq_hinge", Setting(3), ["Theorem 22", "Theorem 22"]),
        ("sum/mine.py:hinge", Setting(3, adversarial=True), []),
    ],
)
def test_a_result_applies_only_where_its_conditions_are_met(loss, setting, applying):
    assert [b.source for b in results_for(loss, setting) if not b.obstacle(setting)] == applying


def test_theorem_7_divides_by_the_origins_range_and_its_sharper_form_by_the_datas():
    setting = Setting(3, {"rho": 2}, False, 0.25, 0.5, 0.5)
    found = {b.variant: b.transform(setting)(0.1) for b in results_for("max/rho", setting)[:2]}
    assert found == pytest.approx({"printed": 0.4, "sharper": 0.2})


def test_exactly_three_printed_bounds_are_refuted_and_only_from_three_classes():
    refuted = [[b.source for b in BOUNDS if b.standing(Setting(c)) == "refuted"] for c in (2, 3)]
    assert refuted == [[], ["Theorem 22", "Theorem 26", "Theorem 27"]]


def test_an_expression_is_evaluated_with_the_losses_parameters():
    assert parse_bound("min(1, sqrt(2*r/T)) + c^0 - 1", {"T": 0.5, "c": 3})(0.01) == pytest.approx(
        0.2
    )


@pytest.mark.parametrize(
    "text",
    ["__import__('os').getcwd()", "r.real", "[r]", "tau*r", "1/r", "log(r)", "2r", "-" * 400],
)
def test_text_that_is_not_a_non_decreasing_arithmetic_expression_is_refused(text):
    with pytest.raises(hb.InputError):
        parse_bound(text, {"c": 3})
