"""The statistics, on cases that are small enough to work by hand."""

import math

import numpy as np
import pytest
from scipy import stats

from hbounds.analysis.paired_test import paired_p_value
from hbounds.analysis.population import PopulationLoss
from hbounds.analysis.ranking import NO_BETTER_THAN_CONSTANT, compare_leaders, rank
from hbounds.best_in_class.results import LeastRisk
from hbounds.core.interval import Interval
from hbounds.evaluation.results import Decisions, Measurement, Risk, Summary
from hbounds.evaluation.sampling import Sample
from hbounds.targets.base import ZERO_ONE

ROWS = 200
LABELS = np.arange(ROWS) % 2
SAMPLE = Sample.of(np.eye(2)[LABELS], None, ZERO_ONE)
ZEROS = Interval.exact(np.zeros(ROWS))


def wrong_on_first(count):
    return (np.arange(ROWS) < count).astype(float)


def method(errors):
    """One seed and one fold, whose model errs on the first so many rows."""
    wrong = wrong_on_first(errors)
    summary = Summary(wrong.mean(), [wrong.mean()] * 2, 2, False, 1, 1, constant_risks=[0.5, 0.5])
    decisions = Decisions(LABELS ^ wrong.astype(int), Interval.exact(np.ones(ROWS, bool)))
    return [[Measurement(summary, decisions, Risk.of(Interval.exact(wrong), ZEROS), None)]]


def test_a_ranking_s_p_values_are_paired_t_tests_times_the_number_of_pairs():
    ranking = rank([method(40), method(20), method(95), method(25)], SAMPLE)
    assert [ranked.index for ranked in ranking] == [1, 3, 0, 2]
    standings = [ranked.standing for ranked in ranking]
    assert standings == ["best", "tied", "worse", NO_BETTER_THAN_CONSTANT]
    alone = stats.ttest_rel(wrong_on_first(25), wrong_on_first(20)).pvalue
    assert alone < 0.05
    assert ranking[1].p_value == pytest.approx(6 * alone)


def test_a_leader_s_upper_limit_allows_for_the_methods_of_all_sets():
    rankings = [rank([method(20), method(30)], SAMPLE), rank([method(60)], SAMPLE)]
    first, second = compare_leaders(rankings)
    assert (first.standing, second.standing) == ("best", "worse")
    exact = stats.binomtest(20, ROWS).proportion_ci(1 - 0.05 / 3)
    assert first.upper_limit == pytest.approx(exact.high)


def test_folds_that_agree_inflate_the_rows_variance_as_nadeau_and_bengio_say():
    differences = np.tile(np.random.default_rng(0).normal(0.3, 1, 50), 4)
    statistic = differences.mean() / (stats.sem(differences) * math.sqrt(1 + 4 / 3))
    found = paired_p_value(differences, fold_sizes=[50] * 4)
    assert found == pytest.approx(2 * stats.t.sf(statistic, 199), rel=1e-4)


@pytest.mark.parametrize(("reference", "least_risk"), [(0.3, 0.275), (0.42, math.nan)])
def test_the_population_s_least_risk_weighs_each_fit_by_its_rows(reference, least_risk):
    """(200·0.2 + 600·0.3) / 800. A reference above 2·0.2 + 0.01 shows that the fit interpolates."""
    ones = np.ones(ROWS)
    risk = Risk(Interval.exact(0.5), Interval.exact(0.0), ZEROS, Interval.exact(0.5 * ones))
    fit = LeastRisk(fitted=Interval.exact(0.2 * ones), reference=Interval.exact(reference * ones))
    found = PopulationLoss.of_surrogate(risk, SAMPLE).least_risk(fit, 600, mean_gain=1.0)
    assert found == pytest.approx(least_risk, nan_ok=True)
