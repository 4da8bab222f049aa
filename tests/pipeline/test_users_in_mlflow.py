"""What a user adds in MLflow outlives whatever hbounds does next."""

import os
import shutil

import mlflow
import numpy as np
import pytest

import hbounds as hb
from hbounds.cli import main
from hbounds.reporting.mlflow.publisher import publish_cells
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
    assert publish_cells(plan)
    client, runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")
    return plan, client, next(run for run in runs if run.data.params["seed"] == "1")


def registered_scores(folder):
    mlflow.set_tracking_uri(f"sqlite:///{folder}/results/mlflow.db")
    return mlflow.pyfunc.load_model("models:/mine/1").predict(ROWS, params={"scores": True})


@pytest.mark.parametrize("source", ["runs:/{run_id}/model", "{artifact_uri}/model"])
def test_a_registered_model_outlives_its_cell_and_a_move(swept, tmp_path, capsys, source):
    plan, _, run = swept
    cell_id = run.data.tags["cell_id"]
    expected = hb.load_predictor(plan.root, cell_id).scores(ROWS)
    mlflow.set_tracking_uri(f"sqlite:///{tmp_path}/results/mlflow.db")
    mlflow.register_model(source.format(**dict(run.info)), "mine")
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
def test_logging_over_a_runs_model_changes_nothing_else(
    swept, tmp_path, linked_by_an_earlier_release
):
    plan, client, run = swept
    stored = plan.store.model(run.data.tags["cell_id"]).path
    before = stored.read_bytes()
    (copy,) = (tmp_path / "results/mlartifacts").glob(f"*/{run.info.run_id}/*/model/model.npz")
    if linked_by_an_earlier_release:
        copy.unlink()
        os.link(stored, copy)
        (copy.parents[2] / "hbounds-files.json").unlink()
        assert publish_cells(plan)
    (mine := tmp_path / "mine").mkdir()
    for name in ("model.npz", "MLmodel", "card.md"):
        (mine / name).write_text("mine")
    client.log_artifacts(run.info.run_id, str(mine), "model")
    assert stored.read_bytes() == before
    assert [f.read_text() for f in tmp_path.glob("results/**/MLmodel")].count("mine") == 1
    assert main(["prune", str(write_config(tmp_path, losses="logistic")), "--delete"]) == 0
    assert [(copy.parent / file.name).read_text() for file in mine.iterdir()] == ["mine"] * 3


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
    assert publish_cells(sweep(tmp_path, losses="logistic")[0]) and publish_cells(plan)
    tags = client.get_run(run.info.run_id).data.tags
    assert (tags["reason"], tags["chosen"], tags["current"]) == ("earlier", "earlier", "true")
    assert tags["verdict"] == run.data.tags["verdict"]
