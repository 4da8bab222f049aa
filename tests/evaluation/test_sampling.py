"""Standard errors, confidence intervals and the paired test, against SciPy and by simulation."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import hbounds as hb
from benchmarks import ranking
from hbounds.analysis.paired_test import Differences
from hbounds.core.interval import Interval
from hbounds.evaluation.sampling import Sample
from hbounds.reporting.mlflow import saved_view
from hbounds.reporting.mlflow.runs import cell_runs
from hbounds.reporting.paper.display import for_reading
from hbounds.reporting.prose import findings
from hbounds.targets.balanced import BalancedSpec
from hbounds.targets.base import ZERO_ONE
from tests.sweeps import sweep


def at_most_5_percent(share, trials):
    return share < 0.05 + 3 * (0.05 * 0.95 / trials) ** 0.5


def paired_p_value(differences, groups=None):
    rows = len(differences)
    losses = Interval.exact(np.array([[differences], [0 * differences]]))
    groups = np.arange(rows) if groups is None else groups
    return Differences.of(losses, groups, (rows,)).p_value(0, 1)


def test_the_paired_test_agrees_with_scipy():
    a, b = np.random.default_rng(0).normal([[0.4], [0]], 1, (2, 40))
    assert paired_p_value(a - b) == pytest.approx(stats.ttest_rel(a, b).pvalue, rel=1e-4)
    assert paired_p_value(b - a) == 1
    copies = np.arange(40).repeat(7)
    assert paired_p_value((a - b)[copies], groups=copies) == pytest.approx(paired_p_value(a - b))


@pytest.mark.parametrize("case", ranking.CASES)
@pytest.mark.parametrize("folds", [1, 3])
def test_a_table_of_equal_losses_seldom_has_one_that_is_worse(case, folds):
    assert at_most_5_percent(ranking.in_a_table(ranking.CASES[case], 1000, folds=folds), 1000)


@pytest.mark.parametrize("case", [*ranking.CASES][:3])
def test_a_loss_that_is_10_points_worse_is_found_in_a_table(case):
    assert ranking.in_a_table(ranking.CASES[case], 200, deficit=0.1) >= 0.85


@pytest.mark.parametrize("folds", [2, 3, 5])
def test_lucky_folds_seldom_make_a_loss_worse(folds):
    assert at_most_5_percent(ranking.with_lucky_folds(folds, 1000), 1000)


@pytest.mark.parametrize("seeds", [2, 3])
def test_lucky_seeds_seldom_make_a_loss_worse_but_a_lead_does(seeds):
    assert ranking.with_lucky_seeds(seeds, 0.03, 20_000) <= 0.05
    assert ranking.with_lucky_seeds(seeds, 0.005, 100, lead=0.15) > 0.9


@pytest.mark.parametrize("rare", [0.05, 0.5, 0.9])
def test_the_balanced_interval_covers_with_a_rare_class(rare):
    assert ranking.balanced_coverage([300, 8], [0.1, rare], 500) >= 0.95


def test_with_one_class_the_balanced_interval_is_the_exact_binomial_one():
    sample = Sample.of(np.eye(2)[[0] * 30], None, ZERO_ONE)
    found = sample.balanced_interval(1 * (np.arange(30) < 4), Interval.exact(np.ones(30, bool)))
    assert found == pytest.approx(tuple(stats.binomtest(4, 30).proportion_ci()))


def test_the_balanced_standard_error_is_that_of_each_class_s_binomial():
    y, wrong = np.repeat([0, 1], [200, 10]), np.r_[np.arange(200) < 20, np.arange(10) < 4]
    p = np.eye(2)[y]
    sample = Sample.of(p, None, BalancedSpec().on(["a", "b"], p))
    by_hand = (0.1 * 0.9 / 199 + 0.4 * 0.6 / 9) ** 0.5 / 2
    assert sample.losses(y ^ wrong, 1).mean() == pytest.approx(0.25)
    assert sample.standard_error(y ^ wrong, 1) == pytest.approx(by_hand, rel=0.01)


def test_repeated_rows_keep_their_own_labels_noise(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=1000)
    y = x ^ (rng.random(1000) < 0.3)
    by_hand = stats.sem(x != y)
    network = torch.nn.Linear(1, 2)
    network.weight.data, network.bias.data = torch.tensor([[0.0], [2]]), torch.tensor([1.0, 0])
    assert hb.evaluate(network, x[:, None], y)["standard_error"] == pytest.approx(by_hand)
    pd.DataFrame({"x": x, "label": y}).to_csv(tmp_path / "d.csv", index=False)
    tables = sweep(tmp_path, datasets={"d": {"path": "d.csv", "test_path": "d.csv"}})[1]
    assert [*tables.cells.standard_error, *tables.ranking.standard_error] == pytest.approx(
        [by_hand] * 4
    )


def test_a_small_lead_on_repeated_rows_is_a_tie():
    """The models differ on one feature vector, where the labels are 151 to 149."""
    y = np.r_[np.arange(300) < 151, np.ones(300)].astype(int)
    sample = Sample.of(np.eye(2)[y], None, ZERO_ONE)
    first, second = (sample.losses(np.repeat([k, 1], 300), 1) for k in (0, 1))
    assert paired_p_value(first - second) == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_a_network_without_a_certificate_is_reported_by_its_attack(tmp_path):
    layers = "nn.Sequential(nn.Linear(d, 16), nn.Tanh(), nn.Linear(16, c))"
    (tmp_path / "net.py").write_text(f"from torch import nn\nmake = lambda d, c: {layers}\n")
    options = {"hypotheses": {"net": {"kind": "module", "factory": "net.py:make"}}, "gamma": 0.02}
    data = {"d": {"source": "wine"}}
    plan, tables = sweep(
        tmp_path, datasets=data, losses="max/rho", training={"steps": 300}, **options
    )
    (cell,), (ranked,) = tables.cells.itertuples(), tables.ranking.itertuples()
    error = cell.target_risk_lo
    assert 0 < error < 0.3 and cell.target_risk_hi == 1
    assert cell.error_basis == ranked.basis == "attack only"
    for row in (cell, ranked):
        assert row.standard_error == pytest.approx(
            (error * (1 - error) / (row.eval_rows - 1)) ** 0.5
        )
        assert row.balanced_error_ci_low < row.balanced_error < row.balanced_error_ci_high < 0.5
    judged = tables.bounds[tables.bounds.tightness.notna()]
    assert set(judged.tightness_basis) == {"attack only"}
    assert judged.tightness.tolist() == pytest.approx((error / judged.regret_bound_lo).tolist())
    assert for_reading(tables)["loss_ranking"].frame["Balanced"][0].endswith("(attack)")
    (run,) = cell_runs(plan, tables, {}, whole=True)
    assert run.metrics["robust_error"] == error and run.tags["error_basis"] == "attack only"
    assert "metrics.`robust_error_hi`" not in saved_view.STATE


def test_the_headline_counts_only_checks_that_could_have_failed():
    bounds = pd.DataFrame({"cell_id": [*"aabbc"], "vacuous": [False, True, True, True, False]})
    tables = {
        "bounds": bounds.assign(verdict="holds", standing="proved", basis="certified", theorem=""),
        "cells": pd.DataFrame({"status": ["ok"] * 3}),
    }
    assert findings.answer(tables).text == (
        "Proved bounds were tested on 3 models. "
        "They held in 2 of the 2 tests that could have failed; none was violated. "
        "In 3 other tests the bound is vacuous: it allows even the worst possible error. "
        "A bound that is not vacuous exists for 2 of 3 models."
    )
