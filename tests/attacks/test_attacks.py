"""Attacks against foolbox, certificates, and maxima that are known by hand."""

import math

import foolbox
import pytest
import torch

import hbounds as hb
from hbounds.api.loading import Model
from hbounds.attacks.bfloat16 import bfloat16_probe
from hbounds.attacks.pgd import Goal, Worst, adaptive_pgd, pgd
from hbounds.attacks.random_search import random_search
from hbounds.attacks.threat import Threat
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.norms import BALLS
from hbounds.hypotheses.sets import Linear, Relu
from tests.models import (
    NORMS,
    TERMWISE,
    digits,
    digits_models,
    measured,
    normal,
    random_model,
    stack_of,
)

GAMMAS = {math.inf: 0.1, 2.0: 0.1, 1.0: 0.06}
NAMES = ("max/hinge", "sum/sq_hinge")


def error(model, x, p, threat, **settings):
    distribution = Distribution(x, p, model.hypothesis, threat)
    return measured(model, None, distribution, EvaluationSettings(**settings)).target.risk


@pytest.mark.parametrize("norm", NORMS)
def test_the_attack_finds_at_least_what_foolbox_does_at_equal_steps(norm):
    model, (_, _, x, p) = digits_models("relu", NAMES, GAMMAS[norm], norm)[0], digits(norm)
    attack = {math.inf: "LinfPGD", 2.0: "L2PGD", 1.0: "SparseL1DescentAttack"}[norm]
    peer = getattr(foolbox.attacks, attack)(steps=20, rel_stepsize=0.125)
    torch.manual_seed(0)
    wrapped = foolbox.PyTorchModel(Model(model).eval(), (-9, 9), "cpu")
    theirs = float(peer(wrapped, x.float(), p.argmax(1), epsilons=GAMMAS[norm])[2].double().mean())
    ours = error(model, x, p, Threat(norm, GAMMAS[norm]), attack_steps=20, certify=False)
    assert ours.lo >= theirs - 1e-12 and theirs > 0.1 and ours.hi == 1


@pytest.mark.parametrize("norm", NORMS)
def test_on_digits_the_interval_is_under_a_point_wide_and_the_attack_is_near_it(norm):
    (_, _, x, p), threat = digits(norm), Threat(norm, GAMMAS[norm])
    for model in (digits_models("relu", NAMES, threat.gamma, norm)[i] for i in range(2)):
        certified = error(model, x, p, threat)
        assert certified.hi - certified.lo <= 0.01
        assert error(model, x, p, threat, certify=False).lo >= certified.lo - 0.015


@pytest.mark.parametrize("change", ["scaled", "shifted"])
def test_scores_scaled_or_shifted_by_1000_hide_no_error(change):
    model, (_, _, x, p) = digits_models("relu", NAMES, 0.1)[0], digits()
    weight, bias, outer = (model.parameters[name][0] for name in ("weight", "bias", "outer"))
    if change == "scaled":
        other = stack_of(Relu(32), weight=weight, bias=bias, outer=1000 * outer)
    else:  # through one more unit, which is always 1
        pad = torch.nn.functional.pad
        parameters = {"weight": pad(weight, (0, 0, 0, 1)), "bias": pad(bias, (0, 1), value=1)}
        other = stack_of(Relu(33), outer=pad(outer, (0, 1), value=1000), **parameters)
    before, after = (
        error(m, x, p, Threat(math.inf, 0.1), certify=False).lo for m in (model, other)
    )
    assert after >= before - 1e-12


@pytest.mark.parametrize("certify", [False, True])
def test_the_error_never_falls_as_gamma_grows(certify):
    model, (_, _, x, p) = digits_models("relu", NAMES, 0.1)[0], digits()
    gammas = (0, 0.01, 0.05, 0.1, 0.11, 0.3)
    found = [error(model, x, p, Threat(math.inf, gamma), certify=certify).lo for gamma in gammas]
    assert found == sorted(found) and found[0] < 0.05 and found[-1] > 0.9


def test_two_restarts_that_fool_disjoint_halves_fool_all():
    worst = Worst.unseen(torch.zeros(4, 1))
    worst.offer_(torch.full((4, 1), 1.0), torch.tensor([1.0, 1, -1, -1]))
    worst.offer_(torch.full((4, 1), 2.0), torch.tensor([-1.0, -1, 1, 1]))
    assert worst.value.tolist() == [1] * 4 and worst.z.flatten().tolist() == [1, 1, 2, 2]


def test_nothing_is_clamped_to_a_pixel_range_unasked():
    model = stack_of(Linear(), weight=[[-1, 0], [0, 0]], bias=[-0.25, 0])
    x, p = torch.tensor([[-0.5, 0.3]]).double(), torch.tensor([[1.0, 0]]).double()
    assert [error(model, x, p, Threat(math.inf, g)).hi for g in (0, 0.2, 0.25)] == [0, 0, 1]


@pytest.mark.parametrize("c", [2, 3])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("hypothesis", [Linear(), Relu(3)])
def test_every_loss_is_attacked_at_two_and_three_classes(c, norm, hypothesis):
    x, p = normal(8, 2), normal(8, c, seed=1).softmax(-1)
    for loss in map(hb.loss, TERMWISE):
        model = random_model(hypothesis, 2, c, norm, loss.zero_sum)
        distribution = Distribution(x, p, hypothesis, Threat(norm, 0.5))
        risk = measured(
            model, loss, distribution, EvaluationSettings(attack_steps=3)
        ).surrogate.risk
        assert (
            loss.conditional_risk(distribution.scores(model)[0], p).mean()
            < risk.lo
            <= risk.hi
            < math.inf
        )


def test_a_flat_loss_does_not_hide_errors_from_the_attack():
    model, (_, _, x, p) = digits_models("relu", NAMES, 0.1)[0], digits()
    distribution = Distribution(x, p, model.hypothesis, Threat(math.inf, 0.1))
    found = measured(
        model, hb.loss("max/rho", rho=1e-3), distribution, EvaluationSettings(certify=False)
    )
    assert found.surrogate.risk.lo >= found.target.risk.lo > 0.15


@pytest.mark.parametrize("clip", [None, torch.tensor([[0.0], [1.0]]).expand(2, 64)])
def test_the_half_precision_attack_is_as_strong_as_the_plain_one(clip):
    model, loss = digits_models("relu", NAMES, 0.1)[1].to(torch.float32), hb.loss(NAMES[1])
    x, one_hot_labels = (part.float()[None] for part in digits()[2:])
    ball = Threat(math.inf, 0.1, clip=clip).ball(x)
    start = ball.random_start(torch.rand(x.shape, generator=torch.Generator().manual_seed(0)))

    def ascent(scores):
        return loss.ascent(scores, one_hot_labels)

    plain = pgd(model.perturbed_scores(x, None), ascent, ball, start, 10)
    coarse = pgd(bfloat16_probe(model, x, Threat(math.inf, 0.1)), ascent, ball, start, 10)
    assert coarse.dtype == torch.float32 and not torch.equal(coarse, plain)
    assert torch.equal(ball.project(coarse.clone()), coarse)
    expected, found = (
        float(loss.on_one_hot(model.scores(x + z), one_hot_labels).mean()) for z in (plain, coarse)
    )
    assert found == pytest.approx(expected, rel=0.01)


def quadratic_probe(peak):
    """A model with the one score −‖z − peak‖²."""

    def perturbed_scores(z):
        score = -(z - peak).square().sum(-1, keepdim=True)
        return score, lambda score_gradient: -2 * score_gradient * (z - peak)

    return perturbed_scores


def test_pgd_crosses_the_whole_ball_and_leaves_its_start_as_it_was():
    ball = BALLS[math.inf](0.1)
    start = torch.tensor([[-0.1, 0.1]])
    last = pgd(quadratic_probe(torch.tensor([5.0, -5.0])), torch.ones_like, ball, start, 10)
    assert torch.equal(last, torch.tensor([[0.1, -0.1]]))
    assert torch.equal(start, torch.tensor([[-0.1, 0.1]]))


def test_adaptive_pgd_finds_a_maximum_inside_the_ball():
    peaks = 0.3 * normal(200, 3).tanh()
    goal = Goal(lambda scores, _: scores[..., 0], lambda scores, _: torch.ones_like(scores))
    start = torch.zeros_like(peaks)
    worst = adaptive_pgd(quadratic_probe(peaks), goal, peaks, BALLS[2.0](1.0), start, 20)
    assert (worst.z - peaks).norm(dim=1).max() < 0.01  # equal steps would be 0.125 long


def test_random_search_finds_the_vertex_that_maximizes_a_linear_function():
    weights = normal(20, 12)
    generator = torch.Generator().manual_seed(0)
    worst = random_search(
        lambda z: (weights * z).sum(-1), BALLS[math.inf](0.1), weights, 400, generator
    )
    torch.testing.assert_close(worst.z, 0.1 * weights.sign())


def test_a_row_with_several_offers_keeps_the_best():
    worst = Worst(torch.zeros(3, 1), torch.tensor([0.0, 5.0, 0.0]))
    offers = Worst(torch.tensor([[1.0], [2.0], [3.0]]), torch.tensor([4.0, 3.0, 2.0]))
    worst.offer_at_(torch.tensor([0, 1, 0]), offers)
    assert worst.value.tolist() == [4, 5, 0]
    assert worst.z.flatten().tolist() == [1, 0, 0]
