"""The search itself, on parabolas whose peaks are known, and the bound of a network's node."""

import itertools
import math
from dataclasses import dataclass, replace

import pytest
import torch
from scipy.optimize import linprog

from hbounds.attacks.threat import Threat
from hbounds.certificates.branch_and_bound import BranchingOptions, Nodes, branch_and_bound
from hbounds.certificates.relu import ReluCertifier
from hbounds.hypotheses.sets import Relu
from tests.models import normal, random_model


@dataclass(frozen=True)
class Segments(Nodes):
    low: torch.Tensor
    high: torch.Tensor


class Parabolas:
    """Row i is 1 − (t − peak_i)² on [0, 1]. Its supremum is 1, and its slope is within ±2."""

    def __init__(self, weights):
        self.weights = torch.tensor(weights).double()
        self.peaks = torch.linspace(0.13, 0.91, len(weights)).double()
        self.incumbent = 1 - self.peaks**2
        self.bounded = 0

    def roots(self):
        zeros = torch.zeros_like(self.peaks)
        return Segments(torch.arange(len(zeros)), zeros + 3, zeros, zeros + 1)

    def branch(self, parents):
        middle = (parents.low + parents.high) / 2
        return replace(parents, high=middle).joined(replace(parents, low=middle))

    def bound(self, nodes):
        self.bounded += len(nodes)
        values = 1 - ((nodes.low + nodes.high) / 2 - self.peaks[nodes.row]) ** 2
        self.incumbent = self.incumbent.scatter_reduce(0, nodes.row, values, "amax")
        return nodes.bounded_by(values + nodes.high - nodes.low)


@pytest.mark.parametrize("max_values", [8, 2**20])
@pytest.mark.parametrize("budget", [0, 1, 7, 100, 3000])
def test_the_ends_hold_wherever_budget_or_memory_stops_the_search(budget, max_values):
    problem = Parabolas([1, 1, 1, 1, 1])
    options = BranchingOptions(max_values=max_values)
    result = branch_and_bound(problem, problem.roots(), budget, options)
    assert (problem.incumbent <= 1).all() and (result.upper >= 1).all()
    assert result.spent == problem.bounded <= budget


def test_the_search_ends_at_its_tolerance_with_budget_to_spare():
    problem = Parabolas([1, 1, 1])
    result = branch_and_bound(problem, problem.roots(), 10**6, BranchingOptions(tolerance=1e-3))
    assert (result.upper <= 1.001).all()
    assert result.spent < 1000


def test_the_budget_goes_to_the_rows_that_weigh_most():
    problem = Parabolas([0.01, 1, 0.01])
    widths = branch_and_bound(problem, problem.roots(), 60).upper - 1
    assert 3 * widths[1] < widths[0].minimum(widths[2])


def linear_relaxation(certifier, coefficients, signs):
    """The least Σ a·v over z and the outputs v, with the usual triangle around each free unit."""
    weight = certifier.weight
    centre = certifier.centre[0]
    half_width = certifier.ball.radius * weight.abs().sum(-1)
    outputs = torch.eye(len(weight)).double()
    rows = []
    limits = []
    for unit, sign in enumerate(signs):
        low = float(centre[unit] - half_width[unit])
        high = float(centre[unit] + half_width[unit])
        low = 0 if sign > 0 else min(low, 0)
        high = 0 if sign < 0 else max(high, 0)
        slope = high / (high - low)
        rows.append(torch.cat([weight[unit], -outputs[unit]]))
        limits.append(-centre[unit])
        rows.append(torch.cat([-slope * weight[unit], outputs[unit]]))
        limits.append(slope * (centre[unit] - low))
    features = weight.shape[1]
    bounds = [(-certifier.ball.radius, certifier.ball.radius)] * features + [(0, None)] * len(signs)
    objective = torch.cat([torch.zeros(features), coefficients])
    matrix = torch.stack(rows).numpy()
    result = linprog(objective.numpy(), matrix, torch.stack(limits).numpy(), bounds=bounds)
    return result.fun if result.success else math.inf


def test_a_nodes_bound_rises_to_its_linear_relaxation_and_never_past_it():
    model = random_model(Relu(6), features=4, classes=3)
    certifier = ReluCertifier.of(model, 0.1 * normal(1, 4), Threat(math.inf, 1.0))
    assert (certifier.weight.abs().sum(-1) > certifier.centre.abs()).all()  # all can change sign
    signs = [[*first, 0, 0, 0] for first in itertools.product((-1, 0, 1), repeat=3)]
    function = torch.tensor([1.0, -1, 0]).double()
    coefficients = function @ certifier.outer
    expected = torch.tensor([linear_relaxation(certifier, coefficients, one) for one in signs])

    rows = torch.zeros(len(signs), dtype=torch.long)
    balls = certifier.whole_balls(rows, expected, torch.zeros(len(signs), 4))
    nodes = replace(balls, signs=torch.tensor(signs, dtype=torch.int8))
    for steps in (0, 3, 300):
        lower = certifier.bound_nodes(nodes, function.expand(len(signs), -1), steps).lower
        assert (lower <= expected + 1e-6).all()
    shortfall = (expected - lower)[expected.isfinite()]
    assert shortfall.median() < 1e-3
