"""A ρ-margin loss is trained to its minimum, on data that its search was not tuned on."""

import itertools
import math

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.best_in_class.descent import Member
from hbounds.best_in_class.member_risks import member_risks
from hbounds.best_in_class.ramp_search import ramp_minimizers
from hbounds.evaluation.distribution import Distribution
from hbounds.hypotheses.sets import Linear, Relu
from hbounds.store.models import stored_model
from tests.models import NORMS, measured, normal, random_model, stack_of
from tests.sweeps import sweep

RAMPS = ["max/rho", "sum/rho", "constrained/rho"]
DATASETS = {
    "wine": {"source": "wine"},
    "rings": {"source": "rings", "classes": 4, "train_size": 150, "eval_size": 50},
}
SETS = {
    "linear": {"kind": "linear", "W": 12},
    "tight": {"kind": "linear", "W": 2, "B": 0.7},
    "network": {"kind": "relu", "hidden": 6, "W": 5, "B": 3, "Lambda": 8},
}


def largest_factor(model):
    """By which the scores can be multiplied within the set, with each unit at its own bound."""
    named = {name: tensor[0] for name, tensor in model.parameters.items()}
    bounds = model.hypothesis
    dual = {math.inf: 1, 2.0: 2}[model.norm]
    used = (named["weight"].norm(dual, dim=1) / bounds.W).maximum(named["bias"].abs() / bounds.B)
    if "outer" in named:
        used = named["outer"].abs() @ used / bounds.Lambda
    return 1 / float(used.max()) if used.any() else 1.0


def best_constant(loss, p, reach):
    """By brute force: the risk is piecewise linear, so each score is on a coarse grid."""
    steps = torch.linspace(-1, 1, 13).double() * min(reach, 3)
    scores = torch.cartesian_prod(*[steps] * p.shape[1])
    if loss.zero_sum:
        scores = scores[scores.sum(1).abs() < 1e-9]
    return float(loss.conditional_risk(scores, p.mean(0).expand_as(scores)).min())


@pytest.mark.parametrize(("norm", "gamma"), [("inf", 0), ("inf", 0.08), (2, 0.15)])
def test_no_model_is_worse_than_itself_scaled_up_or_than_a_constant(tmp_path, norm, gamma):
    grid = {"datasets": DATASETS, "hypotheses": SETS, "losses": RAMPS, "norm": norm, "gamma": gamma}
    plan, tables = sweep(tmp_path, **grid, training={"steps": 160})
    for cell in tables.cells.itertuples():
        _, model = stored_model(plan.store.model(cell.cell_id))
        rows = hb.load_data(plan.root, cell.cell_id)
        loss = hb.loss(cell.loss)
        on = Distribution(rows.train_x, rows.train_p, model.hypothesis, Threat(model.norm, gamma))
        risk = measured(model, loss, on).surrogate.risk

        is_flat = math.isinf(cell.B) and not model.parameters["weight"].any()
        assert is_flat or largest_factor(model) < 1.001, cell
        reach = cell.B * (cell.Lambda if cell.kind == "relu" else 1)
        assert risk.lo <= best_constant(loss, rows.train_p, reach) + 1e-6, cell
        assert gamma or cell.training_risk == pytest.approx(risk.lo)


@pytest.mark.parametrize("gamma", [0, 0.04])
def test_the_search_meets_brute_force_on_a_line(gamma):
    """With two classes, the margin of a member on the bound is ±2W·x + b."""
    x = normal(120, 1).sigmoid()
    labels = (x[:, 0] + 0.2 * normal(120, seed=1) > 0.6).long()
    signs = (2 * labels - 1).numpy()
    risks = [
        np.clip(1 - signs * slope * (x[:, 0].numpy() - cut) + abs(slope) * gamma, 0, 1).mean()
        for slope, cut in itertools.product(np.linspace(-20, 20, 41), np.linspace(-1, 2, 601))
    ]
    on = Distribution(x, torch.eye(2).double()[labels], Linear(10), Threat(math.inf, gamma))
    start = stack_of(Linear(10), weight=[[0.0], [0.1]], bias=[0.0, -0.04])
    (found,) = ramp_minimizers([Member(start, hb.loss("max/rho"), on)], steps=300)
    risk = measured(found, hb.loss("max/rho"), on).surrogate.risk.hi
    assert risk == pytest.approx(min(risks), abs=0.003)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("hypothesis", [Linear(5), Relu(6, W=5, Lambda=5)])
@pytest.mark.parametrize("name", ["max/rho", "sum/hinge", "logistic"])
def test_the_searches_attack_is_nearly_as_strong_as_the_certificate(name, hypothesis, norm):
    p = normal(200, 4, seed=3).softmax(-1)
    on = Distribution(normal(200, 3, seed=4), p, hypothesis, Threat(norm, 0.2))
    model = random_model(hypothesis, 3, 4, norm)
    certified = measured(model, hb.loss(name), on).surrogate.risk.hi
    assert 0.97 * certified < member_risks(model, [hb.loss(name)], on) < certified + 1e-5
