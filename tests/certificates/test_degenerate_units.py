"""Certificates where units are constant, tied or dead, against a grid over the ball."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.core.interval import Interval
from hbounds.hypotheses.recognition import as_member
from tests.certificates.test_networks import FUNCTIONS, MIDDLES, built, grid_of
from tests.models import normal


def most_of(layer):
    """Four units in five, in runs that fill whole windows of an image."""
    place = torch.arange(len(layer.bias)) % 25
    return place < 0.8 * place.max()


def constant(layer):
    layer.weight[most_of(layer)] = 0


def tied(layer):
    layer.weight[:], layer.bias[:] = layer.weight[0].clone(), layer.bias[0].clone()


def dead(layer):
    layer.bias[most_of(layer)] = -50


DEGENERATIONS = [constant, tied, dead]


def around_points(network, threat, count=6):
    """The certifier, a grid of z, and the network's own functions of the scores on it."""
    x = (2 * normal(count, 2)).sigmoid()
    model = as_member(network, x, threat.norm, False)
    assert NetworkCertifier.obstacle(model, x, threat) == ""
    z = grid_of(threat, x)
    scores = model.scores(threat.moved(x, z).reshape(1, -1, 2)).view(len(z), count, 3)
    return NetworkCertifier.of(model, x, threat), z, scores @ FUNCTIONS.T


@pytest.mark.parametrize("degenerate", DEGENERATIONS)
@pytest.mark.parametrize("name", MIDDLES)
@torch.no_grad()
def test_no_bound_exceeds_the_grid(name, degenerate):
    degenerate((network := built(MIDDLES[name])).first)
    threat = Threat(2.0 if degenerate is tied else math.inf, 0.15)
    certifier, z, values = around_points(network, threat)
    least, functions = values.amin(0), FUNCTIONS.expand(6, -1, -1)
    height, slope = certifier.planes(functions)
    assert (height + torch.einsum("njd,pnd->pnj", slope, z) <= values).all()
    intervals = certifier.lower_bounds(FUNCTIONS)
    tightened = certifier.tighten(functions, least, 10**6, jointly=True).lower
    assert intervals.isfinite().all() and (intervals <= tightened + 1e-9).all()
    assert (tightened <= least).all()


@pytest.mark.parametrize("name", MIDDLES)
@torch.no_grad()
def test_ends_that_cross_by_a_rounding_step_give_the_values_at_the_point(name):
    certifier, _, values = around_points(built(MIDDLES[name]), Threat(math.inf, 1e-13))
    up = torch.tensor(math.inf).double()
    crossed = [Interval(v.nextafter(up), v) for v in certifier.graph.values(certifier.x)]
    graph = certifier.graph
    height, _ = graph.planes(certifier.x, graph.of_scores(FUNCTIONS[None]), crossed)
    torch.testing.assert_close(height, values[0], atol=1e-6, rtol=0)


def pooled():
    """Its padding is constant, and so are many of the units that it pools."""
    image = [nn.Linear(2, 16), nn.ReLU(), nn.Unflatten(1, (1, 4, 4)), nn.ConstantPad2d(2, 0.3)]
    pooling = [nn.Conv2d(1, 3, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*image, *pooling, nn.Linear(27, 3))


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_planes_stay_below_a_pool_of_constant_units(seed):
    """A backward pass and an interval round such a unit differently, so that its ends cross."""
    torch.manual_seed(seed)
    certifier, z, values = around_points(pooled(), Threat(math.inf, 0.3), count=40)
    height, slope = certifier.planes(FUNCTIONS.expand(40, -1, -1))
    excess = values - height - torch.einsum("njd,pnd->pnj", slope, z)
    assert excess.min() >= 0 and excess.max() < 1


def one_hidden_layer():
    return nn.Sequential(nn.Linear(2, 25), nn.ReLU(), nn.Linear(25, 3))


@pytest.mark.parametrize("degenerate", DEGENERATIONS)
@pytest.mark.parametrize("make", [pooled, one_hidden_layer])
@pytest.mark.parametrize("seed", range(3))
def test_the_error_and_the_loss_enclose_the_grids(make, degenerate, seed):
    torch.manual_seed(seed)
    network, x = make().double().requires_grad_(False), normal(60, 2)
    network[0].weight *= 3
    degenerate(network[0])
    network[-1].bias -= network(x).mean(0) - 0.01 * torch.arange(3)
    labels, threat = network(x).argmax(1), Threat(math.inf, 0.3)
    scores = network((x + grid_of(threat, x)).flatten(0, 1)).view(-1, len(x), 3)
    error = (scores.argmax(-1) != labels).any(0).double().mean()
    losses = F.cross_entropy(scores.mT, labels.expand(len(scores), -1), reduction="none")
    found = hb.evaluate(network, x, labels, "logistic", 0.3, attack_steps=1, queries=0)
    assert error <= found["target_risk_hi"] + 1e-12
    assert losses.amax(0).mean() <= found["surrogate_risk_hi"] + 1e-12
