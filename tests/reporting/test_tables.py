import math
from types import SimpleNamespace

import pandas as pd
import pytest

from hbounds.analysis.ranking import FEW_SEEDS
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.prose import findings, wording
from hbounds.reporting.prose.advice import Advice
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.tabulate import write_tables
from hbounds.theory.expression import as_latex
from tests.sweeps import sweep, write_config


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((0.12341, 0.12344), "0.123"),
        ((0.1239, 0.2001), "[0.123, 0.201]"),
        ((0.1, math.inf, 0.02), "[0.100, ∞] ± 0.020"),
        ((12345.0, 23001.0), "[1.2e+04, 2.4e+04]"),
        ((math.nan, math.nan), ""),
    ],
)
def test_intervals_are_rounded_outwards(values, text):
    assert wording.interval(*values) == text


def test_a_bound_that_is_vacuous_for_some_seeds_says_so():
    row = SimpleNamespace(verdict="holds", vacuous=1 / 3, models=3, basis="certified")
    assert wording.verdict_text(row) == "holds, vacuous in 1 of 3"


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("sqrt(2*r)", r"\sqrt{2\,r}"),
        ("(r + 1)^2 / (c*tau) - -r", r"(r+1)^{2}/(c\,\tau)-(-r)"),
        ("1/2*r*3e-9", r"1/2\cdot r\cdot 3\cdot 10^{-9}"),
        ("min(1, my_k*r)", r"\mathrm{min}(1,\mathit{my\_k}\,r)"),
    ],
)
def test_bounds_are_typeset(text, latex):
    assert as_latex(text).replace(r"\allowbreak ", "") == latex


def test_the_ranking_needs_three_seeds_and_agrees_with_the_cells_and_the_summary(tmp_path):
    losses = ["logistic", "c_loss:T=1,u=0", "constrained/hinge"]
    options = {
        "datasets": {"digits": {"source": "digits"}},
        "seeds": [0, 1],
        "training": {"steps": 300},
    }
    own_samples = {"datasets": {"digits": {"source": "digits", "train_size": 300}}}
    plan, tables = sweep(tmp_path, losses=losses, **options | own_samples)
    assert tables.ranking.caveat.tolist() == ["", "", FEW_SEEDS]
    plan, tables = sweep(tmp_path, losses=losses, **options | {"seeds": [0, 1, 2]})
    assert tables.ranking.standing.tolist() == ["best", "tied", "worse"]
    (advice,) = Advice.for_each_threat(*Sweep.of(plan, tables).main_results)
    assert [row.loss for row in advice.avoid] == ["constrained/hinge"]
    assert len(advice.as_good + advice.unclear) == 1
    by_loss = tables.cells.groupby("loss").clean_error.mean()
    points = 100 * (by_loss["constrained/hinge"] - by_loss.min())
    assert advice.in_brief.endswith(f"Avoid constrained/hinge (+{points:.1f} points).")
    errors = tables.cells.query("loss == 'constrained/hinge'").clean_error
    (row,) = tables.summary.query("theorem == 'Theorem 25'").itertuples()
    assert (row.seeds, row.clean_error, row.clean_error_std) == pytest.approx(
        (3, errors.mean(), errors.std())
    )
    worst = tables.ranking.iloc[-1]
    assert worst.standard_error == pytest.approx(
        math.sqrt(errors.mean() * (1 - errors.mean()) / 539), rel=0.02
    )
    assert worst.majority_error == pytest.approx(0.9, abs=0.005)
    assert pd.read_csv(plan.root / "tables/cells.csv").clean_error.tolist() == pytest.approx(
        tables.cells.clean_error.tolist()
    )


def test_a_violated_proved_bound_is_reported_as_such(tmp_path):
    tables = sweep(tmp_path)[1]
    assert (
        "5 of the 5 tests that could have failed; none was violated" in findings.answer(tables).text
    )
    tables.bounds.loc[tables.bounds.theorem == "Theorem 23", "verdict"] = "violated"
    assert "violated in 1 test: Theorem 23" in findings.answer(tables).text


def test_a_refuted_form_is_never_named_without_its_variant():
    row = SimpleNamespace(theorem="Theorem 22", variant="printed", standing="refuted")
    assert wording.result_name(row) == "Theorem 22 (printed)"


def test_the_summary_repeats_a_datasets_warning_and_judges_nothing_before_a_run(tmp_path):
    rows = "".join(f"{i},{i * 7 % 11},{'ab'[i >= 30]}\n" for i in range(60))
    (tmp_path / "t.csv").write_text("id,x,label\n" + rows)
    plan = make_plan(write_config(tmp_path, datasets={"t": {"path": "t.csv"}}))
    assert not write_tables(plan)
    summary = (plan.root / "tables/summary.txt").read_text()
    assert "No model has a result" in summary and "applies" not in summary
    assert "Dataset t:" in summary and "'id'" in summary
