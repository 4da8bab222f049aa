"""Whatever a loss or a set declares is checked here by brute force, and nothing else is assumed."""

import itertools
import math
from dataclasses import dataclass

import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.certificates.catalog import CERTIFIERS, certifier_of
from hbounds.core.usercode.source import LiveCode
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.lemmas import minimum_is_attained
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.layers import LinearStack, ReluStack, apply
from hbounds.hypotheses.sets import KINDS, AllFunctions, HypothesisSet, Linear, Module, Relu
from hbounds.hypotheses.stack import Geometry
from hbounds.losses.auxiliaries import Hinge
from hbounds.losses.base import Loss, PlainLoss, margin
from hbounds.losses.catalog import LOSSES
from hbounds.losses.families import SumLoss
from hbounds.targets.base import Target
from hbounds.training.task import TRAINERS
from tests.models import NORMS, built_in, measured, normal, random_model
from tests.sweeps import sweep


class Weighted(SumLoss):
    """Its parent's closed forms, certificates and symmetry are all false of it."""

    def __call__(self, scores, labels):
        return super().__call__(scores, labels) * (1 + 3 * (labels == 0))


class Bumpy(Hinge):
    def __call__(self, t):
        return (1 - t.tanh()).square()


class Bare(Loss):
    def __call__(self, scores, labels):
        return (labels + 1) * (-margin(scores, labels)).tanh()


class SineStack(ReluStack):
    def scores(self, x):
        return apply(self.second_layer(), (5 * self.first_layer(x)).sin())


@dataclass(frozen=True)
class Sine(Relu):
    kind = "sine"

    def stack_class(self):
        return SineStack


EVERY_LOSS = {name: built_in(name) for name in LOSSES} | {
    "subclass": Weighted(Hinge()),
    "auxiliary subclass": SumLoss(Bumpy()),
    "bare": Bare(),
    "plain": PlainLoss(hb.loss("mae")),
}
EVERY_SET = [
    *(Linear(), Linear(2, 0.5), Linear(2, 0)),
    *(Relu(3), Relu(3, 2, 0.5, 1.5), Relu(2, 2, 0, 1.5, shared=False)),
    *(AllFunctions(), Module(LiveCode(torch.nn.Linear)), Sine(3, 2, 0.5, 1.5)),
]
AXIS = torch.linspace(-1.5, 1.5, 13).double()
GRID = torch.cartesian_prod(AXIS, AXIS, AXIS)


def test_every_kind_of_set_is_tried():
    assert {hypothesis.kind for hypothesis in EVERY_SET} >= KINDS.keys()


@pytest.mark.parametrize("name", EVERY_LOSS)
def test_a_loss_is_what_it_declares(name):
    loss, h = EVERY_LOSS[name], 2 * normal(400, 3)
    values, labels = loss.for_each_label(h), torch.arange(400) % 3
    one_hot_labels = torch.eye(3).double()[labels]
    if loss.non_negative:
        assert values.min() >= 0
    if loss.convex:
        middle = loss.for_each_label((h + h.flip(0)) / 2)
        assert (middle <= (values + values.flip(0)) / 2 + 1e-9).all()
    if loss.order_preserving:
        for order in map(list, itertools.permutations(range(3))):
            torch.testing.assert_close(loss.for_each_label(h[:, order]), values[:, order])
        assert (values.gather(1, h.argsort(descending=True)).diff() >= -1e-12).all()
    if loss.zero_sum:
        torch.testing.assert_close(loss.for_each_label(h + 1), values)
    if loss.termwise:
        terms = loss.terms(h, labels)
        torch.testing.assert_close(loss.of_terms(terms, one_hot_labels > 0), loss(h, labels))
        assert (
            loss.of_terms(terms + normal(400, 3).abs(), one_hot_labels > 0) <= loss(h, labels)
        ).all()
    if loss.margin_based:
        lead = one_hot_labels * margin(h, labels)[:, None]
        torch.testing.assert_close(loss(lead, labels), loss(h, labels))
    free = h.clone().requires_grad_()
    (expected,) = torch.autograd.grad(loss(free, labels).sum(), free)
    torch.testing.assert_close(loss.slope(h, one_hot_labels), expected)


@pytest.mark.parametrize("name", EVERY_LOSS)
def test_the_minimum_contains_that_of_a_grid(name):
    loss, p = EVERY_LOSS[name], (2 * normal(12, 3)).softmax(-1)
    grid = GRID[GRID.sum(-1) == 0] if loss.zero_sum else GRID
    best = (loss.for_each_label(grid) @ p.T).amin(0)
    lo, hi = hb.minimal_conditional_risk(loss, p, 1.5)
    assert (lo <= best + 1e-9).all() and (hi >= best - 0.08).all()
    if loss.minimum_source == "certified":
        assert (hi - lo).max() < 1e-7


@pytest.mark.parametrize("name", ["subclass", "bare", "plain"])
def test_nothing_is_assumed_of_a_new_loss(name):
    loss = EVERY_LOSS[name]
    claims = ("convex", "order_preserving", "non_negative", "termwise", "solvable", "margin_based")
    assert not any(getattr(loss, claim) for claim in claims)
    assert loss.minimum_source == "numerical"


def test_a_loss_that_treats_labels_unequally_has_its_own_minimum_at_each_order_of_p():
    _, found = hb.minimal_conditional_risk(Weighted(Hinge()), [[0.7, 0.3], [0.3, 0.7]])
    assert found.tolist() == pytest.approx([2 * 0.3, 2 * 0.7], abs=1e-3)


def test_an_attack_scores_a_subclass_by_its_own_function():
    scores, one_hot_labels = torch.tensor([[0.0, 0.5], [0.0, 0.5]]), torch.eye(2)
    assert Weighted(Hinge()).on_one_hot(scores, one_hot_labels).tolist() == [4 * 1.5, 0.5]


def test_a_subclass_can_keep_its_parents_declarations():
    class Same(SumLoss, keeps_declarations=True):
        pass

    assert Same(Hinge()).convex and Same(Hinge()).minimum_source == "certified"


def members(hypothesis, norm, x, count=300):
    """Random ones, scaled far out and projected back, so that many lie on the set's edge."""
    fresh = hypothesis.stack_class().fresh(hypothesis, norm, Geometry.of(x, 3), [0], [False])
    tensors = {
        name: 50 * normal(count, *tensor.shape[1:], seed=seed)
        for seed, (name, tensor) in enumerate(fresh.parameters.items())
    }
    return fresh.of(hypothesis, norm, tensors, [False] * count).exactly_inside()


@pytest.mark.parametrize("hypothesis", EVERY_SET, ids=repr)
@pytest.mark.parametrize("norm", NORMS)
def test_a_set_has_the_score_range_that_it_declares(hypothesis, norm):
    assert hypothesis.trainer in TRAINERS and hypothesis.certifier in {*CERTIFIERS, "none"}
    x = torch.tensor([[0.0], [0.6]]).double()
    scores = members(hypothesis, norm, x).scores(x.expand(300, -1, -1))
    if hypothesis.origin_range is None:
        assert not (hypothesis.complete or hypothesis.gapless)
        return
    declared = hypothesis.score_range(x[:, 0])
    assert declared[0] == hypothesis.origin_range and hypothesis.complete == declared.isinf().all()
    for signs in itertools.product((-1.0, 1.0), repeat=3):  # each corner of the box is approached
        corner = (scores * torch.tensor(signs)).amin(-1).amax(0)
        assert (corner >= 0.3 * declared.clamp(max=10)).all()
    assert (scores.abs().amax((0, 2)) <= declared + 1e-12).all()


@pytest.mark.parametrize("hypothesis", [s for s in EVERY_SET if not s.tabular], ids=repr)
@pytest.mark.parametrize("name", ["sum/hinge", "max/exp", "subclass", "auxiliary subclass"])
def test_no_certificate_is_beaten_by_a_grid_over_the_ball(hypothesis, name):
    x, p, loss = normal(30, 1).tanh(), normal(30, 3, seed=1).softmax(-1), EVERY_LOSS[name]
    model = hypothesis.stack_class().fresh(hypothesis, 2.0, Geometry.of(x, 3), [0], [False])
    for tensor in model.parameters.values():
        tensor.mul_(4)
    model = model.exactly_inside()
    distribution = Distribution(x, p, hypothesis, Threat(2.0, 0.3))
    found = measured(model, loss, distribution, EvaluationSettings(attack_steps=1))
    ball = x + torch.linspace(-0.3, 0.3, 301, dtype=x.dtype)
    scores = model.scores(ball.reshape(1, -1, 1)).reshape(30, 301, 3).detach()
    leads = torch.stack([margin(scores, torch.full((30, 301), y)) for y in range(3)], -1)
    assert 1 - (p * (leads.amin(1) > 0)).sum(-1).mean() <= found.target.risk.hi + 1e-12
    worst = (p * loss.for_each_label(scores).amax(1)).sum(-1).mean()
    assert worst <= found.surrogate.risk.hi + 1e-12
    assert math.isfinite(found.surrogate.risk.hi) == (
        hypothesis.certifier != "none" and loss.termwise
    )


def test_a_subclass_of_a_stack_inherits_neither_certificate_nor_gradients():
    relu = random_model(Relu(4), 2, 3)
    sine = SineStack(Relu(4), relu.norm, relu.parameters, relu.zero_sum)
    assert certifier_of(relu) is CERTIFIERS["relu"] and certifier_of(sine) is None
    x, score_gradient = normal(1, 5, 2).requires_grad_(), normal(1, 5, 3)
    (expected,) = torch.autograd.grad(sine.scores(x), x, score_gradient)
    torch.testing.assert_close(
        sine.perturbed_scores(x.detach(), None)(0 * x)[1](score_gradient), expected
    )


def test_a_new_set_trains_and_gets_no_theorem_and_no_exact_regret(tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "sine", Sine)
    options = {"losses": ["sum/exp", "max/rho"], "gamma": [0, 0.05], "training": {"steps": 200}}
    evaluation = {"calibrate": False, "fit_steps": 20}
    _, tables = sweep(
        tmp_path, hypotheses={"s": {"kind": "sine"}}, evaluation=evaluation, **options
    )
    cells, bounds = tables.cells, tables.bounds[tables.bounds.theorem.str.startswith("Theorem")]
    assert set(cells.status) == {"ok"} and cells.clean_error.min() < 0.35
    assert set(bounds.verdict) == {"not_applicable"} and "declares" in bounds.reason.iloc[0]
    assert (cells.surrogate_regret_lo == 0).all() and (cells.surrogate_gap_hi > 0).all()
    assert (cells[cells.gamma > 0].target_risk_hi == 1).all()
    assert not HypothesisSet().complete and not HypothesisSet.gapless


def lemma(hypothesis, gamma, norm=2.0, target=None):
    x = torch.tensor([[0.0, 0.0], [0.05, 0.0], [0.3, -0.4], [-0.9, 0.1]]).double()
    p = normal(4, 3).softmax(-1)
    return minimum_is_attained(
        Distribution(x, p, hypothesis, Threat(norm, gamma), target or Target())
    )


@pytest.mark.parametrize(
    "hypothesis", [s for s in EVERY_SET if s.certified and s.batched], ids=repr
)
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("gamma", [0.0, 0.1])
def test_a_constructed_member_attains_the_minimum_of_lemmas_3_and_11(hypothesis, norm, gamma):
    assert lemma(hypothesis, gamma, norm) is True


@pytest.mark.parametrize("gamma", [0.0, 0.1])
def test_the_lemmas_check_can_fail_and_is_not_counted_where_it_is_not_made(gamma):
    @dataclass(frozen=True)
    class Boastful(Linear, keeps_declarations=True):
        origin_range = math.inf

        def score_range(self, size):
            return size + math.inf

    assert Boastful(B=0).stack_class() is LinearStack
    assert lemma(Boastful(B=0), gamma) is False
    assert lemma(Sine(), gamma) is None
