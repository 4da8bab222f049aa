"""Each objective's gradient against autograd of its formula, and networks against a plain loop."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.core.errors import InputError
from hbounds.core.usercode.source import UserCode
from hbounds.hypotheses.sets import Linear, Module, Relu
from hbounds.training.intervals import interval_gradients
from hbounds.training.objectives import PGD, Clean, Ibp, Smooth, Trades, read_objectives
from tests.models import finished, normal, random_model, trainer_for
from tests.sweeps import LEAN, sweep

NETWORKS = """
import torch
from torch import nn

def normed(d, c):
    return nn.Sequential(nn.Linear(d, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, c))

def dropped(d, c):
    return nn.Sequential(normed(d, 8), nn.Dropout(0.3), nn.Linear(8, c))

class Recurrent(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.cell, self.out = nn.LSTM(1, 8, 2, batch_first=True, dropout=0.1), nn.Linear(8, c)

    def forward(self, x):
        return self.out(self.cell(4 * x[..., None] - 2)[0][:, -1])

def recurrent(d, c):
    return Recurrent(c)

class Skipping(nn.Module):
    # In train mode it uses its second layer on its first call alone.

    def __init__(self, d, c):
        super().__init__()
        self.first, self.second, self.calls = nn.Linear(d, c), nn.Linear(d, c), 0

    def forward(self, x):
        self.calls += self.training
        return self.first(x) + (self.second(x) if self.calls <= 1 else 0)

def skipping(d, c):
    return Skipping(d, c)
"""
X = normal(96, 3).sigmoid()
P = torch.eye(3).double()[X.argmax(1)]


def network_set(folder, name):
    (folder / "nets.py").write_text(NETWORKS)
    return Module(UserCode.read(f"nets.py:{name}", folder))


def trades(clean, moved, y):
    return 6 * F.kl_div(moved.log_softmax(-1), clean.softmax(-1), reduction="sum")


def smooth(clean, moved, y):
    before, after = (h.gather(1, y[:, None]) - h for h in (clean, moved))
    return (after - before).norm(dim=1).sum()


@pytest.mark.parametrize(("objective", "formula"), [(Trades(), trades), (Smooth(), smooth)])
def test_a_penalty_has_the_gradients_of_its_formula(objective, formula):
    clean, moved = (normal(9, 3, seed=seed).requires_grad_() for seed in (1, 2))
    expected = torch.autograd.grad(formula(clean, moved, P[:9].argmax(1)), [clean, moved])
    torch.testing.assert_close(objective.penalty_gradients(clean, moved, P[:9]), expected)


@pytest.mark.parametrize("hypothesis", [Linear(W=30), Relu(8, W=10, Lambda=20)])
@pytest.mark.parametrize("objective", [PGD, Clean(), Trades(1), Smooth(0.3), Ibp(0.7)], ids=str)
def test_every_objective_learns_with_every_kind_of_loss(hypothesis, objective):
    names = ["logistic", "max/rho", "constrained/hinge"]
    threat = Threat(math.inf, 0.02)
    trainer = trainer_for(hypothesis, names, X, P, threat, objective=objective, steps=150)
    right = finished(trainer).scores(X.expand(3, -1, -1)).argmax(-1) == X.argmax(1)
    assert right.double().mean(1).min() > 0.75


@pytest.mark.parametrize("name", ["sum/exp", "max/hinge", "constrained/sq_hinge"])
@pytest.mark.parametrize("cells", [1, 2])
def test_the_interval_gradients_equal_those_of_a_formula_by_hand(name, cells):
    loss, gamma = hb.loss(name), 0.05
    model = random_model(Relu(6), 3, 3, zero_sum=loss.zero_sum)
    w, b, u = (p[0].clone().requires_grad_() for p in model.parameters.values())
    low, high = ((X @ w.T + b + sign * gamma * w.abs().sum(1)).relu() for sign in (-1, 1))
    rows = -(u - u.mean(0)).expand(96, -1, -1) if loss.zero_sum else (P @ u)[:, None] - u
    terms = (rows.relu() * low[:, None] - (-rows).relu() * high[:, None]).sum(-1)
    expected = torch.autograd.grad(loss.of_terms(terms, P > 0).sum(), [w, b, u])
    x, one_hot_labels, threat = (
        X.expand(cells, -1, -1),
        P.expand(cells, -1, -1),
        Threat(math.inf, gamma),
    )
    found = interval_gradients(
        model[[0] * cells], x, one_hot_labels, threat, lambda h: loss.slope(h, one_hot_labels)
    )
    torch.testing.assert_close([gradient[-1] for gradient in found.values()], list(expected))


def test_clean_training_ignores_gamma():
    models = (
        finished(trainer_for(Linear(), ["logistic"], X, P, Threat(2.0, gamma), (0,), how, steps=9))
        for gamma, how in ((0.3, Clean()), (0.0, PGD))
    )
    torch.testing.assert_close(*(model.parameters for model in models), rtol=0, atol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_network_takes_the_steps_of_a_plain_loop_in_train_mode(tmp_path, optimizer):
    settings = {"optimizer": optimizer, "weight_decay": 0.01, "dtype": "float64", "batch_size": 32}
    trainer = trainer_for(network_set(tmp_path, "normed"), ["logistic"], X, P, epochs=4, **settings)
    (live,) = trainer.optimizer.networks
    plain = copy.deepcopy(live.network)
    rate = live.rate
    kind = {"sgd": lambda *a, **k: torch.optim.SGD(*a, momentum=0.9, **k), "adam": torch.optim.Adam}
    update, seen = kind[optimizer](plain.parameters(), lr=rate, weight_decay=0.01), []
    for step in range(12):
        batch = trainer.batches.draw(trainer.schedule.at(step))
        update.param_groups[0]["lr"] = rate * (1 + math.cos(math.pi * step / 12)) / 2
        update.zero_grad()
        F.cross_entropy(plain(batch.x[0]), batch.labels[0]).backward()
        update.step()
        seen.append(batch.x[0, :, 0])
    assert trainer.steps == 12
    assert torch.equal(torch.cat(seen[:3]).sort().values, X[:, 0].sort().values)
    torch.testing.assert_close(finished(trainer).scores(X[None])[0], plain.eval()(X))


def test_a_layer_that_a_step_does_not_use_stays_as_it_is(tmp_path):
    trainer = trainer_for(network_set(tmp_path, "skipping"), ["logistic"], X, P, steps=5)
    trainer.optimizer.networks[0].network.calls = 0
    weight = trainer.stack.parameters["second.weight"]
    fresh = weight.clone()
    trainer.step()
    after_its_use = weight.clone()
    trainer.finished()
    assert not torch.equal(after_its_use, fresh)
    assert torch.equal(weight, after_its_use)


def test_the_attack_leaves_batch_norm_alone(tmp_path):
    hypothesis = network_set(tmp_path, "normed")
    trainer = trainer_for(hypothesis, ["logistic"], X, P, Threat(math.inf, 0.1), steps=3)
    assert finished(trainer).buffers["1.num_batches_tracked"].item() == 3


@pytest.mark.parametrize("name", ["dropped", "recurrent"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_network_resumes_to_the_result_of_an_unbroken_run(tmp_path, name, optimizer):
    problem = network_set(tmp_path, name), ["logistic"], X, P, Threat(math.inf, 0.02)
    unbroken, resumed = (
        trainer_for(*problem, steps=10, attack_steps=2, optimizer=optimizer) for _ in range(2)
    )
    for _ in range(4):
        unbroken.step()
    for key, tensor in resumed.state().items():
        tensor.copy_(unbroken.state()[key])
    resumed.done = 4
    expected = finished(unbroken).tensors()
    torch.testing.assert_close(finished(resumed).tensors(), expected, rtol=0, atol=0)


def test_a_recurrent_network_learns(tmp_path):
    trainer = trainer_for(network_set(tmp_path, "recurrent"), ["logistic"], X, P, steps=150)
    assert (finished(trainer).scores(X[None])[0].argmax(1) == X.argmax(1)).double().mean() > 0.85


def test_objectives_are_ranked_against_each_other(tmp_path):
    grid = {"losses": ["logistic"], "gamma": [0.1], "seeds": [0, 1], "evaluation": LEAN}
    objectives = ["clean", "pgd", {"name": "trades", "beta": [1, 6]}]
    _, tables = sweep(tmp_path, objective=objectives, **grid)
    names = {"clean", "pgd", "trades:beta=1", "trades"}
    assert set(tables.cells.objective) == set(tables.ranking.objective) == names
    assert len(tables.ranking) == 4 and tables.ranking["rank"].max() > 1


@pytest.mark.parametrize(
    "entry", ["mart", "trades:nu=1", "trades:beta=-1", "ibp:alpha=2", {"beta": 1}]
)
def test_a_wrong_objective_is_refused(entry):
    with pytest.raises(InputError):
        read_objectives(entry)
