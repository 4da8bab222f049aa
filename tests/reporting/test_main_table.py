"""The main table and the advice, against the long tables and against values worked by hand."""

import math
import re
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import pytest
from scipy import stats

from hbounds.reporting.columns import names
from hbounds.reporting.figures.regret_split import parts
from hbounds.reporting.page.html import write_report
from hbounds.reporting.paper import latex
from hbounds.reporting.paper.blocks import Block, BlockTable, DisplayColumn
from hbounds.reporting.paper.main_table import main_table
from hbounds.reporting.paper.terminal import closing_summary
from hbounds.reporting.prose.advice import Advice
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.tables.cells import POPULATION
from hbounds.reporting.tables.over_seeds import population_means
from tests.browser import browser_page, needs_browser
from tests.sweeps import sweep

LOSSES = ["max/hinge", "max/rho", "constrained/sq_hinge"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    data = {"d": {"source": "gaussian_mixture", "train_size": [20, 200], "eval_size": 150}}
    return sweep(
        tmp_path_factory.mktemp("main"),
        datasets=data,
        hypotheses={"h": {"kind": "linear", "W": 15}},
        losses=LOSSES,
        gamma=[0, 0.1],
        seeds=[0, 1],
    )


def test_a_row_has_the_means_over_seeds_at_the_largest_training_size(swept):
    plan, tables = swept
    shown = pd.read_csv(plan.root / "tables/paper/errors_and_bounds-d-h.csv", dtype=str)
    assert shown.Loss.tolist() == 2 * LOSSES
    assert shown.By.tolist()[:3] == ["none: Thm. 6", "Thm. 7", "Thm. 26*"]

    cells = tables.cells.query("train_size == 200 and gamma == 0 and loss == 'max/rho'")
    theorem = tables.bounds.query("cell_id in @cells.cell_id and theorem == 'Theorem 7'")
    row = shown.iloc[1]
    assert row["Surrogate: Gap"] == f"{cells.surrogate_gap_estimate.mean():.3f}"
    measured = 100 * cells.target_estimation_error_estimate.mean()
    assert row["Target est. error, %: Measured"] == f"{measured:.1f}"
    assert row["Bound on it, %: Theorem"] == f"{100 * theorem.bound_estimate.mean():.1f}"
    gap = 100 * cells.target_gap_estimate.mean()
    assert row.Setting == f"No adversary; the target's gap is ≈{gap:.1f}%"


def test_without_fits_the_caption_says_that_estimation_errors_may_be_too_low(swept):
    (result,) = Sweep.of(*swept).main_results
    assert "not searched for" in main_table(result).caption
    assert "not searched for" not in main_table(replace(result, has_fits=True)).caption


def test_the_page_shows_a_vacuous_bound_of_a_model_that_was_not_trained(tmp_path):
    plan, tables = sweep(tmp_path, losses="*/*", witnesses=True, training={"steps": 2})
    untrained = tables.cells.cell_id[tables.cells.undertrained.isna()]
    assert tables.bounds[tables.bounds.cell_id.isin(untrained)].vacuous.any()
    assert write_report(plan)


def test_a_vacuous_bound_has_a_mark_of_its_own_and_is_grey(swept):
    plan, tables = swept
    models = tables.comparison.query("train_size == 200")
    vacuous = models.filter(regex="_vacuous$").fillna(False).groupby([models.gamma, models.loss])
    count = vacuous.any().to_numpy().sum()
    assert count > 0
    summary = (plan.root / "tables/summary.txt").read_text()
    assert len(re.findall(r"\d†", summary)) == count and "✓" not in summary
    tex = (plan.root / "tables/paper/errors_and_bounds-d-h.tex").read_text()
    assert tex.count(r"\textcolor{gray}") == count


def test_a_bound_that_one_seed_violates_is_marked_and_is_no_guarantee(swept):
    plan, tables = swept

    def first_result(comparison):
        return Sweep.of(plan, tables | {"comparison": comparison}).main_results[0]

    clean, _ = Advice.for_each_threat(first_result(tables.comparison))
    assert re.fullmatch(r"max/rho: .* ≈[\d.]+%, by Theorem 7", clean.best_guarantee)
    models = tables.comparison.copy()
    one = models.query("train_size == 200 and gamma == 0 and loss == 'max/rho'").index[0]
    models.loc[one, ["theorem_verdict", "distribution_verdict"]] = "violated", "undecided"
    table = main_table(first_result(models))
    *_, distribution, theorem, _ = table.blocks[0].rows[1]
    assert distribution.endswith("?") and theorem.endswith("✗") and "✗ Violated" in table.notes
    assert "max/rho" not in Advice.for_each_threat(first_result(models))[0].best_guarantee


def test_a_main_table_that_is_no_longer_in_the_config_is_removed(tmp_path):
    plan, _ = sweep(tmp_path, hypotheses={"old": {"kind": "linear"}})
    sweep(tmp_path, hypotheses={"new": {"kind": "linear"}})
    files = plan.root.glob("tables/paper/errors_and_bounds-*")
    assert {file.stem.rpartition("-")[2] for file in files} == {"new"}


def long_table(blocks, rows):
    columns = [DisplayColumn("Loss", "", str), DisplayColumn("x", "", str, "Group", True)]
    lines = [[f"constrained/sq_hinge:{row}", "1.0"] for row in range(rows)]
    return BlockTable("t", "A caption.", columns, [Block(f"γ = {b}", lines) for b in range(blocks)])


@pytest.mark.parametrize(("blocks", "rows", "left_out"), [(5, 13, 39), (1, 100, 72)])
def test_the_terminal_cuts_a_long_table_short_and_says_so(blocks, rows, left_out):
    text = closing_summary([long_table(blocks, rows)], [])
    assert len(text.splitlines()) <= 36 and f"The report has {left_out} more rows." in text


def test_a_long_table_in_latex_keeps_every_row_and_every_word_whole():
    text = latex.table(long_table(2, 100))
    assert text.count(r"constrained/sq\_hinge:") == 200
    assert text.count(r"\begin{table*}") == text.count(r"$\gamma$ = ") == 4


def test_an_interval_over_seeds_allows_for_their_spread():
    estimates = pd.Series([0.30, 0.32, 0.40])
    ends = {"estimate": estimates, "lo": estimates - 0.001, "hi": estimates + 0.001}
    models = pd.DataFrame({name: ends[name.rpartition("_")[2]] for name in names(POPULATION)})
    models = models.assign(target="zero_one", seed=[0, 1, 2])
    name = "population_target_risk"
    (row,) = population_means(models, ["target"], 0.9).to_dict("records")
    low, high = stats.ttest_1samp(estimates, 0).confidence_interval(0.9)
    assert (row[f"{name}_lo"], row[f"{name}_hi"]) == pytest.approx((low - 0.001, high + 0.001))

    (row,) = population_means(models[:1], ["target"], 0.9).to_dict("records")
    assert (row[f"{name}_lo"], row[f"{name}_hi"]) == pytest.approx((0.299, 0.301))
    (row,) = population_means(models[::2], ["target"], 0.99).to_dict("records")
    assert (row[f"{name}_lo"], row[f"{name}_hi"]) == (0, 1)
    assert row["population_surrogate_risk_hi"] > 1
    models.loc[0, [f"{name}_estimate", f"{name}_hi"]] = math.nan, math.inf
    (row,) = population_means(models, ["target"], 0.9).to_dict("records")
    assert math.isnan(row[f"{name}_estimate"]) and row[f"{name}_hi"] == math.inf


def test_each_interval_in_the_summary_holds_both_seeds_estimates(swept):
    _, tables = swept
    keys = ["train_size", "gamma", "loss"]
    rows = tables.cells.merge(tables.summary.drop_duplicates(keys), on=keys, suffixes=("", "_mean"))
    for name in ("population_target_risk", "population_surrogate_risk"):
        assert (
            rows[f"{name}_estimate"].between(rows[f"{name}_lo_mean"], rows[f"{name}_hi_mean"]).all()
        )


def test_a_gap_that_is_not_known_is_drawn_as_its_range():
    ends = {"gap_lo": 0.05, "gap_hi": 0.2, "regret_lo": 0.3, "regret_hi": 0.32}
    means = pd.DataFrame([ends]).add_prefix("target_")
    assert parts(means).iloc[0].tolist() == pytest.approx([0.05, 0.15, 0.1, 0.02])


def test_a_tied_loss_is_as_good_only_within_a_standard_error():
    def ranked(loss, standing, behind):
        return SimpleNamespace(
            loss=loss, standing=standing, behind_leader=behind, standard_error=0.01
        )

    rows = [("a", "best", 0), ("b", "tied", 0.009), ("c", "tied", 0.1), ("d", "worse", 0.12)]
    advice = Advice([ranked(*row) for row in rows])
    groups = advice.as_good, advice.unclear, advice.avoid
    assert [[row.loss for row in group] for group in groups] == [["b"], ["c"], ["d"]]


@needs_browser
def test_with_select_a_set_s_filter_finds_its_ranking_and_no_table_is_clipped(tmp_path):
    sets = {"a": {"kind": "linear", "W": [1, 30]}, "b": {"kind": "linear", "W": [2, 20]}}
    plan, _ = sweep(tmp_path, hypotheses=sets, losses=LOSSES, select="W")
    write_report(plan)
    with browser_page(offline=True) as page:
        page.goto((plan.root / "report.html").as_uri())
        page.wait_for_selector("#plot .point")
        page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        excess = "(all) => all.map((table) => table.getBoundingClientRect().right - innerWidth)"
        assert max(page.locator("table:visible").evaluate_all(excess)) < 0

        def sets_in(table):
            return page.locator(f"#table-{table} > tbody td:nth-child(2)").all_inner_texts()

        page.select_option('select[name="Set"]', "a:W=30")
        assert sets_in("loss_ranking") == ["a"] * 3 and sets_in("models") == ["a:W=30"] * 3
        page.select_option('select[name="Set"]', "b")
        assert sets_in("loss_ranking") == ["b"] * 3 and set(sets_in("models")) == {
            "b:W=2",
            "b:W=20",
        }
