"""A sweep stored in a released format opens, whole, and is not computed again."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import hbounds as hb
from hbounds.cli import main
from hbounds.experiment.config.file import read_config
from hbounds.experiment.planning.planner import make_plan, stored_plan
from hbounds.reporting.tabulate import write_tables
from tests.sweeps import run_jobs, stored_times

IN_FORMAT_1 = "theorem not in ('Distribution bound', 'Comp-sum bound')"
# Statistics that earlier releases had wrong.
CORRECTED = re.compile("standard_error|p_value|balanced_error|tightness")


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


def test_its_tables_come_back_whole_with_no_work(released):
    plan = stored_plan(read_config(Path("config.yaml")), "config.yaml")
    shutil.rmtree("stored/tables")
    assert write_tables(plan)
    rebuilt = hb.load_results("stored")
    bounds, summary = (rebuilt[n].query(IN_FORMAT_1) for n in ("bounds", "summary"))
    rebuilt["bounds"] = bounds.replace(
        {"reason": {"no theorem speaks of this loss": "no result speaks of this loss"}}
    )
    rebuilt["summary"], rebuilt["tightness"] = summary, rebuilt.tightness.query(IN_FORMAT_1)
    # Format 1 counted the lemmas as checks without making one.
    released["theorems"] = released.theorems[~released.theorems.theorem.str.startswith("Lemma")]
    rebuilt["theorems"] = rebuilt.theorems.query(IN_FORMAT_1)
    for name, table in released.items():
        same = [column for column in table if column not in ("standard_error", "p_value")]
        pair = (frame[same].reset_index(drop=True) for frame in (rebuilt[name], table))
        pd.testing.assert_frame_equal(*pair, obj=name, check_dtype=name != "theorems")


def test_running_it_again_retrains_since_a_row_leaked_and_keeps_the_old_models(released, capsys):
    before = stored_times(Path("stored"))
    write_tables(run_jobs(Path("config.yaml")))
    assert before.items() < stored_times(Path("stored")).items()
    assert "trained anew" in capsys.readouterr().err
    assert set(hb.load_results("stored").cells.cell_id).isdisjoint(released.cells.cell_id)
    assert main(["prune", "config.yaml", "--delete"]) == 0
    test_every_model_still_predicts(released)


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return hb.load_results("stored")


def test_format_2_comes_back_whole_with_no_work(format_2):
    shutil.rmtree("stored/tables")
    assert write_tables(stored_plan(read_config(Path("config.yaml")), "config.yaml"))
    rebuilt = hb.load_results("stored")
    for name, table in format_2.items():
        same = [column for column in table if not CORRECTED.search(column)]
        pd.testing.assert_frame_equal(rebuilt[name][same], table[same], obj=name)
    certified = rebuilt.cells.error_basis == "certified"
    assert rebuilt.cells.balanced_error[certified].equals(format_2.cells.balanced_error[certified])
    for cell in format_2.cells.itertuples():
        assert hb.load_model("stored", cell.cell_id).training is False


def test_format_2_retrains_only_what_leaked_and_deletes_nothing(format_2):
    before = stored_times(Path("stored"))
    write_tables(make_plan(Path("config.yaml")))
    worked_back = hb.load_results("stored").cells.query("dataset == 'pets'")
    write_tables(run_jobs(Path("config.yaml")))
    after, cells = stored_times(Path("stored")), hb.load_results("stored").cells
    assert all(after[path] == time for path, time in before.items() if "data" not in path.parts)
    assert (cells.cell_id.isin(format_2.cells.cell_id) == (cells.dataset == "pets")).all()
    # What was worked back from the stored regrets is what a new evaluation gives.
    columns = ["standard_error", "balanced_error", "balanced_error_ci_low"]
    pd.testing.assert_frame_equal(cells.query("dataset == 'pets'")[columns], worked_back[columns])
