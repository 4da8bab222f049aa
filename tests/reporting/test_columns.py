"""A column is declared once, and everything that shows columns asks that declaration."""

import dataclasses
import shutil
from pathlib import Path

import pytest
import torch

import hbounds as hb
from hbounds.config.grid import REVISIONS
from hbounds.evaluation.results import Summary
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.columns import INTEGER, InMlflow, InSummary, TableSpec, names
from hbounds.reporting.mlflow.runs import cell_runs
from hbounds.reporting.naming import renamed
from hbounds.reporting.page import model_rows
from hbounds.reporting.tables import manual
from hbounds.reporting.tables.cells import CELLS, of_model
from hbounds.reporting.tabulate import write_tables
from hbounds.store.stamps import stamp_of
from tests.sweeps import ROOT, command, saved, stored_times, sweep, write_config

DECISIONS = of_model(
    "decisions",
    INTEGER,
    "How many different classes it predicts.",
    lambda model: model.measured.summary.predicted_classes,
    heading="Decisions",
    on_page=True,
    mlflow=InMlflow.METRIC,
    summary=InSummary.MEAN,
)


def test_the_manual_lists_the_columns_as_they_are_declared():
    written = (ROOT / "docs/tables.md").read_text(encoding="utf-8")
    assert written == manual.page(), "run `python -m hbounds.reporting.tables.manual`"


def test_one_new_declaration_shows_everywhere_without_training_again(tmp_path, monkeypatch):
    plan, before = sweep(tmp_path)
    stored = stored_times(plan.root)
    monkeypatch.setitem(vars(CELLS), "columns", [*CELLS.columns, DECISIONS])
    write_tables(plan)
    tables = hb.load_results(plan.root)

    assert stored_times(plan.root) == stored
    assert list(tables.cells) == [*before.cells, "decisions"]
    assert tables.cells.decisions.dtype == "Int64"
    assert tables.cells.decisions.tolist() == [3, 3]
    assert set(tables.summary.decisions) == {3}
    assert [run.metrics["decisions"] for run in cell_runs(plan, tables, {}, whole=True)] == [3, 3]
    page = model_rows.central_table(model_rows.models(renamed(tables, plan.config)))
    assert page.frame["Decisions"].tolist() == ["3", "3"]
    assert "| `decisions` | integer | How many different classes it predicts. |" in manual.page()
    assert hb.evaluate(torch.nn.Identity(), 2 * torch.eye(4), [0, 1, 2, 3])["decisions"] == 4


def test_editing_a_declaration_makes_finished_tables_out_of_date(tmp_path):
    plan = make_plan(write_config(tmp_path))
    package = tmp_path / "src/hbounds"
    shutil.copytree(Path(hb.__file__).parent, package)
    with (package / "reporting/tables/cells.py").open("a") as file:
        file.write("# another column\n")
    script = (
        "import pathlib, sys; from hbounds.store.plan import Plan; "
        "from hbounds.store.stamps import stamp_of; "
        "plan = Plan.load(pathlib.Path(sys.argv[1])); print(plan.id, stamp_of(plan, 'tabulate'))"
    )
    file = saved(plan)
    said = command("python", "-c", script, file, cwd=tmp_path, PYTHONPATH=str(package.parent))
    plan_id, stamp = said.split()
    assert plan_id == plan.id
    assert stamp != stamp_of(plan, "tabulate")


def test_a_newly_measured_value_needs_a_new_revision():
    """Otherwise a finished sweep would report the new field's default as if it were measured."""
    measured = len(dataclasses.fields(Summary))
    assert (REVISIONS["evaluation"], measured) == (8, 16), (
        "after changing `Summary`, raise REVISIONS['evaluation'], and then both numbers here"
    )


def test_a_name_cannot_be_declared_twice():
    with pytest.raises(ValueError, match="declares 'decisions' twice"):
        TableSpec("cells", "", columns=[DECISIONS, DECISIONS])


def test_evaluate_gives_the_columns_that_need_no_best_in_class_risk():
    found = hb.evaluate(torch.nn.Identity(), 2 * torch.eye(4), [0, 1, 2, 0])
    assert found.keys() - {"bounds"} < set(names(CELLS.all_columns))
    assert found["target_risk_hi"] == 0.25
    assert not [name for name in found if "estimation_error" in name or "_gap_" in name]
