"""MLflow's own server on loopback, and what its pages show."""

import math
import re
import shutil
import socket
import sqlite3
import sys
from contextlib import closing
from importlib import metadata

import mlflow
import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.datasets import load_iris

import hbounds as hb
from hbounds.cli import main
from hbounds.reporting.mlflow import database as databases
from hbounds.reporting.mlflow.publisher import publish
from hbounds.reporting.page.html import write_report
from tests.browser import browser_page, needs_browser
from tests.servers import mlflow_server, serving
from tests.sweeps import (
    ROOT,
    TINY,
    command,
    mlflow_runs,
    sweep,
)


def published(folder, **changes):
    folder.mkdir(exist_ok=True)
    plan, tables = sweep(folder, **{"gamma": [0, 0.05]} | changes)
    assert write_report(plan) and publish(plan)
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

        page.goto(f"{address}&compareRunsMode=CHART")
        expect(page.locator(".scatterlayer").first.locator(".point")).to_have_count(
            int(tables.comparison.theorem_bound_estimate.count()), timeout=60_000
        )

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
    plan, _ = sweep(tmp_path, datasets={"iris": {"source": "iris"}})
    assert publish(plan)
    client, runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")
    run, cell_id = runs[0], runs[0].data.tags["cell_id"]

    (script,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/outputs.md").read_text(), re.DOTALL
    )
    script = script.replace("RUN_ID", run.info.run_id)
    said = command(sys.executable, "-c", script, cwd=tmp_path)
    names = re.findall("setosa|versicolor|virginica", said)
    assert names == hb.load_predictor(plan.root, cell_id)(rows).tolist()
    assert np.mean(names == iris.target_names[iris.target]) > 0.8
    listed = client.search_logged_models([run.info.experiment_id])
    assert sorted(one.source_run_id for one in listed) == sorted(one.info.run_id for one in runs)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    folder = mlflow.artifacts.download_artifacts(f"runs:/{run.info.run_id}/model", dst_path="down")
    model = mlflow.pyfunc.load_model(folder)
    scores = model.predict(iris.data.to_numpy(), params={"scores": True})
    np.testing.assert_array_equal(scores, hb.load_predictor(folder).scores(rows))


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
    assert (kept.data.params["dataset"], kept.data.tags["dataset_now"]) == ("mix", "renamed")
    assert kept.info.run_name == "sum/exp renamed lin ℓ∞ γ=0 seed 0"
    assert stale.data.tags["current"] == "false" and "not in the config" in stale.info.run_name
    (report,) = (tmp_path / "results/mlartifacts").rglob("report.html")
    assert report.read_bytes() == (plan.root / "report.html").read_bytes()
    assert main(["prune", str(tmp_path / "config.yaml"), "--delete"]) == 0
    assert client.get_run(ids["max/rho"]).info.lifecycle_stage == "deleted"
    assert len(list((tmp_path / "results/mlartifacts").rglob("model.npz"))) == 1


def test_two_projects_of_one_name_share_a_server(tmp_path, monkeypatch):
    with mlflow_server(tmp_path) as site:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", site)
        first, _ = published(tmp_path / "one", losses="sum/exp")
        published(tmp_path / "two", losses=["sum/exp", "logistic"])
        assert publish(first)
        client = mlflow.MlflowClient(site)
        runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
        reports = [run.info.run_id for run in runs if "cell_id" not in run.data.tags]
        assert (len(runs), len(reports)) == (2 + 4 + 2, 2)
        for run_id in reports:
            assert "report.html" in [file.path for file in client.list_artifacts(run_id)]


def test_a_run_has_the_reports_bound_and_verdict(tmp_path):
    wishful = {"name": "logistic", "bound": "r / 1000"}
    plan, tables = published(tmp_path, losses=["sum/exp", wishful], training={"steps": 2})
    compared = tables.comparison.set_index("cell_id")
    page = (plan.root / "report.html").read_text()
    runs = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")[1]
    for run in runs:
        row, verdict = compared.loc[run.data.tags["cell_id"]], run.data.tags["verdict"]
        bound = run.data.metrics.get("bound_estimate", math.nan)
        assert bound == pytest.approx(row.theorem_bound_estimate, nan_ok=True)
        assert verdict in page
    violated = [run for run in runs if "conjecture violated" in run.data.tags["verdict"]]
    assert {run.data.params["loss"] for run in violated} == {"logistic"}


def test_runs_are_published_where_the_package_has_no_metadata(tmp_path, monkeypatch):
    def missing(name):
        raise metadata.PackageNotFoundError(name)

    plan, _ = sweep(tmp_path)
    monkeypatch.setattr(metadata, "distribution", missing)
    assert publish(plan)
    assert len(mlflow_runs(tmp_path / "results/mlflow.db", "tiny")[1]) == 2


def test_an_older_database_is_left_alone_and_gets_the_command_that_upgrades_it(tmp_path):
    plan, _ = sweep(tmp_path)
    assert publish(plan)
    database = tmp_path / "results/mlflow.db"
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '2c33131f4dae'")
        connection.execute("DROP TABLE webhook_events")  # for which MLflow would upgrade it
    before = database.read_bytes()
    for words, status in ((["report", "config.yaml"], 0), (["ui"], 2)):
        said = command("hbounds", *words, cwd=tmp_path, status=status)
        assert f"mlflow db upgrade sqlite:///{database}" in said
    assert database.read_bytes() == before


def test_paths_are_not_corrected_in_a_schema_that_is_too_new(tmp_path, monkeypatch, capsys):
    (tmp_path / "here").mkdir()
    assert publish(sweep(tmp_path / "here")[0])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    before = (tmp_path / "there/results/mlflow.db").read_bytes()
    monkeypatch.setattr(databases, "LAST_KNOWN_REVISION", "2c33131f4dae")
    assert main(["ui", "--output", str(tmp_path / "there/results")]) == 2
    assert "its schema is too new" in capsys.readouterr().err
    assert (tmp_path / "there/results/mlflow.db").read_bytes() == before


def test_the_ui_says_in_one_line_that_a_server_is_unreachable(tmp_path):
    with socket.socket() as closed:  # bound, so that nothing else answers there
        closed.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{closed.getsockname()[1]}"
        settings = {
            "MLFLOW_TRACKING_URI": f"http://{place}",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        }
        (line,) = command("hbounds", "ui", cwd=tmp_path, status=2, **settings).splitlines()
    assert line.startswith(f"error: MLflow at {place} cannot be reached")
