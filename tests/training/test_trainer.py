"""What training achieves, and that a cell trains alike in any stack."""

import math

import pytest
import torch
from sklearn.svm import LinearSVC
from torch.utils._python_dispatch import TorchDispatchMode

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import AllFunctions, Linear, Relu
from hbounds.losses.base import PlainLoss, margin
from hbounds.losses.catalog import PAPER_AUXILIARIES, PAPER_FAMILIES
from hbounds.training.batches import Examples, Sampler, Stream
from hbounds.training.mixing import StackAscent, expected_loss_gradients
from hbounds.training.rates import score_scale
from hbounds.training.schedule import TrainingSchedule
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task
from tests.models import (
    NORMS,
    TERMWISE,
    digits,
    digits_models,
    finished,
    measured,
    normal,
    trainer_for,
)

NAMES = (*(f"{f}/{a}" for f in PAPER_FAMILIES for a in PAPER_AUXILIARIES), "c_loss")


def soft_data():
    x = normal(80, 4)
    return x, (2 * x @ normal(4, 3, seed=1)).softmax(-1)


def on_digits(model, gamma):
    distribution = Distribution(*digits()[2:], model.hypothesis, Threat(math.inf, gamma))
    return measured(model, None, distribution).target.risk


@pytest.mark.parametrize("kind", ["linear", "relu"])
def test_max_and_sum_losses_come_within_three_points_of_crammer_singer(kind):
    x, p, test_x, test_p = (part.numpy() for part in digits())
    svm = LinearSVC(multi_class="crammer_singer", max_iter=10**5, random_state=0).fit(
        x, p.argmax(1)
    )
    peer, stack = 1 - svm.score(test_x, test_p.argmax(1)), digits_models(kind, NAMES, 0.0)
    assert max(on_digits(stack[i], 0).hi for i in range(8)) <= peer + 0.03


def test_the_network_trains_to_a_risk_no_higher_than_the_linear_model():
    x, p, _, _ = digits()
    linear, relu = (
        digits_models(kind, NAMES, 0.0).scores(x.expand(13, -1, -1)) for kind in ("linear", "relu")
    )
    for index, loss in enumerate(map(hb.loss, NAMES)):
        if loss.convex:
            assert (
                loss.conditional_risk(relu[index], p).mean()
                <= loss.conditional_risk(linear[index], p).mean()
            ), loss


@pytest.mark.parametrize("kind", ["linear", "relu"])
def test_adversarial_training_lowers_the_robust_error_by_fifteen_points(kind):
    standard, robust = digits_models(kind, NAMES, 0.0), digits_models(kind, NAMES[:8], 0.1)
    for index in range(8):
        assert on_digits(robust[index], 0.1).hi <= on_digits(standard[index], 0.1).lo - 0.15


@pytest.mark.parametrize("hypothesis", [Linear(W=3, B=1), Relu(5, W=3, Lambda=4)])
@pytest.mark.parametrize("threat", [Threat(math.inf, 0.0), *(Threat(norm, 0.1) for norm in NORMS)])
def test_a_cell_trains_alone_as_in_a_stack_and_every_cell_trains(hypothesis, threat):
    options = {"steps": 25, "dtype": "float64", "attack_steps": 3}
    trainer = trainer_for(hypothesis, NAMES, *soft_data(), threat, (0, 1), **options)
    start, together = trainer.stack.parameters["weight"].clone(), finished(trainer)
    assert ((together.parameters["weight"] - start).flatten(1).norm(dim=1) > 0.1).all()
    assert not torch.allclose(*together.parameters["weight"][:2])
    for index in (0, 3, 6, 11, 12):
        alone = finished(
            trainer_for(hypothesis, [NAMES[index]], *soft_data(), threat, (1,), **options)
        )
        torch.testing.assert_close(
            alone.parameters, together[2 * index + 1].parameters, atol=1e-9, rtol=0
        )


def test_a_diverging_cell_harms_no_other():
    loss, threat = hb.loss("sum/sq_hinge"), Threat(2.0, 0.1)
    sound, wild = Learner(loss, loss, 0), Learner(loss, loss, 0, 1e30)
    alone, beside = (
        finished(
            Task(
                Relu(5), learners, Examples(*soft_data()), threat, TrainingSettings(steps=20)
            ).trainer()
        )
        for learners in ([sound], [sound, wild])
    )
    assert not beside[1].scores(soft_data()[0][None]).float().isfinite().all()
    torch.testing.assert_close(beside[0].parameters, alone.parameters, atol=1e-4, rtol=0)


def test_the_exponential_loss_recovers_from_a_margin_of_minus_100():
    x, p = torch.tensor([[-1.0], [1.0]]).double(), torch.eye(2).double()
    trainer = trainer_for(Linear(), ["max/exp", "sum/exp"], x, p, steps=1000)
    trainer.stack.parameters["weight"][:] = torch.tensor([[50.0], [-50.0]])
    margins = margin(finished(trainer).scores(x.expand(2, -1, -1)), torch.tensor([[0, 1]] * 2))
    assert (margins > -30).all()


def test_half_precision_trains_another_model_that_is_as_good(monkeypatch):
    # Without the hardware PyTorch emulates bfloat16, so the path runs on every machine.
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, False)
    x, p, _, _ = digits()
    options = {"threat": Threat(math.inf, 0.1), "steps": 300}
    full, half = (
        finished(trainer_for(Relu(32), ["sum/hinge"], x, p, half_precision=half, **options))
        for half in (False, True)
    )
    assert not torch.equal(full.parameters["weight"], half.parameters["weight"])
    assert on_digits(half, 0.1).lo <= on_digits(full, 0.1).lo + 0.03 < 0.35


def test_free_scores_reach_the_minimal_conditional_risk():
    x, p = soft_data()
    names = ["sum/exp", "constrained/sq_hinge", "logistic"]
    scores = finished(trainer_for(AllFunctions(), names, x, 0.9 * p + 0.1 / 3)).scores(x[None])
    for loss, h in zip(map(hb.loss, names), scores, strict=True):
        excess = (
            loss.conditional_risk(h, 0.9 * p + 0.1 / 3)
            - hb.minimal_conditional_risk(loss, 0.9 * p + 0.1 / 3)[0]
        )
        assert excess.max() < 1e-4


@pytest.mark.parametrize("c", [3, 14])
def test_a_stack_gets_the_ascent_and_the_expected_gradient_of_each_cells_loss(c):
    losses = [hb.loss(name) for name in (*NAMES, "coherence:T=0.5", "mae")]
    scores, p = 3 * normal(15, 9, c), normal(15, 9, c, seed=1).softmax(-1)
    one_hot_labels = torch.eye(c).double()[p.argmax(-1)]
    ascents = StackAscent(losses, scores).for_labels(one_hot_labels)(scores)
    gradients = expected_loss_gradients(losses, scores, p)
    for index, loss in enumerate(losses):
        torch.testing.assert_close(
            ascents[index], loss.ascent(scores[index], one_hot_labels[index])
        )
        # It must really ascend: a small step along it raises the loss.
        centred = scores[index] - scores[index].mean(-1, keepdim=True)
        step = ascents[index] - ascents[index].mean(-1, keepdim=True)
        moved, labels = centred + 1e-4 * step / step.norm(dim=-1, keepdim=True), p[index].argmax(-1)
        rise = loss.relaxed()(moved, labels) - loss.relaxed()(centred, labels)
        assert rise.min() >= 0 and rise.mean() > 1e-7
        h = scores[index].clone().requires_grad_()
        torch.testing.assert_close(
            gradients[index], torch.autograd.grad(loss.conditional_risk(h, p[index]).sum(), h)[0]
        )


def test_labels_are_drawn_from_p():
    p = torch.tensor([[0.2, 0.0, 0.8, 0.0]])
    examples = Examples(torch.zeros(20_000, 1), p.expand(20_000, -1))
    sampler = Sampler(
        examples, [Stream(0, examples)], 20_000, Threat(2.0, 0.1).ball(p), TrainingSettings()
    )
    shares = sampler.draw(TrainingSchedule(1).at(0)).labels[0].mean(0)
    assert shares[1] == shares[3] == 0 and shares.sum() == 1 and abs(shares[0] - 0.2) < 0.01


@pytest.mark.parametrize("hypothesis", [Linear(W=3, B=1), Relu(5, W=3)])
@pytest.mark.parametrize("gamma", [0.0, 0.1])
def test_a_step_never_reads_a_value_back_from_the_device(hypothesis, gamma):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
            seen.add(operation.overloadpacket.__name__)
            return operation(*arguments, **(keywords or {}))

    seen = set()
    trainer = trainer_for(hypothesis, NAMES, *soft_data(), Threat(2.0, gamma))
    trainer.step()
    with Watch():
        trainer.step()
    assert "bmm" in seen
    assert not seen & {"_local_scalar_dense", "nonzero", "equal", "is_nonzero", "lift_fresh"}


def test_the_default_length_grows_with_the_data():
    assert [TrainingSettings().steps_for(n) for n in (100, 4000, 16_000, 10**6)] == [
        600,
        1600,
        6000,
        6000,
    ]


@pytest.mark.parametrize("name", [*TERMWISE, "c_loss:T=0.5,u=0", "sum/rho:rho=2"])
@pytest.mark.parametrize("c", [3, 10])
def test_a_function_that_equals_a_built_in_loss_gets_its_rate(name, c):
    known = hb.loss(name)
    assert score_scale(PlainLoss(known, known.zero_sum), c) == known.scale
