"""Robustness and suprema of linear and ReLU models, against a lattice over each ball."""

import itertools
import math
from dataclasses import replace

import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.certificates.attacked_rows import AttackedRows, Budget
from hbounds.certificates.catalog import certifier_of, certifiers_around
from hbounds.certificates.robustness import robustness
from hbounds.certificates.supremum import attack_loss, best_term_point
from hbounds.certificates.upper_ends import least_terms
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.losses.base import margin
from tests.models import NORMS, digits, digits_models, normal, random_model

THREATS = [
    *(Threat(norm, 0.3) for norm in NORMS),
    *(
        Threat(
            norm,
            0.3,
            torch.tensor([2, 0, 0.5]).double(),
            torch.tensor([[-1.0] * 3, [1.0] * 3]).double(),
        )
        for norm in NORMS
    ),
]
SETS = [Linear(), Relu(8), Relu(3, shared=False)]


def dense(model, threat, x):
    """Scores on a lattice over each point's ball and its surface, [n, k, c]."""
    axis = torch.linspace(-1, 1, 9, dtype=torch.float64)
    z = threat.gamma * torch.tensor(list(itertools.product(axis, repeat=3)))
    z = threat.ball(x[:, None]).project(z.repeat(len(x), 1, 1))
    return model.scores(threat.moved(x[:, None], z).reshape(1, -1, 3)).reshape(len(x), -1, 4)


def assert_inside(threat, x, z):
    assert torch.linalg.vector_norm(z, threat.norm, dim=-1).max() <= threat.gamma + 1e-12
    assert threat.clip is None or threat.moved(x, z).abs().max() <= 1 + 1e-12


def attack_on(model, threat, x, steps=20, budget=()):
    budgets = [Budget(torch.Generator().manual_seed(0), *budget)]
    certifiers, point = certifiers_around(model, x, threat), torch.arange(len(x))
    return AttackedRows(model, budgets, certifiers, threat, x, point, 0 * point, steps)


@pytest.mark.parametrize("hypothesis", SETS)
@pytest.mark.parametrize("threat", THREATS)
def test_certified_points_survive_dense_sampling_and_broken_ones_have_a_witness(hypothesis, threat):
    model, x = random_model(hypothesis, 3, 4, threat.norm), normal(150, 3, seed=5).tanh()
    labels, everywhere = hb.predict(model.scores(x[None])[0]), torch.ones(150, dtype=torch.bool)
    # With one step of attack, the certificates meet many points that are not robust.
    attack = attack_on(model, threat, x, 1, (10_000, 50, 200))
    found = robustness(attack, labels, everywhere)
    robust, z = found.robust, found.z
    sampled = margin(dense(model, threat, x), labels[:, None].expand(-1, 729)).amin(1)
    assert (sampled[robust.lo] > 0).all()
    assert_inside(threat, x, z)
    assert (margin(attack.search.scores(z), labels)[~robust.hi] <= 1e-12).all()
    assert (robust.hi & ~robust.lo).sum() <= (3 if threat.norm == 2 else 0)  # no MILP at ℓ2
    assert 0 < robust.lo.sum() < 150


@pytest.mark.parametrize("hypothesis", SETS[:2])
@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize(
    "name", ["max/exp", "sum/hinge", "sum/rho", "constrained/rho", "c_loss", "gce"]
)
def test_sampling_never_beats_an_upper_end_and_lower_ends_are_attained(hypothesis, threat, name):
    loss, x, labels = hb.loss(name), normal(24, 3, seed=5).tanh(), torch.arange(24) % 4
    model = random_model(hypothesis, 3, 4, threat.norm, loss.zero_sum)
    one_hot_labels = torch.eye(4).double()[labels]
    attack = attack_on(model, threat, x)
    certifier = attack.certifier()
    upper = loss.of_terms(least_terms(certifier, loss, one_hot_labels), one_hot_labels > 0)
    start = best_term_point(certifier, loss, one_hot_labels) if certifier.exact else None
    lower = attack_loss(replace(attack, restarts=8), loss, one_hot_labels, 0 * x, start)
    sampled = loss(dense(model, threat, x), labels[:, None].expand(-1, 729)).amax(1)
    assert (sampled.maximum(lower.value) <= upper * (1 + 1e-12) + 1e-12).all()
    assert_inside(threat, x, lower.z)
    torch.testing.assert_close(loss(attack.search.scores(lower.z), labels), lower.value)
    assert lower.value.log1p().mean() >= 0.97 * sampled.log1p().mean()
    if certifier_of(model).has_closed_form(loss):
        torch.testing.assert_close(lower.value, upper)


@pytest.mark.parametrize(("norm", "gamma"), [(math.inf, 0.1), (1.0, 0.06)])
def test_branching_and_the_mixed_integer_program_agree_on_digits(norm, gamma):
    model = digits_models("relu", ("max/hinge", "sum/sq_hinge"), gamma, norm)[0]
    x, threat = digits(norm)[2][:60], Threat(norm, gamma)
    labels, everywhere = hb.predict(model.scores(x[None])[0]), torch.ones(60, dtype=torch.bool)
    neither, branched, solved = (
        robustness(attack_on(model, threat, x, 1, budget), labels, everywhere).robust
        for budget in ((0, 0, 1), (10**6, 0, 1), (0, 1000, 10**6))
    )
    assert torch.equal(solved.lo, solved.hi)
    for wider in (neither, branched):
        assert (wider.lo <= solved.lo).all() and (solved.hi <= wider.hi).all()
    assert neither.lo.sum() < branched.lo.sum() >= solved.lo.sum() - 1


@pytest.mark.parametrize("hypothesis", [Linear(B=0), Relu(6, B=0)])
def test_rounding_never_certifies_a_tie(hypothesis):
    """Every ball has the origin as a corner, and there all scores are exactly 0."""
    x, clip = 0.3 * normal(100, 3).sigmoid(), torch.tensor([[0.0] * 3, [1.0] * 3]).double()
    for seed in range(8):
        model = random_model(hypothesis, 3, 2, seed=seed)
        attack = attack_on(model, Threat(math.inf, 0.3, clip=clip), x, 1, (1000, 5, 50))
        labels, everywhere = hb.predict(model.scores(x[None])[0]), torch.ones(100, dtype=torch.bool)
        assert not robustness(attack, labels, everywhere).robust.lo.any()
