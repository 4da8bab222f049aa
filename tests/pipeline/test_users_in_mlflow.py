"""What a user adds in MLflow outlives whatever hbounds does next."""

import os
import shutil

import mlflow
import numpy as np
import pytest

import hbounds as hb
from hbounds.cli import main
from hbounds.reporting.mlflow.artifacts import Artifacts
from hbounds.reporting.mlflow.publisher import publish
from hbounds.reporting.tabulate import write_tables
from tests.sweeps import mlflow_runs, sweep, write_config

ROWS = np.array([[0.0, 2.0], [2.0, -1.0], [-2.0, -1.0]])


@pytest.fixture(autouse=True)
def no_tracking_address(monkeypatch):
    """MLflow keeps the address that it is given, in the environment too."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    yield
    mlflow.set_tracking_uri(None)


@pytest.fixture
def swept(tmp_path):
    """The plan of two seeds, the client, and the second seed's run."""
    plan, _ = sweep(tmp_path, losses="logistic", seeds=[0, 1])
    assert publish(plan)
    client, runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")
    return plan, client, next(run for run in runs if run.data.params["seed"] == "1")


def registered_scores(folder):
    mlflow.set_tracking_uri(f"sqlite:///{folder}/results/mlflow.db")
    return mlflow.pyfunc.load_model("models:/mine/1").predict(ROWS, params={"scores": True})


@pytest.mark.parametrize("source", ["runs:/{run_id}/model", "models:/{model_id}"])
def test_a_registered_model_outlives_its_cell_and_a_move(swept, tmp_path, capsys, source):
    plan, _, run = swept
    cell_id = run.data.tags["cell_id"]
    expected = hb.load_predictor(plan.root, cell_id).scores(ROWS)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/results/mlflow.db")
    (model,) = run.outputs.model_outputs
    mlflow.register_model(source.format(run_id=run.info.run_id, model_id=model.model_id), "mine")
    assert main(["prune", str(write_config(tmp_path, losses="logistic")), "--delete"]) == 0
    assert f"whose models are registered: {run.info.run_name}" in capsys.readouterr().out
    assert not plan.store.model(cell_id).exists()
    np.testing.assert_array_equal(registered_scores(tmp_path), expected)

    mlflow.set_tracking_uri(None)
    (moved := tmp_path / "moved").mkdir()
    shutil.move(tmp_path / "results", moved)
    assert main(["report", str(write_config(moved, losses="logistic"))]) == 0
    np.testing.assert_array_equal(registered_scores(moved), expected)


@pytest.mark.parametrize("linked_by_an_earlier_release", [False, True])
def test_logging_a_model_of_ones_own_changes_nothing_else(
    swept, tmp_path, linked_by_an_earlier_release
):
    plan, client, run = swept
    stored = plan.store.model(run.data.tags["cell_id"]).path
    before = stored.read_bytes()
    folder = Artifacts.at(run.info.artifact_uri).folder / "model"
    if linked_by_an_earlier_release:
        Artifacts.at(run.info.artifact_uri).manifest.unlink()  # it wrote none
        folder.mkdir(parents=True)
        os.link(stored, folder / "model.npz")
        assert publish(plan)
    (mine := tmp_path / "mine").mkdir()
    for name in ("model.npz", "MLmodel", "card.md"):
        (mine / name).write_text("mine")
    client.log_artifacts(run.info.run_id, str(mine), "model")
    assert stored.read_bytes() == before
    assert [f.read_text() for f in tmp_path.glob("results/**/MLmodel")].count("mine") == 1
    assert main(["prune", str(write_config(tmp_path, losses="logistic")), "--delete"]) == 0
    assert [(folder / file.name).read_text() for file in mine.iterdir()] == ["mine"] * 3


def test_a_deleted_run_is_restored_with_its_notes(swept):
    plan, client, run = swept
    client.set_tag(run.info.run_id, "mlflow.note.content", "mine")
    client.delete_run(run.info.run_id)
    assert publish(plan)
    restored = client.get_run(run.info.run_id)
    assert restored.info.lifecycle_stage == "active"
    assert restored.data.tags["mlflow.note.content"] == "mine"
    assert len(client.search_runs([run.info.experiment_id], run_view_type=3)) == 3


def test_a_renamed_experiment_stays_the_sweeps(swept):
    plan, client, run = swept
    client.rename_experiment(run.info.experiment_id, "for the paper")
    assert publish(plan)
    assert {one.name for one in client.search_experiments()} == {"Default", "for the paper"}
    assert len(client.search_runs([run.info.experiment_id])) == 3


def test_naming_the_same_database_adds_no_run(swept, tmp_path, monkeypatch):
    plan, client, run = swept
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///results/mlflow.db")
    assert publish(plan)
    assert len(client.search_runs([run.info.experiment_id], run_view_type=3)) == 3


def test_a_users_files_and_tags_outlive_a_report(swept, tmp_path):
    _, client, run = swept
    assert main(["report", str(tmp_path / "config.yaml")]) == 0
    (report,) = client.search_runs([run.info.experiment_id], "tags.`hbounds.key` = 'report'")
    mine = ["figures/mine.txt", "tables/paper/mine.txt", "tables/ranking.csv"]
    for name in mine:
        client.log_text(report.info.run_id, "mine", name)
    tags = dict.fromkeys(["reason", "selected", "chosen", "verdict"], "mine")
    for name, text in tags.items():
        client.set_tag(run.info.run_id, name, text)

    sets = {"lin": {"kind": "linear", "W": [30, 1]}}
    for keys in ({}, {"hypotheses": sets, "select": "W"}, {}):
        sweep(tmp_path, losses="logistic", seeds=[0, 1], **keys)
        assert main(["report", str(tmp_path / "config.yaml")]) == 0
        assert tags.items() <= client.get_run(run.info.run_id).data.tags.items()
        runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")[1]
        current = [one.data.tags for one in runs if one.data.tags["current"] == "true"]
        assert sum("chosen" in one for one in current) == (4 if keys else 1)
        (folder,) = (tmp_path / "results/mlartifacts").glob(f"*/{report.info.run_id}/artifacts")
        assert [(folder / name).read_text() for name in mine] == ["mine"] * 3
        cells = (tmp_path / "results/tiny/tables/cells.csv").read_text()
        assert (folder / "tables/cells.csv").read_text() == cells


def test_a_run_of_an_earlier_release_keeps_the_users_tags_and_gets_new_values(swept, tmp_path):
    plan, client, run = swept
    client.delete_tag(run.info.run_id, "hbounds.tags")
    for name in ("reason", "chosen", "verdict"):
        client.set_tag(run.info.run_id, name, "earlier")
    assert publish(sweep(tmp_path, losses="logistic")[0])
    assert write_tables(plan) and publish(plan)
    tags = client.get_run(run.info.run_id).data.tags
    assert (tags["reason"], tags["chosen"], tags["current"]) == ("earlier", "earlier", "true")
    assert tags["verdict"] == run.data.tags["verdict"]
