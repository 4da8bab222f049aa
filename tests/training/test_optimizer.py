"""A stack's optimizers against torch.optim, and the other parts of a step against hand values."""

import math

import pytest
import torch
import torch.nn.functional as F

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.hypotheses.sets import Linear
from hbounds.training.batches import Examples
from hbounds.training.candidates import ValidationScore, best_candidate
from hbounds.training.schedule import TrainingSchedule
from hbounds.training.settings import TrainingSettings
from hbounds.training.task import Learner, Task
from tests.models import normal, trainer_for

STEPS = 12


def unit_range(x):
    return (x - x.amin(0)) / (x.amax(0) - x.amin(0))


X = unit_range(normal(32, 3))
LABELS = X.argmax(1)
P = torch.eye(3).double()[LABELS]


def plain_loop(start, make_optimizer, x):
    """The weight and bias after full-batch steps of a torch.optim optimizer on a cosine decay."""
    weight, bias = (parameter.clone().requires_grad_() for parameter in start)
    optimizer = make_optimizer([weight, bias])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
    for _ in range(STEPS):
        optimizer.zero_grad()
        F.cross_entropy(x @ weight.T + bias, LABELS).backward()
        optimizer.step()
        schedule.step()
    return weight.detach(), bias.detach()


def weight_and_bias(stack):
    return stack.parameters["weight"][0].clone(), stack.parameters["bias"][0].clone()


def test_sgd_takes_the_steps_of_torch_optim():
    settings = {"optimizer": "sgd", "weight_decay": 0.1, "dtype": "float64", "steps": STEPS}
    trainer = trainer_for(Linear(), ["logistic"], X, P, **settings)
    expected = plain_loop(
        weight_and_bias(trainer.stack),
        lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=0.1),
        X,
    )
    torch.testing.assert_close(weight_and_bias(trainer.finished()), expected)


def test_adam_takes_the_steps_of_torch_optim_on_centred_features_of_unit_range():
    extent = torch.tensor([1.0, 40.0, 1000.0]).double()
    x = X * extent + 3
    loss = hb.loss("logistic")
    learners = [Learner(loss, loss, seed=0, rate=0.1)]
    settings = TrainingSettings(dtype="float64", steps=STEPS)
    trainer = Task(Linear(), learners, Examples(x, P), Threat(math.inf, 0.0), settings).trainer()

    def standardized(stack):
        weight, bias = weight_and_bias(stack)
        return weight * extent, bias + weight @ x.mean(0)

    expected = plain_loop(
        standardized(trainer.stack),
        lambda parameters: torch.optim.Adam(parameters, 0.1, betas=(0.9, 0.99)),
        X - X.mean(0),
    )
    torch.testing.assert_close(standardized(trainer.finished()), expected, atol=1e-4, rtol=0)


def test_the_rate_rises_linearly_and_then_falls_as_a_cosine():
    shares = [TrainingSchedule(1000).at(done).rate_share for done in (0, 14, 500, 750)]
    expected = [1 / 30, 0.5, 0.5, (1 - math.sqrt(0.5)) / 2]
    assert shares == pytest.approx(expected, rel=1e-3)


def test_a_checkpoint_keeps_the_names_that_stored_ones_have():
    state = trainer_for(Linear(W=1), ["constrained/exp"], X, P).state()
    kinds = ["parameter", "averaged", "mean", "square", "multiplier"]
    names = {f"{kind}.{name}" for kind in kinds for name in ("weight", "bias")}
    assert set(state) == names | {"usual", "nan_slope"}


def test_a_candidate_is_chosen_by_finished_runs_then_by_each_risk_then_by_its_place():
    scores = {
        "diverged once": ValidationScore(finished_runs=1, target_risk=0.0),
        "more errors": ValidationScore(finished_runs=2, target_risk=0.2, surrogate_risk=0.0),
        "higher loss": ValidationScore(finished_runs=2, target_risk=0.1, surrogate_risk=0.6),
        "best": ValidationScore(finished_runs=2, target_risk=0.1, surrogate_risk=0.5),
        "listed later": ValidationScore(finished_runs=2, target_risk=0.1, surrogate_risk=0.5),
    }
    assert best_candidate(scores) == "best"
