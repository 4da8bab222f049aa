"""The bfloat16 attack on a user's network, against the float32 one."""

import math

import pytest
import torch
from torch import nn

import hbounds as hb
from hbounds.attacks.autocast import autocast_probe, suits_autocast
from hbounds.attacks.pgd import pgd
from hbounds.attacks.threat import Threat
from hbounds.evaluation.distribution import Distribution
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.recognition import as_member
from tests.models import digits, measured, trainer_for

FIRST = torch.eye(64)[0]


@pytest.fixture(autouse=True)
def with_bfloat16(monkeypatch):
    """Without the hardware PyTorch emulates bfloat16, so the path runs on every machine."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, False)


class Viewing(nn.Module):
    """Large enough for bfloat16, and it flattens its images by `view`."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 8, 3, padding=1)
        self.second = nn.Sequential(nn.Linear(512, 200), nn.ReLU(), nn.Linear(200, 10))

    def forward(self, x):
        return self.second(self.first(x.view(-1, 1, 8, 8)).relu().view(len(x), -1))


class Float32Only(Viewing):
    def forward(self, x):
        scores = super().forward(x)
        scores.detach().numpy()  # NumPy has no bfloat16
        return scores


def member(network, norm=math.inf):
    return as_member(network, digits()[2], norm, False).to(torch.float32)


def test_only_a_large_float32_network_that_runs_in_bfloat16_gets_it(monkeypatch):
    assert suits_autocast(member(Viewing()), 64)
    assert not suits_autocast(member(Viewing()).to(torch.float64), 64)
    assert not suits_autocast(member(Float32Only()), 64)
    assert not suits_autocast(member(nn.Sequential(nn.Linear(64, 10), nn.Tanh())), 64)
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert not suits_autocast(member(Viewing()), 64)


@pytest.mark.parametrize(
    ("threat", "offset", "is_coarse"),
    [
        (Threat(math.inf, 0.1), 0, True),
        (Threat(2.0, 0.5), 0, True),
        (Threat(math.inf, 0.1), 100.1, False),  # bfloat16 rounds such features by up to 0.25
        (Threat(math.inf, 0.1, radii=torch.full((64,), 0.01)), 0.1, False),
        (Threat(math.inf, 0.1, radii=1 - FIRST), 100.1 * FIRST, False),  # a fixed one, as a year
    ],
)
def test_it_is_as_strong_or_is_left_in_float32(threat, offset, is_coarse):
    torch.manual_seed(0)
    model, loss = member(Viewing(), threat.norm), hb.loss("logistic")
    x, labels = (part[None, :100].float() for part in digits()[2:])
    x = x + offset

    def attacked(probe):
        return pgd(probe, lambda scores: loss.ascent(scores, labels), threat.ball(x), 0 * x, 10)

    def risk(z):
        return float(loss.on_one_hot(model.scores(threat.moved(x, z)), labels).mean())

    plain = attacked(model.perturbed_scores(x, threat.radii))
    found = attacked(autocast_probe(model, x, threat))
    assert found.dtype == torch.float32 and torch.equal(found, plain) != is_coarse
    assert risk(found) - risk(0 * x) == pytest.approx(risk(plain) - risk(0 * x), rel=0.02)


def test_it_trains_another_network_that_is_as_robust():
    torch.manual_seed(0)
    hypothesis, threat = member(Viewing()).hypothesis, Threat(math.inf, 0.1)
    x, p, *test_rows = digits()
    options = {"steps": 120, "batch_size": 64, "attack_steps": 3, "lr": (0.005,)}
    full, half = (
        trainer_for(hypothesis, ["logistic"], x, p, threat, half_precision=on, **options).finished()
        for on in (False, True)
    )
    assert any(not torch.equal(full.parameters[k], half.parameters[k]) for k in full.parameters)
    attacks_alone = EvaluationSettings(certify=False, queries=0)
    distribution = Distribution(*test_rows, hypothesis, threat)
    full_error, half_error = (
        measured(model, None, distribution, attacks_alone).target.risk.lo for model in (full, half)
    )
    assert half_error <= full_error + 0.03 < 0.35
