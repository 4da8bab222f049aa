"""The set bound against grids of members, whose risks are found by brute force."""

import itertools
import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class import meeting_points
from hbounds.best_in_class.convex_fit import can_certify, certified_fit
from hbounds.best_in_class.frontier import worst_members
from hbounds.best_in_class.mixed_attacks import mixed_fits
from hbounds.best_in_class.set_bound import extended, set_bound
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.auxiliaries import ConvexPlainAuxiliary
from hbounds.losses.catalog import FAMILIES
from hbounds.losses.minimal_risk.lagrangian import lagrangian_minimum
from hbounds.targets.base import ZERO_ONE, Target
from tests.convex import CONVEX, convex_risk
from tests.models import NORMS, normal, random_model

WEIGHTS = Target.of_weights("weights", [0.5, 3.0, 1.0])
OWN = {
    f"{family}/own": build(ConvexPlainAuxiliary(lambda t: (1 - t).relu() ** 1.5 + (-t).relu()))
    for family, build in FAMILIES.items()
}
NAMES = [*CONVEX, "comp_sum:tau=0.5", *OWN]


def problem(features, hypothesis, threat, hard=False, target=ZERO_ONE, weighted=False, classes=3):
    x = (1.5 * normal(14, features, seed=features)).sigmoid()
    slopes = torch.tensor([[-11.0, 11, 0], [-3, -3, 6]]).double()[:features, :classes]
    p = ((x - 0.5) @ slopes + 0.7 * normal(14, classes, seed=2)).softmax(-1)
    p = torch.eye(classes).double()[p.argmax(-1)] if hard else p
    return Distribution(x, p, hypothesis, threat, target, weighted)


def certificate(loss, on):
    if can_certify(loss, on):
        return certified_fit(loss, on)
    start = random_model(on.hypothesis, on.x.shape[1], on.outputs, on.threat.norm, loss.zero_sum)
    return mixed_fits([loss], on, start, 2000)[0]


def members_around(best, loss, on):
    """A lattice over the whole set, and ever finer clouds around its best member."""
    theta = torch.cat([best.parameters["weight"][0], best.parameters["bias"].T], 1)
    sizes = torch.tensor([on.hypothesis.W] * on.x.shape[1] + [min(on.hypothesis.B, 5)])
    steps = round(3000 ** (1 / theta.numel()))
    lattice = torch.tensor([*itertools.product(np.linspace(-1, 1, steps), repeat=theta.numel())])
    noise = normal(3000, *theta.shape) * torch.logspace(-2.5, 0.5, 3000)[:, None, None]
    far = theta + torch.eye(theta.shape[1])[-1] * 1e4 * normal(20, len(theta), 1)
    all_of = torch.cat([theta[None], theta + noise, far, lattice.view(-1, *theta.shape) * sizes])
    tensors = {"weight": all_of[..., :-1], "bias": all_of[..., -1]}
    flags = [loss.zero_sum] * len(all_of)
    return type(best).of(on.hypothesis, on.threat.norm, tensors, flags).exactly_inside()


def brute_risks(members, loss, on):
    """The target's and the surrogate's, over the edge of each ball."""
    count = 1 if not on.threat.gamma else 2 if on.x.shape[1] == 1 else 8
    count *= 12 if on.threat.norm == 2 and count == 8 else 1
    angles = torch.arange(count).double() * 2 * math.pi / count + 0.3
    directions = torch.stack([angles.cos(), angles.sin()], 1)[:, : on.x.shape[1]]
    worst, stands = -math.inf, True
    for direction in directions:
        x = on.threat.moved(on.x, on.threat.ball(on.x).steepest(direction.expand_as(on.x)))
        scores = members.scores(x.expand(len(members), -1, -1))
        worst = loss.for_each_label(scores).clamp(min=worst)
        top = scores == scores.amax(-1, keepdim=True)
        last = torch.nn.functional.one_hot(hb.predict(scores), on.outputs) > 0
        stands = stands & (top & (top.sum(-1, keepdim=True) == 1) if on.threat.gamma else last)
    target = on.target.stake(on.p) - (on.target.gain(on.p) * stands).sum(-1)
    surrogate = (worst.where(on.mass > 0, 0.0) * on.mass).sum(-1)
    return target.mean(1).numpy(), surrogate.mean(1).numpy()


def excess(loss, on, change=lambda certificate: certificate):
    """How far the worst member is above the bound; and the bound at the best, over the worst."""
    fit = certificate(loss, on)
    bound = set_bound(loss, on, change(fit.certificate))
    target, surrogate = brute_risks(members_around(fit.model, loss, on), loss, on)
    return (target - bound(surrogate + 1e-9)).max(), bound(surrogate[0]) / target.max()


def clip(features):
    return torch.tensor([[0.1] * features, [0.9] * features]).double()


# Each takes the number of features and a norm.
PROBLEMS = {
    "soft": lambda d, norm: problem(d, Linear(6), Threat(norm, 0.0)),
    "hard, bounded biases": lambda d, norm: problem(d, Linear(3, 0.4), Threat(norm, 0.0), True),
    "weighted": lambda d, norm: problem(d, Linear(9, 0), Threat(norm, 0.0), False, WEIGHTS, True),
    "attacked": lambda d, norm: problem(d, Linear(9), Threat(norm, 0.04)),
    "clipped": lambda d, norm: problem(d, Linear(5, 1), Threat(norm, 0.05, clip=clip(d)), True),
    "attacked, unweighted": lambda d, norm: problem(
        d, Linear(9), Threat(norm, 0.03), False, WEIGHTS
    ),
    "attacked, two classes": lambda d, norm: problem(d, Linear(4), Threat(norm, 0.06), classes=2),
}


@pytest.mark.parametrize(("place", "name"), list(enumerate(NAMES)))
@pytest.mark.parametrize("turn", range(3))
def test_no_member_is_above_it(place, name, turn):
    """Each loss meets every norm and both dimensions, in problems with and without an adversary."""
    kind = [*PROBLEMS][(place + 2 * turn) % len(PROBLEMS)]
    on = PROBLEMS[kind](1 + (place + turn) % 2, NORMS[(place + turn) % 3])
    assert excess(OWN.get(name) or hb.loss(name), on)[0] <= 0


@pytest.mark.parametrize("kind", ["soft", "attacked"])
@pytest.mark.parametrize("name", ["logistic", "max/exp", "constrained/exp", "sum/own"])
def test_it_says_much_and_broken_multipliers_are_caught(name, kind):
    loss, on = OWN.get(name) or hb.loss(name), PROBLEMS[kind](1, 2.0)
    assert excess(loss, on)[1] < 0.75
    assert (
        excess(
            loss, on, lambda certificate: replace(certificate, support=certificate.support - 0.02)
        )[0]
        > 0
    )
    more = 0.1 * (1 - torch.eye(3))
    assert (
        excess(
            loss,
            on,
            lambda certificate: replace(
                certificate, multipliers=0.8 * certificate.multipliers + more
            ),
        )[0]
        > 0
    )


def test_a_certificate_of_some_points_gives_a_bound_for_all():
    loss, on = hb.loss("logistic"), PROBLEMS["weighted"](1, 2.0)
    fit = certified_fit(loss, on[:11])
    bound = extended(set_bound(loss, on[:11], fit.certificate), on[:11], on)
    target, surrogate = brute_risks(members_around(fit.model, loss, on), loss, on)
    assert (target <= bound(surrogate)).all() and bound(surrogate[0]) < on.target.stake(on.p).mean()


@pytest.mark.parametrize("name", ["sum/hinge", "max/hinge", "constrained/sq_hinge", "logistic"])
def test_a_lagrangian_minimum_with_a_label_on_top_against_cvxpy(name):
    loss, p, top = hb.loss(name), normal(6, 4).softmax(-1), torch.arange(6) % 4
    with torch.enable_grad():
        start = normal(6, 4, seed=1).requires_grad_()
        linear_term = 0.9 * torch.autograd.grad(loss.conditional_risk(start, p).sum(), start)[0]
    ends = lagrangian_minimum(
        loss, p, linear_term, start.detach(), 50.0, lambda ends: ends.upper - ends.lower > 1e-5, top
    )
    for row in range(6):
        s = cp.Variable((1, 4))
        value = convex_risk(name, s, p[row, None].numpy()) - s[0] @ linear_term[row].numpy()
        limits = [s <= s[0, int(top[row])], cp.sum(s) == 0, cp.abs(s) <= 50]
        best = cp.Problem(cp.Minimize(value), limits).solve(cp.CLARABEL)
        assert best - 3e-3 <= ends.lower[row] <= best + 1e-6 <= ends.upper[row] + 2e-6


@pytest.mark.parametrize("name", ["logistic", "sum/hinge", "constrained/sq_hinge", "max/own"])
@pytest.mark.parametrize("weighted", [False, True])
def test_at_meeting_points_it_holds_for_any_function_on_a_line(name, weighted):
    """Functions that are linear between 200 knots, trained and then disturbed."""
    loss, gamma = OWN.get(name) or hb.loss(name), 0.06
    on = problem(1, Relu(), Threat(2.0, gamma), False, WEIGHTS if weighted else ZERO_ONE, weighted)
    bound = set_bound(loss, on, meeting_points.dual_certificate(on, loss, 6400))
    knots = torch.linspace(-0.1, 1.1, 200).double()
    # Every piece that meets a ball counts, so these risks are those of a slightly larger γ.
    near = ((knots - on.x).abs() < gamma + 1.2 / 199)[..., None]
    near_for_sure = ((knots - on.x).abs() <= gamma)[..., None]

    def surrogate(scores):
        worst = loss.for_each_label(scores)[..., None, :, :].where(near, 0.0).amax(-2)
        return (worst * on.mass).sum(-1).mean(-1)

    scores = torch.zeros(200, 3).double().requires_grad_()
    optimizer = torch.optim.Adam([scores], 0.02)
    for _ in range(600):
        optimizer.zero_grad()
        surrogate(scores).backward()
        optimizer.step()
    noise = normal(300, 10, 3).repeat_interleave(20, 1) * torch.logspace(-3, 1, 300)[:, None, None]
    members = scores.detach() + noise
    wins = members == members.amax(-1, keepdim=True)
    robust = (wins[:, None] | ~near_for_sure).all(-2)
    target = (on.target.stake(on.p) - (on.target.gain(on.p) * robust).sum(-1)).mean(-1).numpy()
    allowed = bound(surrogate(members).numpy())
    assert (target <= allowed).all() and allowed[0] < 0.95 * on.target.stake(on.p).mean()


@pytest.mark.parametrize("gamma", [0.0, 0.03])
@pytest.mark.parametrize("name", ["logistic", "sum/sq_hinge"])
def test_the_frontier_comes_near_the_worst_of_a_dense_grid(name, gamma):
    """The search is local, and the start's last digits decide where it ends. So it gets 11."""
    x = normal(200, 1).sigmoid()
    p = ((x - 0.45) * torch.tensor([-4.0, 4.0])).softmax(-1)
    loss, on = hb.loss(name), Distribution(x, p, Linear(20), Threat(2.0, gamma))
    best, levels = certificate(loss, on).model, [0.01, 0.1]
    target, surrogate = brute_risks(members_around(best, loss, on), loss, on)
    starts = best[[0] * 11]
    for seed, parameter in enumerate(starts.parameters.values()):
        parameter += 1e-4 * normal(*parameter.shape, seed=seed)
    errors, risks = brute_risks(worst_members(starts, [loss] * 11, on, levels), loss, on)
    for place, level in enumerate(levels):
        worst = target[surrogate <= surrogate[0] + level].max()
        gains = errors[place :: len(levels)] - target[0]
        assert (risks[place :: len(levels)] <= surrogate[0] + 1.05 * level).all()
        assert np.median(gains) >= 0.7 * (worst - target[0]) > 0 and (gains > 0).all()
