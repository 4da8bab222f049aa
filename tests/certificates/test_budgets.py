"""How a budget is shared out among a network's rows, and what a user is told when it ends."""

import math
import re

import pytest
import torch
from torch import nn

import hbounds as hb
from hbounds.attacks.threat import Threat
from hbounds.certificates.crown import narrowing
from hbounds.certificates.crown.alpha_crown import AlphaCrown
from hbounds.certificates.crown.certifier import NetworkCertifier
from hbounds.certificates.crown.graph import LinearForm, minimize_planes
from hbounds.hypotheses.recognition import as_member
from tests.models import normal

ROWS, GAMMA = 60, 0.02


def deep(width=48):
    """A network whose intervals prove little, with its rows and their predicted labels."""
    torch.manual_seed(0)
    layers = [nn.Linear(12, width), nn.ReLU()]
    for _ in range(3):
        layers += [nn.Linear(width, width), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(width, 3)).double().requires_grad_(False)
    x = normal(ROWS, 12)
    network[-1].bias -= network(x).mean(0)
    return network, x, network(x).argmax(1)


def certifier_and_margins():
    network, x, labels = deep()
    certifier = NetworkCertifier.of(
        as_member(network, x, math.inf, False), x, Threat(math.inf, 0.1)
    )
    identity = torch.eye(3).double()
    return certifier, identity[labels, None] - identity


@pytest.mark.parametrize("table_values", [0, 2**25])
def test_the_ranges_give_the_lines_of_two_passes_from_every_unit(table_values, monkeypatch):
    monkeypatch.setattr(narrowing, "_MAX_TABLE_VALUES", table_values)
    certifier, _ = certifier_and_margins()
    graph, x, ball = certifier.graph, certifier.x[:1], certifier.ball
    found = certifier.ranges.narrower.crown_ranges(x, ball).ranges
    unstable = 0
    for step in (step for step in graph.steps[1:] if not step.operation.affine):
        (source,) = step.inputs
        units = torch.eye(48).double()[None, :, None]
        below, above = (
            sign
            * minimize_planes(
                *graph.planes(x, LinearForm.of_step(source, sign * units), found), ball
            )[0]
            for sign in (1, -1)
        )
        low, high = (end.flatten(1) for end in found[source])
        is_unstable = (low < 0) & (high > 0)
        assert (low >= below - 1e-12)[is_unstable].all() and (high <= above + 1e-12)[
            is_unstable
        ].all()
        assert not is_unstable[(below >= 0) | (above <= 0)].any()
        unstable += int(is_unstable.sum())
    assert unstable > 20


def test_no_row_gets_optimized_slopes_until_every_row_has_had_crown(monkeypatch):
    searched = []
    optimize = AlphaCrown.optimize
    monkeypatch.setattr(
        AlphaCrown, "optimize", lambda self, *given: searched.append(1) or optimize(self, *given)
    )
    seen = set()
    for budget in (0, 5, 10, 20, 30, 45, 200):
        certifier, margins = certifier_and_margins()
        searched.clear()
        found = certifier.tighten(margins, torch.full((ROWS, 3), 1e3).double(), budget)
        reached = int(found.lower.isfinite().all(1).sum())
        assert found.spent <= budget and (reached == ROWS or not searched)
        seen.add((0 < reached < ROWS, bool(searched), bool(found.left_out.any())))
    assert {(True, False, True), (False, True, True), (False, True, False)} <= seen


def test_the_error_and_every_labels_loss_share_a_rows_ranges(monkeypatch):
    rows = []
    crown_ranges = narrowing.Narrower.crown_ranges
    monkeypatch.setattr(
        narrowing.Narrower,
        "crown_ranges",
        lambda self, x, ball: rows.append(len(x)) or crown_ranges(self, x, ball),
    )
    network, x, _ = deep()
    found = hb.evaluate(network, x, (9 * network(x)).softmax(1), gamma=GAMMA)
    assert sum(rows) == ROWS and found["reason"] == ""


@pytest.mark.parametrize(
    ("key", "risk", "end"),
    [("branches", "error", "target_risk_hi"), ("loss_branches", "loss", "surrogate_risk_hi")],
)
def test_the_reason_counts_the_rows_left_out_and_names_the_key(key, risk, end):
    given = (*deep(), "logistic", GAMMA)
    whole = hb.evaluate(*given)
    short = hb.evaluate(*given, **{key: 0})
    said = rf"the budget left (\d+) of {ROWS} rows out of the {risk}'s certificate: "
    (count,) = re.fullmatch(
        rf"{said}raise evaluation\.{key} to narrow it", short["reason"]
    ).groups()
    assert whole["reason"] == "" and whole[end] < short[end]
    still_open = round(ROWS * (short["target_risk_hi"] - short["target_risk_lo"]))
    assert int(count) == (still_open if risk == "error" else ROWS)


def test_one_hidden_layer_says_so_too():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(12, 40), nn.ReLU(), nn.Linear(40, 3)).double()
    x = normal(200, 12)
    given = (network, x, network(x).argmax(1), "logistic", 0.2)
    short = hb.evaluate(*given, branches=0, milp_programs=0, loss_branches=0)
    still_open = round(200 * (short["target_risk_hi"] - short["target_risk_lo"]))
    assert still_open > 0 and f"left {still_open} of 200 rows out of the error's" in short["reason"]
    assert hb.evaluate(*given, loss_branches=0)["reason"] == ""


def test_the_budget_reaches_hard_rows_that_lie_together():
    """They fill the first of ten chunks. The other rows need nothing, since they are wrong."""
    network, x, _ = deep()
    x = normal(1040, 12)
    labels = network(x).argmax(1)
    labels[104:] = (labels[104:] + 1) % 3
    found = hb.evaluate(
        network, x, labels, "logistic", GAMMA, branches=20, queries=0, loss_branches=0
    )
    assert "error's certificate" not in found["reason"]
    assert found["target_risk_hi"] - found["target_risk_lo"] < 0.02


def test_a_float64_networks_weights_are_not_rounded():
    network, x, _ = deep()
    network.insert(1, nn.BatchNorm1d(48).double().eval())
    network[1].running_mean.normal_()
    scores = as_member(network, x, math.inf, False).scores(x[None])[0]
    torch.testing.assert_close(scores, network(x), atol=1e-14, rtol=0)
