"""The logit-adjusted loss: its C*, its bound, and priors outside a sweep."""

import json
import math

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import entropy
from torch.nn.functional import cross_entropy

import hbounds as hb
from hbounds.cli import main
from hbounds.theory.bounds import results_for
from hbounds.theory.setting import Setting
from tests.sweeps import ROOT

PRIORS = np.array([0.7, 0.2, 0.1])
EXAMPLES = ROOT / "examples/long_tail.py"


@pytest.mark.parametrize("box", [0.0, 0.3, 2.0, math.inf])
def test_its_minimum_is_a_solvers(box):
    p = np.vstack([np.random.default_rng(0).dirichlet(np.ones(3), 4), [0, 0.4, 0.6]])
    lo, hi = hb.minimal_conditional_risk(hb.loss("logit_adjusted", priors=PRIORS), p, box)
    for row, ends in zip(p, zip(lo, hi, strict=True), strict=True):
        h = cp.Variable(3)
        risk = cp.log_sum_exp(h + np.log(PRIORS)) - row @ (h + np.log(PRIORS))
        expected = entropy(row)
        if box < math.inf:
            expected = cp.Problem(cp.Minimize(risk), [cp.abs(h) <= box]).solve()
        assert [float(end) for end in ends] == pytest.approx([expected] * 2, abs=1e-6)


@pytest.mark.parametrize("c", [2, 3, 10])
def test_its_bound_holds_on_random_points_and_a_tenth_less_does_not(c):
    rng = np.random.default_rng(c)
    ratios = []
    for rare in (1 / c, 0.3 / c, 0.01):
        priors = np.array([rare] * 2 + [(1 - 2 * rare) / max(1, c - 2)] * (c - 2))
        priors /= priors.sum()
        p = np.vstack([rng.dirichlet(np.r_[20, 20, [a] * (c - 2)], 300) for a in (0.01, 5)])
        scores = np.log(p.clip(1e-300) / priors)
        scores[:, :2] = np.log(p[:, :2].sum(1, keepdims=True) / priors[:2].sum())  # a tie
        scores[::2] += rng.normal(size=(300, c))
        gains = p / (c * priors)
        t = gains.max(1) - gains[np.arange(600), hb.predict(scores)]
        loss = hb.loss("logit_adjusted", priors=priors)
        r = loss.conditional_risk(torch.tensor(scores), torch.tensor(p)).numpy() - entropy(p.T)
        setting = Setting(c, {"pi_min": priors.min()}, balanced_by_priors=True)
        (bound,) = results_for("logit_adjusted", setting)
        assert not bound.obstacle(setting)
        ratios.append((t / bound.transform(setting)(r.clip(1e-12))).max())
    assert min(ratios) > 0.9 and max(ratios) <= 1 + 1e-6


def test_the_command_fails_to_refute_the_bound_and_refutes_a_stronger_one(capsys):
    words = ["check", "logit_adjusted", "--priors", "8,1,1", "--target", "balanced", "--json"]
    assert main(words) == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert result["verdict"] == "not_refuted" and 0.98 < result["tightness"] <= 1

    assert main([*words, "--bound", "sqrt(1.5*r)/(c*pi_min)"]) == 1
    found = json.loads(capsys.readouterr().out)
    scope = {}
    exec(found["reproduce"], scope)
    assert float(scope["t"]) > math.sqrt(1.5 * float(scope["r"])) / 0.3


def test_without_the_adjustment_the_cross_entropy_is_inconsistent_for_the_balanced_error():
    found = hb.check("logistic", priors=[8, 1, 1], target="balanced", weighted=False)
    assert found["verdict"] == "refuted"


def test_the_examples_equal_the_losses_that_they_generalize():
    scores, labels = torch.randn(9, 3, generator=torch.manual_seed(0)).double(), torch.arange(9) % 3
    adjusted = hb.loss("logit_adjusted", priors=PRIORS)(scores, labels)
    gla = hb.loss(f"{EXAMPLES}:gla", priors=[70, 20, 10], q=0)
    torch.testing.assert_close(gla(scores, labels), adjusted)
    for name in ("gla", "gca"):
        own = hb.loss(f"{EXAMPLES}:{name}", priors=[1, 1, 1], q=0.7)
        torch.testing.assert_close(own(scores, labels), hb.loss("gce")(scores, labels))


def test_an_audit_and_an_evaluation_weigh_the_labels_to_the_priors():
    network = torch.nn.Linear(2, 3).double()
    x = torch.randn(60, 2, generator=torch.manual_seed(0)).double()
    y = torch.tensor([0] * 10 + [1] * 20 + [2] * 30)
    scores = network(x).detach()
    by_row = cross_entropy(scores + torch.tensor(PRIORS).log(), y, reduction="none")
    expected = sum(share * by_row[y == k].mean().item() for k, share in enumerate(PRIORS))

    counts = pd.Series({2: 10, 0: 70, 1: 20})
    options = {"loss": "logit_adjusted", "target": "balanced", "priors": counts}
    for found in (hb.audit(scores, y, **options), hb.evaluate(network, x, y, **options)):
        assert found["surrogate_regret_lo"] == pytest.approx(expected) and not found["weighted"]
        bound = found["bounds"][0]
        assert (bound["verdict"], bound["premise"]) == ("holds", "holds")
        assert bound["bound_hi"] == pytest.approx(math.sqrt(2 * expected) / 0.3)
    assert hb.audit(scores, y, "logit_adjusted", priors=PRIORS)["bounds"][0]["verdict"] == (
        "not_applicable"
    )


def test_on_balanced_rows_a_reweighted_loss_loses_the_theorems_of_the_plain_error():
    scores, y = torch.eye(2).repeat(4, 1), [0, 1] * 4
    found = hb.audit(scores, y, "logistic", target="balanced", weighted=False, priors=[9, 1])
    assert {row["verdict"] for row in found["bounds"][:-1]} == {"not_applicable"}


def test_a_function_keeps_priors_of_its_own():
    def typed(scores, labels, priors=(0.5, 0.5)):
        return cross_entropy(scores + scores.new_tensor(priors).log(), labels, reduction="none")

    scores, labels = torch.zeros(1, 2), torch.tensor([0])
    assert hb.loss(typed)(scores, labels).item() == pytest.approx(math.log(2))
    assert hb.loss(typed, priors=(0.25, 0.75))(scores, labels).item() == pytest.approx(math.log(4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give `priors`"),
        ({"target": "balanced"}, "--priors"),
        ({"priors": [1, 2], "classes": 3}, "each of 3 classes"),
        ({"priors": [1, 0, 2]}, r"priors\[1\]"),
        ({"priors": 0.5}, "for each class"),
        ({"priors": [1, 2], "target": {"abstain": 0.2}}, "further action"),
    ],
)
def test_missing_or_faulty_priors_are_refused(options, message):
    with pytest.raises(hb.InputError, match=message):
        hb.check("logit_adjusted", **options)
