"""A sweep stored in a released format opens, whole, and is not computed again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import hbounds as hb
from hbounds.experiment.planner import make_plan
from hbounds.reporting.tabulate import write_tables


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The stored tables, with a copy of their sweep as the working folder."""
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return hb.load_results("stored")


def test_every_model_still_predicts(released):
    rows = pd.DataFrame({"length": [2.0, 13.0, 24.0], "site": ["north", "south", "north"]})
    assert len(released.cells) == 8
    for cell_id in released.cells.cell_id:
        assert hb.load_predictor("stored", cell_id)(rows).tolist() == ["cat", "dog", "fox"]


def test_no_work_is_redone_and_every_table_comes_back(released):
    plan = make_plan(Path("config.yaml"))
    assert {job.kind for job in plan.jobs.values()} == {"run", "fit", "calibrate"}
    assert not any(plan.unfinished(job) for job in plan.jobs.values())
    shutil.rmtree("stored/tables")
    write_tables(plan)
    rebuilt = hb.load_results("stored")
    # Format 1 counted the lemmas as checks without making one.
    theorems = released["theorems"]
    released["theorems"] = theorems[~theorems.theorem.str.startswith("Lemma")].reset_index(
        drop=True
    )
    for name, table in released.items():
        pd.testing.assert_frame_equal(
            rebuilt[name][table.columns], table, obj=name, check_dtype=name != "theorems"
        )
