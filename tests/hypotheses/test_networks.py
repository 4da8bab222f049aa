"""A user's network or loss is one fixed function, is stored whole, and harms no other cell."""

import numpy as np
import pytest
import torch

import hbounds as hb
from hbounds.hypotheses.module import _shared_template
from hbounds.pipeline.planning.planner import make_plan
from tests.sweeps import TINY, sweep, write_config

CODE = """
import random
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self, d, c, before=lambda net, x: x):
        super().__init__()
        self.before = before
        self.body = nn.Sequential(nn.Linear(d, 12), nn.ReLU(), nn.Linear(12, c))
    def forward(self, x):
        return self.body(self.before(self, x))

def unseeded_buffer(d, c):
    net = Net(d, c, lambda net, x: (x @ net.mix)[:, net.order])
    net.register_buffer("mix", torch.tensor(np.random.default_rng().normal(size=(d, d))), False)
    net.register_buffer("order", torch.randperm(d))
    return net

def attribute(d, c):
    net = Net(d, c, lambda net, x: x * net.factor + net.shift)
    net.factor, net.shift = 1 + torch.rand(d), random.Random(0).random()
    return net

def batch_norm(d, c):
    norm = nn.BatchNorm1d(d)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.1, 0.3)
    return nn.Sequential(norm, Net(d, c))

def casts(d, c):
    return Net(d, c, lambda net, x: x.float())

def frozen(d, c):
    first = nn.Linear(d, d, bias=False).requires_grad_(False)
    nn.init.eye_(first.weight)
    return nn.Sequential(first, Net(d, c))

def in_place(d, c):
    return Net(d, c, lambda net, x: x.sub_(0.5).mul_(4))

def dropout(d, c):
    net = Net(d, c, lambda net, x: F.dropout(x, 0.2))
    nn.init.zeros_(net.body[2].weight)  # so that at first the output does not show it
    return net

def batch_mean(d, c):
    return Net(d, c, lambda net, x: x - x.mean(0))

def hidden_draw(d, c):
    shift = np.random.default_rng().normal()
    return Net(d, c, lambda net, x: x + shift)

def spoiling_loss(h, y):
    value = F.cross_entropy(h.clone(), y.clone(), reduction="none")
    h.data.zero_(), y.zero_()
    return value

def spoiling_minimum(p):
    value = torch.special.entr(p).sum(-1)
    p.zero_()
    return value

def noisy_loss(h, y):
    return F.cross_entropy(h + torch.randn_like(h), y, reduction="none")

def relative_loss(h, y):
    return F.cross_entropy(h / h.std(), y, reduction="none")
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(CODE)
    return tmp_path


def modules(*names):
    return {name: {"kind": "module", "factory": f"mine.py:{name}"} for name in names}


def test_the_stored_model_is_the_whole_function_and_frozen_layers_stay(folder):
    hypotheses = modules("unseeded_buffer", "attribute", "batch_norm", "casts", "frozen")
    options = {"losses": "logistic", "seeds": [0, 1], "training": {"steps": 150, "lr": 0.05}}
    plan, tables = sweep(folder, hypotheses=hypotheses, **options)
    _shared_template.cache_clear()  # as in another process
    for row in tables.cells.itertuples():
        model, data = hb.load_model(plan.root, row.cell_id), hb.load_data(plan.root, row.cell_id)
        risk = hb.loss("logistic").conditional_risk(model(data.test_x).detach(), data.test_p).mean()
        assert float(risk) == pytest.approx(row.surrogate_risk_hi, abs=1e-12)
        # What was trained is what was evaluated.
        assert row.surrogate_risk_hi == pytest.approx(row.training_risk, abs=0.15)
        if row.hypothesis == "frozen":
            assert torch.equal(model.state_dict()["0/weight"], torch.eye(2).double())


def test_code_that_works_in_place_changes_no_other_cell(folder, tmp_path_factory):
    options = {"gamma": [0, 0.05], "seeds": 0}
    alone = sweep(tmp_path_factory.mktemp("alone"), losses="logistic", **options)[1].cells
    spoiling = {"name": "mine.py:spoiling_loss", "minimal_risk": "spoiling_minimum"}
    hypotheses = modules("in_place") | TINY["hypotheses"]
    cells = sweep(folder, hypotheses=hypotheses, losses=[spoiling, "logistic"], **options)[1].cells
    beside = cells.set_index("cell_id").loc[alone.cell_id]
    for column in ("clean_error", "surrogate_regret_hi", "target_risk_lo"):
        np.testing.assert_allclose(beside[column], alone[column], atol=1e-9)
    same_loss = cells.query("hypothesis == 'lin' and gamma == 0").surrogate_regret_hi
    assert same_loss.iloc[0] == pytest.approx(same_loss.iloc[1], abs=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hypotheses": modules("dropout")}, "two calls on the same rows differ"),
        ({"hypotheses": modules("batch_mean")}, "depends on the rest of its batch"),
        ({"hypotheses": modules("hidden_draw")}, "register_buffer"),
        ({"losses": "mine.py:noisy_loss"}, "two calls on the same rows differ"),
        ({"losses": "mine.py:relative_loss"}, "depends on the rest of its batch"),
    ],
)
def test_what_is_not_one_fixed_function_of_a_row_is_refused_before_training(folder, change, cause):
    with pytest.raises(hb.InputError, match=rf"mine\.py:\w+ .*{cause}"):
        make_plan(write_config(folder, **change))
    assert not list(folder.rglob("model.npz"))


def test_a_format_1_network_is_retrained_only_if_it_was_not_stored_whole(folder):
    options = {"hypotheses": modules("batch_norm", "in_place"), "losses": "logistic"}
    plan, _ = sweep(folder, **options)
    for record in map(plan.store.model, plan.config.cells):
        values, arrays = record.read()
        del values["format"]
        record.write(values, {name: a for name, a in arrays.items() if "buffer:" not in name})
    for passed_trial in plan.store.folder.glob("trials/*"):
        passed_trial.unlink()
    make_plan(write_config(folder, **options))
    assert [plan.store.model(cell).exists() for cell in plan.config.cells] == [False, True]
