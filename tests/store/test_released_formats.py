"""A sweep stored in a released format opens, whole, and is not computed again."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score

import hbounds as hb
from hbounds.cli import main
from hbounds.config.file import read_config
from hbounds.config.frozen import thaw
from hbounds.pipeline.planning.planner import stored_plan
from hbounds.reporting.tabulate import write_tables
from hbounds.store.migration.datasets import training_rows
from hbounds.store.prepared import load_dataset
from hbounds.store.records import Store
from tests.sweeps import LEAN, run_jobs, stored_times

IN_FORMAT_1 = "theorem not in ('Distribution bound', 'Comp-sum bound')"
# Statistics that earlier releases had wrong.
CORRECTED = re.compile("standard_error|p_value|balanced_error|tightness")


def assert_same_values(rebuilt, stored, obj):
    """Earlier releases let pandas guess some types, such as `object` for a column that is empty."""
    plain = [frame.astype(object).where(frame.notna(), None) for frame in (rebuilt, stored)]
    pd.testing.assert_frame_equal(*plain, obj=obj)


def assert_same_table(rebuilt, stored, obj):
    """With the same kinds of type, but for empty columns and `theorems`' counts."""
    assert_same_values(rebuilt, stored, obj)
    if obj != "theorems":
        filled = stored.columns[stored.notna().any()]
        for column in filled:
            assert rebuilt[column].dtype.kind == stored[column].dtype.kind, (obj, column)


def opened(name, folder, monkeypatch):
    """The stored tables, with a copy of their sweep as the working folder."""
    shutil.copytree(Path(__file__).parent / name, folder, dirs_exist_ok=True)
    monkeypatch.chdir(folder)
    return hb.load_results("stored")


@pytest.fixture
def released(tmp_path, monkeypatch):
    return opened("format_1", tmp_path, monkeypatch)


def test_every_model_of_format_1_still_predicts(released):
    rows = pd.DataFrame({"length": [2.0, 13.0, 24.0], "site": ["north", "south", "north"]})
    assert len(released.cells) == 8
    for cell_id in released.cells.cell_id:
        assert hb.load_predictor("stored", cell_id)(rows).tolist() == ["cat", "dog", "fox"]


def test_format_1_comes_back_whole_with_no_work(released):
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
        assert_same_table(*pair, obj=name)


def without_fits():
    """The copy of the config, with the same cells and less to evaluate."""
    path = Path("config.yaml")
    path.write_text(path.read_text().replace("{fit_steps: 20}", str(LEAN)))
    return path


def test_running_format_1_again_says_why_it_retrains_and_keeps_the_old_models(released, capsys):
    before = stored_times(Path("stored"))
    write_tables(run_jobs(without_fits()))
    assert before.items() < stored_times(Path("stored")).items()
    said = capsys.readouterr().err
    assert "read or split differently" in said and "nearer to the minimizer" in said
    assert set(hb.load_results("stored").cells.cell_id).isdisjoint(released.cells.cell_id)
    test_every_model_of_format_1_still_predicts(released)


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    return opened("format_2", tmp_path, monkeypatch)


def test_format_2_comes_back_whole_with_no_work(format_2):
    shutil.rmtree("stored/tables")
    assert write_tables(stored_plan(read_config(Path("config.yaml")), "config.yaml"))
    rebuilt = hb.load_results("stored")
    for name, table in format_2.items():
        same = [column for column in table if not CORRECTED.search(column)]
        # What was undecided may now be an estimate.
        rows = ~table.eq("undecided").any(axis=1) & (table.get("undecided", 0) == 0)
        now = rebuilt[name].loc[rows, same]
        assert_same_values(now, table.loc[rows, same], obj=name)
    assert set(rebuilt.bounds.basis[format_2.bounds.verdict == "undecided"]) == {"estimate"}
    certified = rebuilt.cells.error_basis == "certified"
    assert rebuilt.cells.balanced_error[certified].equals(format_2.cells.balanced_error[certified])
    for cell in format_2.cells.itertuples():
        assert hb.load_model("stored", cell.cell_id).training is False


def test_predictions_recovered_from_format_2s_regrets_agree_with_its_models(format_2):
    write_tables(stored_plan(read_config(Path("config.yaml")), "config.yaml"))
    for cell in hb.load_results("stored").cells.query("gamma == 0").itertuples():
        rows = hb.load_data("stored", cell.cell_id)
        predicted = hb.load_model("stored", cell.cell_id)(rows.test_x).argmax(1)
        recall = balanced_accuracy_score(rows.test_p.argmax(1), predicted)
        assert cell.balanced_error == pytest.approx(1 - recall)


def test_a_sample_of_revision_1_is_the_first_of_the_stored_rows(format_2):
    store = Store(Path("stored"))
    cell = thaw(store.model(format_2.cells.cell_id[0]).values()["cell"])
    data = load_dataset(store, cell.data_id)
    rows = training_rows(replace(cell, train_size=5), data)
    assert rows.x.tolist() == data.train.x[:5].tolist()


def test_format_2_keeps_its_models_until_they_are_pruned(format_2):
    before = stored_times(Path("stored"))
    assert main(["prune", "config.yaml", "--delete"]) == 0
    assert main(["run", str(without_fits()), "--cores", "2", "--until", "tabulate"]) == 0
    after, cells = stored_times(Path("stored")), hb.load_results("stored").cells
    assert all(after[path] == time for path, time in before.items() if "data" not in path.parts)
    assert (
        len(cells) == len(format_2.cells) and not cells.cell_id.isin(format_2.cells.cell_id).any()
    )
    assert main(["prune", "config.yaml", "--delete"]) == 0
    kept = {path.parent.name for path in Path("stored").rglob("model.npz")}
    assert kept == set(cells.cell_id)


@pytest.fixture
def format_3(tmp_path, monkeypatch):
    return opened("format_3", tmp_path, monkeypatch)


def test_format_3_comes_back_whole_with_no_work(format_3):
    shutil.rmtree("stored/tables")
    assert write_tables(stored_plan(read_config(Path("config.yaml")), "config.yaml"))
    rebuilt = hb.load_results("stored")
    # With 2 folds, format 3's test gave too many false alarms. It called this set worse.
    format_3.ranking.loc[2, "set_standing"] = "tied"
    for name, table in format_3.items():
        assert_same_table(rebuilt[name][table.columns], table, obj=name)


def test_format_3s_models_and_export_take_rows_as_pandas_reads_them(format_3):
    rows, cells = pd.read_csv("rows.csv"), format_3.cells.query("dataset == 'rows'").cell_id
    for cell_id in cells:
        with torch.no_grad():
            evaluated = hb.load_model("stored", cell_id)(hb.load_data("stored", cell_id).test_x)
        scores = hb.load_predictor("stored", cell_id).scores(rows)
        assert cdist(evaluated, scores).min(axis=1).max() < 1e-9
    exported = hb.load_predictor("exported").scores(rows)
    assert (exported == hb.load_predictor("stored", cells[0]).scores(rows)).all()


def test_format_3_is_retrained_and_keeps_its_models_until_they_are_pruned(format_3, capsys):
    before = stored_times(Path("stored"))
    assert main(["status", "config.yaml"]) == 0
    said = capsys.readouterr().err
    assert "certificate could be false" in said and "nearer to the minimizer" in said
    write_tables(run_jobs(Path("config.yaml")))
    after, cells = stored_times(Path("stored")), hb.load_results("stored").cells
    assert all(after[path] == time for path, time in before.items() if "data" not in path.parts)
    said = capsys.readouterr().err
    assert "dataset codes is now read or split differently" in said and "dataset rows" not in said
    assert not cells.cell_id.isin(format_3.cells.cell_id).any()
    assert cells.optimization_error.notna().all()
    assert format_3.cells.query("dataset == 'codes'").clean_error.min() > 0.5
    assert cells.query("dataset == 'codes'").clean_error.max() == 0

    test_format_3s_models_and_export_take_rows_as_pandas_reads_them(format_3)
    assert main(["prune", "config.yaml", "--delete"]) == 0
    assert {path.parent.name for path in Path("stored").rglob("model.npz")} == set(cells.cell_id)
