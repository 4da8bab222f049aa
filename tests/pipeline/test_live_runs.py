"""What MLflow shows while a sweep trains."""

import subprocess
import time
from contextlib import contextmanager

import mlflow
import numpy as np
import pytest

import hbounds as hb
from tests.servers import mlflow_server
from tests.sweeps import command, environment, mlflow_runs, wait_for, write_config

CURVE = "target_regret_estimate"
# Once a job has called it 600 times, it crawls while the file `hold` exists, and fails if `fail`
# does.
LOSS = """
import itertools, os, sys, time
import torch

calls = itertools.count()

def loss(scores, labels):
    if "train" in sys.argv and next(calls) > 600:
        time.sleep(0.2 * os.path.exists("hold"))
        assert not os.path.exists("fail"), "it was told to fail"
    return torch.nn.functional.cross_entropy(scores, labels, reduction="none")
"""


@contextmanager
def held_sweep(folder, **settings):
    """`hbounds run` on one cell, which does not end until `hold` is deleted."""
    (folder / "mine.py").write_text(LOSS)
    (folder / "hold").touch()
    path = write_config(folder, losses="mine.py:loss", training={"steps": 3000})
    words = ["hbounds", "run", path, "--retries", "0"]
    with subprocess.Popen(words, cwd=folder, env=environment(**settings)) as process:
        try:
            yield process
        finally:
            process.terminate()


def run_with_a_curve(client):
    experiments = [one.experiment_id for one in client.search_experiments()]
    runs = client.search_runs(experiments, "attributes.status = 'RUNNING'")
    return next((run for run in runs if CURVE in run.data.metrics), None)


def steps_of(client, run):
    return [point.step for point in client.get_metric_history(run.info.run_id, CURVE)]


def local_client(folder):
    wait_for((folder / "results/mlflow.db").exists)
    return mlflow.MlflowClient(f"sqlite:///{folder}/results/mlflow.db")


def test_a_labs_server_follows_a_cell_from_its_start_to_its_registered_model(tmp_path):
    (server_folder := tmp_path / "server").mkdir()
    with mlflow_server(server_folder) as site:
        client, launched = mlflow.MlflowClient(site), time.time()
        with held_sweep(tmp_path, MLFLOW_TRACKING_URI=site) as process:
            running = wait_for(lambda: run_with_a_curve(client))
            seen, early_steps = time.time(), steps_of(client, running)
            said = command("hbounds", "ui", "config.yaml", cwd=tmp_path, MLFLOW_TRACKING_URI=site)
            assert f"{site}/#/experiments/{running.info.experiment_id}/runs" in said
            (tmp_path / "hold").unlink()
            released = time.time()
            assert process.wait(300) == 0

        tables = hb.load_results(tmp_path / "results/tiny")
        run = client.get_run(running.info.run_id)
        assert run.info.status == "FINISHED" and max(early_steps) < 3000
        assert sorted(steps_of(client, run)) == tables.curves.step.tolist()
        tabulated = (tmp_path / "results/tiny/tables/cells.csv").stat().st_mtime
        assert launched < run.info.start_time / 1000 < seen
        assert released < run.info.end_time / 1000 < tabulated
        name = "target_estimation_error_estimate"
        assert name not in running.data.metrics
        assert run.data.metrics[name] == tables.cells[name].item()

        script = (
            "import mlflow, numpy; "
            f"(model,) = mlflow.search_logged_models(['{run.info.experiment_id}']).model_id; "
            "mlflow.register_model(f'models:/{model}', 'best'); "
            "model = mlflow.pyfunc.load_model('models:/best/1'); "
            "numpy.save('scores', model.predict(numpy.eye(2), params={'scores': True}))"
        )
        command("python", "-c", script, cwd=tmp_path, MLFLOW_TRACKING_URI=site)
    predictor = hb.load_predictor(tmp_path / "results/tiny", run.data.tags["cell_id"])
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), predictor.scores(np.eye(2)))
    assert len(list(server_folder.glob("served/**/model.npz"))) == 1
    assert len(list(server_folder.glob("served/**/report.html"))) == 1


@pytest.mark.parametrize("ending", ["FAILED", "KILLED"])
def test_a_run_ends_as_its_cell_does(tmp_path, ending):
    with held_sweep(tmp_path) as process:
        client = local_client(tmp_path)
        running = wait_for(lambda: run_with_a_curve(client))
        if ending == "FAILED":
            (tmp_path / "fail").touch()
        else:
            process.terminate()
        assert process.wait(120) == 3

    (run,) = mlflow_runs(tmp_path / "results/mlflow.db", "tiny")[1]
    assert (run.info.run_id, run.info.status) == (running.info.run_id, ending)
    if ending == "FAILED":
        assert "it was told to fail" in run.data.tags["reason"]
        assert "it was told to fail" in mlflow.artifacts.load_text(
            f"{run.info.artifact_uri}/job.log"
        )
