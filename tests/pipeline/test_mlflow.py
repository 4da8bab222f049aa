"""MLflow's own server on loopback, and what its pages show."""

import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, contextmanager
from functools import partial

import mlflow
import numpy as np
import pandas as pd
from playwright.sync_api import expect
from sklearn.datasets import load_iris

import hbounds as hb
from hbounds.cli import main
from hbounds.reporting.mlflow import updating
from hbounds.reporting.mlflow.publisher import publish_cells, publish_job, publish_report
from hbounds.reporting.page.html import write_report
from hbounds.reporting.views import build_view, is_whole
from tests.browser import browser_page, needs_browser
from tests.sweeps import (
    ROOT,
    TINY,
    command,
    environment,
    mlflow_runs,
    run_jobs,
    sweep,
    write_config,
)


@contextmanager
def serving(words, folder):
    """The server's address and its process, once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    settings = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")
    with subprocess.Popen(
        [*words, "--port", str(port)], cwd=folder, env=settings, **options
    ) as server:
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(400):
                try:
                    opener.open(f"http://127.0.0.1:{port}/health")
                    break
                except OSError:
                    assert server.poll() is None
                    time.sleep(0.5)
            yield f"http://127.0.0.1:{port}", server
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def published(folder, **changes):
    folder.mkdir(exist_ok=True)
    plan, tables = sweep(folder, **{"gamma": [0, 0.05]} | changes)
    assert write_report(plan) and publish_cells(plan) and publish_report(plan)
    return plan, tables


@needs_browser
def test_the_ui_shows_errors_and_the_report_after_a_move(tmp_path):
    _, tables = published(tmp_path / "what?")
    shutil.copytree(tmp_path / "what?/results", tmp_path / "why? 100%/results")
    shutil.rmtree(tmp_path / "what?")
    with (
        serving(["hbounds", "ui"], tmp_path / "why? 100%") as (site, server),
        browser_page() as page,
    ):
        name, address = server.stdout.readline().split()
        assert name == "tiny:" and address.startswith(site)
        page.set_viewport_size({"width": 2200, "height": 900})
        page.goto(address)
        page.get_by_role("columnheader", name="target_estimation_error_estimate").first.wait_for()
        page.get_by_text("mix (").first.wait_for()
        shown = page.inner_text(".ag-root")
        assert all(
            word in shown for word in ("clean_error", "robust_error", "bound_estimate", "holds")
        )
        assert str(tables.cells.target_risk_hi[3])[:5] in shown

        client = mlflow.MlflowClient(site)
        assert len(client.search_runs(["1"], "metrics.gamma = 0")) == 2
        (report,) = client.search_runs(["1"], "tags.`hbounds.key` = 'report'")
        page.goto(f"{site}/#/experiments/1/runs/{report.info.run_id}/artifacts/report.html")
        inside = page.frame_locator("iframe.mlflow-html-iframe")
        inside.locator("#plot .point").first.wait_for()
        assert inside.locator("a.file").count() == 0
        assert "tables/comparison.csv" in inside.locator("main").inner_text()
        inside.get_by_role("link", name="Reproduce").click()
        expect(inside.locator("#reproduce")).to_be_in_viewport(timeout=30_000)


def test_a_runs_model_takes_raw_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (rows := (iris := load_iris(as_frame=True)).data).to_csv("rows.csv", index=False)
    plan, tables = sweep(tmp_path, datasets={"iris": {"source": "iris"}})
    assert publish_job(plan, *plan.jobs)
    early = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")[1]
    assert publish_cells(plan)
    client, runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")
    assert {run.info.run_id for run in runs} == {run.info.run_id for run in early}
    run, cells = runs[0], tables.cells.set_index("cell_id")
    cell_id, name = run.data.tags["cell_id"], "target_estimation_error_estimate"
    assert name not in early[0].data.metrics and run.data.metrics[name] == cells[name][cell_id]

    (script,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/outputs.md").read_text(), re.DOTALL
    )
    script = script.replace("RUN_ID", run.info.run_id)
    said = command(sys.executable, "-c", script, cwd=tmp_path)
    names = re.findall("setosa|versicolor|virginica", said)
    assert names == hb.load_predictor(plan.root, cell_id)(rows).tolist()
    assert np.mean(names == iris.target_names[iris.target]) > 0.8
    (tmp_path / "down").mkdir()
    model = mlflow.pyfunc.load_model(client.download_artifacts(run.info.run_id, "model", "down"))
    scores = model.predict(iris.data.to_numpy(), params={"scores": True})
    np.testing.assert_array_equal(scores, hb.load_predictor("down/model").scores(rows))


def test_runs_are_updated_in_place_and_stale_ones_say_so(tmp_path):
    plan, _ = published(tmp_path, gamma=0)
    database = tmp_path / "results/mlflow.db"
    client, runs = mlflow_runs(database, "tiny")
    ids = {run.data.params["loss"]: run.info.run_id for run in runs}
    client.set_tag(ids["sum/exp"], "mlflow.note.content", "mine")
    sets = {"renamed": TINY["datasets"]["mix"]}
    plan, _ = published(tmp_path, gamma=0, datasets=sets, losses="sum/exp")
    kept, stale = (client.get_run(ids[loss]) for loss in ("sum/exp", "max/rho"))
    assert len(client.search_runs([kept.info.experiment_id], run_view_type=3)) == 3
    assert kept.data.tags["mlflow.note.content"] == "mine" and kept.data.tags["current"] == "true"
    assert kept.data.params["dataset"] == kept.inputs.dataset_inputs[0].dataset.name == "renamed"
    assert kept.info.run_name == "sum/exp renamed lin ℓ∞ γ=0 seed 0"
    assert stale.data.tags["current"] == "false" and "not in the config" in stale.info.run_name
    (report,) = (tmp_path / "results/mlartifacts").rglob("report.html")
    assert report.read_bytes() == (plan.root / "report.html").read_bytes()
    assert main(["prune", str(tmp_path / "config.yaml"), "--delete"]) == 0
    assert client.get_run(ids["max/rho"]).info.lifecycle_stage == "deleted"
    assert len(list((tmp_path / "results/mlartifacts").rglob("model.npz"))) == 1


def test_two_projects_of_one_name_share_a_server(tmp_path, monkeypatch):
    words = ["mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    with serving([*words, "--backend-store-uri", "sqlite:///shared.db"], tmp_path) as (site, _):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", site)
        first, _ = published(tmp_path / "one", losses="sum/exp")
        published(tmp_path / "two", losses=["sum/exp", "logistic"])
        assert publish_cells(first) and publish_report(first)
        client = mlflow.MlflowClient(site)
        runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
        reports = [run.info.run_id for run in runs if "cell_id" not in run.data.tags]
        assert (len(runs), len(reports)) == (2 + 4 + 2, 2)
        for run_id in reports:
            assert "report.html" in [file.path for file in client.list_artifacts(run_id)]
        model = client.download_artifacts(runs[-1].info.run_id, "model/model.npz", tmp_path)
        assert hb.load_model(model).weight.shape == (3, 2)


def test_an_older_database_gets_the_command_that_upgrades_it(tmp_path, capsys):
    plan, _ = sweep(tmp_path)
    assert publish_cells(plan)
    (tmp_path / "old").mkdir()
    shutil.copy(tmp_path / "results/mlflow.db", tmp_path / "old")
    with closing(sqlite3.connect(tmp_path / "old/mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '4465047574b1'")
    assert main(["ui", "--output", str(tmp_path / "old")]) == 2
    assert f"mlflow db upgrade sqlite:///{tmp_path}/old/mlflow.db" in capsys.readouterr().err


def test_a_local_database_gets_the_rows_that_mlflows_client_would_write(tmp_path, monkeypatch):
    def rows(folder):
        first, _ = sweep(folder, gamma=0.05)
        assert publish_job(first, next(iter(first.jobs))) and publish_cells(first)
        assert publish_cells(sweep(folder, gamma=0.05, losses="sum/exp")[0])
        varying = {"run_uuid", "dataset_uuid", "input_uuid", "source_id", "destination_id"}
        varying |= {"timestamp", "start_time", "end_time", "artifact_uri", "user_id"}
        found = {}
        with closing(sqlite3.connect(folder / "results/mlflow.db")) as database:
            for table in (
                "runs",
                "params",
                "tags",
                "metrics",
                "latest_metrics",
                "datasets",
                "inputs",
            ):
                frame = pd.read_sql(f"SELECT * FROM {table}", database)
                frame = frame[frame.key != "hbounds.files"] if table == "tags" else frame
                found[table] = sorted(map(str, frame.drop(columns=varying, errors="ignore").values))
        return found

    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
    ours = rows(tmp_path / "ours")
    client = partial(mlflow.MlflowClient, f"sqlite:///{tmp_path}/theirs/results/mlflow.db")
    monkeypatch.setattr(updating, "LocalWriter", lambda connection: client())
    assert rows(tmp_path / "theirs") == ours and all(ours.values())


def test_runs_that_are_published_before_the_tables_are_those_published_after(tmp_path):
    found = []
    for early in (True, False):
        (folder := tmp_path / str(early)).mkdir()
        plan = run_jobs(write_config(folder, gamma=[0, 0.05]))
        for view in ["mlflow-runs"] if early else ["tables", "mlflow-runs"]:
            build_view(plan, view)
        assert is_whole(plan, "mlflow-runs") and is_whole(plan, "tables") != early
        runs = mlflow_runs(folder / "results/mlflow.db", "tiny")[1]
        shown = {run.info.run_name: run.data.metrics | run.data.params for run in runs}
        found.append(pd.DataFrame(shown).sort_index().sort_index(axis=1))
    pd.testing.assert_frame_equal(*found)
    assert found[0].shape[1] == 4
