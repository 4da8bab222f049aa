"""A sweep stored in a released format opens, whole, and is not computed again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import hbounds as hb
from hbounds.experiment.planner import make_plan
from hbounds.reporting.tabulate import write_tables
from tests.sweeps import run_jobs, stored_times

IN_FORMAT_1 = "theorem not in ('Distribution bound', 'Comp-sum bound')"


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
    plan = make_plan(Path("config.yaml"))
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
        pair = (frame[table.columns].reset_index(drop=True) for frame in (rebuilt[name], table))
        pd.testing.assert_frame_equal(*pair, obj=name, check_dtype=name != "theorems")


def test_running_it_again_retrains_nothing_and_only_narrows(released):
    before = stored_times(Path("stored"))
    write_tables(run_jobs(Path("config.yaml")))
    after, tables = stored_times(Path("stored")), hb.load_results("stored")
    assert all(after[path] == time for path, time in before.items() if "data" not in path.parts)
    assert not [path for path in after.keys() - before.keys() if path.name == "model.npz"]
    for name in ("target_risk", "surrogate_risk"):
        assert (tables.cells[f"{name}_lo"] >= released.cells[f"{name}_lo"] - 1e-6).all()
        assert (tables.cells[f"{name}_hi"] <= released.cells[f"{name}_hi"] + 1e-9).all()
    own = tables.bounds.query("theorem == 'Distribution bound'")
    assert len(own) == 8 and own.regret_bound_lo.notna().all()
