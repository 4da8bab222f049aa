"""The statistics, on cases that are small enough to work by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from hbounds.analysis.paired_test import Differences
from hbounds.analysis.population import PopulationLoss
from hbounds.analysis.ranking import FEW_SEEDS, NO_BETTER_THAN_CONSTANT, compare_leaders, rank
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


def model(errors):
    """It errs on the first so many rows."""
    wrong = wrong_on_first(errors)
    summary = Summary(wrong.mean(), [wrong.mean()] * 2, 2, False, 1, 1, constant_risks=[0.5, 0.5])
    decisions = Decisions(LABELS ^ wrong.astype(int), Interval.exact(np.ones(ROWS, bool)))
    return Measurement(summary, decisions, Risk.of(Interval.exact(wrong), ZEROS), None)


def method(*errors):
    """With one fold, and a seed for each count of errors that is not None."""
    return {seed: [model(count)] for seed, count in enumerate(errors) if count is not None}


def test_a_ranking_s_p_values_are_paired_t_tests_times_the_number_of_pairs():
    ranking = rank([method(40), method(20), method(95), method(25)], SAMPLE)
    assert [ranked.index for ranked in ranking] == [1, 3, 0, 2]
    standings = [ranked.standing for ranked in ranking]
    assert standings == ["best", "tied", "worse", NO_BETTER_THAN_CONSTANT]
    alone = stats.ttest_rel(wrong_on_first(25), wrong_on_first(20)).pvalue
    assert alone < 0.05
    assert ranking[1].deficit.p_value == pytest.approx(6 * alone)


def test_a_deficit_s_interval_is_student_s_with_an_allowance_for_the_pairs_below():
    ranking = rank([method(20), method(50), method(60)], SAMPLE)
    paired = stats.ttest_rel(wrong_on_first(50), wrong_on_first(20))
    low = paired.confidence_interval(1 - 0.05 / 3).low
    deficit = ranking[1].deficit
    assert ranking[1].behind_leader == pytest.approx(30 / ROWS)
    assert deficit.interval.low == pytest.approx(low)
    assert 0 < deficit.interval.high - paired.confidence_interval(0.95).high < 3 / ROWS
    assert ranking[0].behind_leader == 0 and ranking[0].deficit.interval == (0, 0)


def test_models_that_agree_on_every_row_may_still_differ_by_wilson_s_limit():
    _, second = rank([method(20), method(20)], SAMPLE)
    wilson = stats.binomtest(0, ROWS).proportion_ci(method="wilson").high
    assert second.deficit.interval == pytest.approx((0, wilson), rel=0.03)


def test_a_certificate_that_varies_with_the_seed_counts_as_luck():
    def losses(*ends):
        return np.array([[wrong_on_first(count) for count in seeds] for seeds in ends])

    lower, upper = losses((60, 60, 60), (0, 0, 0)), losses((60, 60, 60), (5, 30, 55))
    differences = Differences.of(Interval(lower, upper), np.arange(ROWS), (ROWS,))
    assert differences.p_value(0, 1) > stats.ttest_1samp([55, 30, 5], 0).pvalue > 0.05


def test_luck_that_a_seed_gives_to_both_methods_cancels():
    assert rank([method(5, 30, 55), method(30, 55, 80)], SAMPLE)[1].standing == "worse"
    unpaired = rank([method(5, 30, 55), method(80, 55, 30)], SAMPLE)[1]
    assert (unpaired.standing, unpaired.caveat) == ("tied", FEW_SEEDS)


def test_a_method_that_lacks_a_seed_is_compared_on_the_others():
    _, second = rank([method(0, 60, 60), method(None, 60, 60)], SAMPLE)
    assert (second.standing, second.behind_leader) == ("tied", 0)
    _, second = rank([method(10, 10, None), method(70, 70, 70)], SAMPLE)
    assert (second.standing, second.behind_leader) == ("worse", pytest.approx(0.3))
    first, second = rank([method(30, 30, None), method(10, 10, 75)], SAMPLE)
    assert (first.index, second.standing) == (1, "worse")
    _, second = rank([method(10, None), method(None, 70)], SAMPLE)
    assert (second.standing, second.deficit.interval) == ("tied", (0, 1))


def test_a_method_that_is_no_better_than_a_constant_does_not_blur_the_others():
    ranking = rank([method(20, 20, 20), method(45, 45, 45), method(100, 190, 140)], SAMPLE)
    assert [ranked.standing for ranked in ranking] == ["best", "worse", NO_BETTER_THAN_CONSTANT]


def test_the_pooled_variance_is_that_of_a_two_way_analysis():
    losses = np.random.default_rng(0).random((5, 3, 20))
    _, pooled = Differences.of(Interval.exact(losses), np.arange(20), (20,)).pooled_parts
    design = np.column_stack([np.eye(5).repeat(3, axis=0), np.tile(np.eye(3), (5, 1))[:, 1:]])
    (residual_squares,) = np.linalg.lstsq(design, losses.mean(axis=2).ravel())[1]
    assert pooled.degrees_of_freedom == 8
    assert pooled.variance == pytest.approx(2 * residual_squares / 8 / 3)


def test_a_leader_s_upper_limit_allows_for_the_methods_of_all_sets():
    rankings = [rank([method(20), method(30)], SAMPLE), rank([method(60)], SAMPLE)]
    first, second = compare_leaders(rankings)
    assert (first.standing, second.standing) == ("best", "worse")
    exact = stats.binomtest(20, ROWS).proportion_ci(1 - 0.05 / 3)
    assert first.upper_limit == pytest.approx(exact.high)


def test_folds_that_agree_inflate_the_rows_variance_as_nadeau_and_bengio_say():
    differences = np.tile(np.random.default_rng(0).normal(0.3, 1, 50), 4)
    statistic = differences.mean() / (stats.sem(differences) * math.sqrt(1 + 4 / 3))
    losses = Interval.exact(np.array([[differences], [0 * differences]]))
    found = Differences.of(losses, np.arange(200), (50,) * 4).p_value(0, 1)
    assert found == pytest.approx(2 * stats.t.sf(statistic, 199), rel=1e-4)


def population_of(by_row, polynomial=True):
    exact = Interval.exact(float(np.mean(by_row)))
    risk = Risk(exact, Interval.exact(0.0), ZEROS, Interval.exact(by_row))
    return PopulationLoss.of_surrogate(risk, SAMPLE, unit=1.0, polynomial=polynomial)


@pytest.mark.parametrize(
    ("risk", "reference", "error", "doubt"),
    [
        (0.5, 0.3, 0.5 - (200 * 0.2 + 600 * 0.3) / 800, ""),
        (0.5, 0.42, math.nan, "interpolation"),  # above 2·0.2 + 0.01
        (0.5, 0.19, math.nan, "poor fit"),
    ],
)
def test_the_population_s_least_risk_weighs_each_fit_by_its_rows(risk, reference, error, doubt):
    ones = np.ones(ROWS)
    fit = LeastRisk(fitted=Interval.exact(0.2 * ones), reference=Interval.exact(reference * ones))
    split = SimpleNamespace(estimation_error=Interval(0.0, risk))
    found = population_of(risk * ones).estimation_error(split, fit, training_rows=600)
    assert found.value == pytest.approx(error, nan_ok=True)
    assert found.doubt == doubt


def test_a_heavy_tail_leaves_a_risk_without_an_upper_end_and_so_the_interval_covers():
    """A lognormal loss has the mean exp(σ²/2). Student's interval alone misses it often."""
    rng = np.random.default_rng(0)

    def risks(sigma, polynomial):
        draws = np.exp(sigma * rng.standard_normal((200, ROWS)))
        return [population_of(by_row, polynomial).risk for by_row in draws]

    def coverage(found, sigma):
        return np.mean([risk.low <= math.exp(sigma**2 / 2) <= risk.high for risk in found])

    assert coverage(risks(4, polynomial=True), 4) < 0.7
    heavy = risks(4, polynomial=False)
    assert coverage(heavy, 4) > 0.95
    assert all(math.isnan(risk.value) and risk.doubt == "heavy tail" for risk in heavy)
    light = risks(0.5, polynomial=False)
    assert coverage(light, 0.5) > 0.93
    assert all(math.isfinite(risk.high) and not risk.doubt for risk in light)
