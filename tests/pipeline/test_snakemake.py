"""The real `snakemake` and `hbounds` commands, and MLflow read back."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time

import pandas as pd
import pytest

import hbounds as hb
from hbounds.reporting.mlflow.publisher import publish_cells
from hbounds.reporting.views import build_view
from hbounds.store.progress import claimed
from tests.sweeps import (
    LEAN,
    ROOT,
    command,
    environment,
    mlflow_runs,
    stored_times,
    sweep,
    write_config,
)

NAME = "it's a $weep & more"
KILLS = int(os.environ.get("HBOUNDS_KILLS", "2"))


def test_a_locale_without_greek_letters_fails_nothing(tmp_path):
    path = write_config(tmp_path, gamma=[0.1], losses=["sum/exp"])
    narrow = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    snakemake = ["snakemake", "--snakefile", ROOT / "Snakefile", "--cores", 2, "--configfile", path]
    for words in (snakemake, ["hbounds", "report", path]):
        assert r"\u03b3" in command(*words, cwd=tmp_path, **narrow)


def test_a_sweep_from_the_snakefile_to_mlflow(tmp_path):
    grid = {"gamma": [0, "8/255"], "evaluation": LEAN}
    path = write_config(tmp_path, name=NAME, output="out é%20put", **grid)
    snakemake = ["snakemake", "--snakefile", ROOT / "Snakefile", "--cores", 2, "--configfile", path]
    printed = command(*snakemake, cwd=tmp_path)
    root, database = tmp_path / "out é%20put" / NAME, tmp_path / "out é%20put/mlflow.db"
    cells = pd.read_csv(root / "tables/cells.csv").set_index("cell_id")
    assert set(cells.dataset) == {"mix"} and list(cells.status) == ["ok"] * 4  # no default leaks in
    assert "mean ± sd over seeds" in printed and "none was violated" in printed

    client, runs = mlflow_runs(database, NAME)
    assert sorted(run.data.tags["cell_id"] for run in runs) == sorted(cells.index)
    for run in runs:
        cell = cells.loc[run.data.tags["cell_id"]]
        assert (run.data.params["loss"], float(run.data.params["gamma"])) == (
            cell.loss,
            pytest.approx(cell.gamma),
        )
        assert run.data.metrics["target_regret_hi"] == pytest.approx(cell.target_regret_hi)
        assert run.data.tags["verdict"] == "holds"
        steps = [
            point.step
            for point in client.get_metric_history(run.info.run_id, "target_regret_estimate")
        ]
        assert len(set(steps)) == len(steps) > 4 and max(steps) == 40
    (report,) = client.search_runs([run.info.experiment_id], "tags.`hbounds.key` = 'report'")
    assert {file.path for file in client.list_artifacts(report.info.run_id)} == {
        "tables",
        "figures",
        "report.html",
        "paper.zip",
    }

    stored = stored_times(root)
    assert "Nothing to be done" in command(*snakemake, cwd=tmp_path)
    command(*snakemake, "--report", "snakemake.html", cwd=tmp_path)
    assert "theorems.csv" in (tmp_path / "snakemake.html").read_text()
    with claimed(root):
        assert "Nothing to be done" in command(*snakemake, "-n", cwd=tmp_path)
        assert "another sweep is writing" in command(*snakemake, cwd=tmp_path, status=2)

    database.unlink()
    assert "none was violated" in (printed := command("hbounds", "run", path, cwd=tmp_path))
    assert "4 of 4 cells" in printed and "localrule" not in printed
    assert stored_times(root) == stored
    shutil.copy(database, tmp_path / "rebuilt.db")  # this process still has the deleted one open
    assert len(mlflow_runs(tmp_path / "rebuilt.db", NAME)[1]) == 4


def test_a_bad_config_stops_snakemake_without_a_traceback(tmp_path):
    path = write_config(tmp_path, gama=0)
    printed = command(
        "snakemake", "-s", ROOT / "Snakefile", "--configfile", path, cwd=tmp_path, status=2
    )
    assert "did you mean 'gamma'" in printed and "Traceback" not in printed


def test_publishing_is_idempotent_and_survives_mlflows_troubles(tmp_path, monkeypatch):
    plan, _ = sweep(tmp_path)
    with socket.socket() as closed:  # bound, so that nothing else answers there
        closed.bind(("127.0.0.1", 0))
        unreachable = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        printed = command(
            "hbounds",
            "report",
            tmp_path / "config.yaml",
            cwd=tmp_path,
            MLFLOW_HTTP_REQUEST_MAX_RETRIES="0",
            **unreachable,
        )
    assert "MLflow was not updated" in printed and (plan.root / "report.html").exists()
    assert plan.receipt("mlflow-runs").read_text() != plan.stamp("mlflow-runs")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/elsewhere.db")
    build_view(plan, "mlflow-runs")
    assert plan.receipt("mlflow-runs").read_text() == plan.stamp("mlflow-runs")

    def run_ids():
        assert publish_cells(plan)
        return {run.info.run_id for run in mlflow_runs(tmp_path / "elsewhere.db", "tiny")[1]}

    first, (client, (run, _)) = run_ids(), mlflow_runs(tmp_path / "elsewhere.db", "tiny")
    assert run_ids() == first and len(first) == 2
    client.delete_experiment(run.info.experiment_id)
    assert run_ids() == first
    client.update_run(run.info.run_id, status="RUNNING")  # as if cut off half written
    assert run_ids() == first and client.get_run(run.info.run_id).info.status == "FINISHED"


def test_sigkill_at_random_moments_ends_in_the_unbroken_tables(tmp_path):
    """HBOUNDS_KILLS=20 is the long form. Each kill falls in a random stage of what is left."""
    grid = {
        "hypotheses": {"lin": {"kind": "linear"}, "net": {"kind": "relu", "hidden": 8}},
        "gamma": [0, 0.05],
        "seeds": [0, 1],
        "training": {"steps": 150 * KILLS},
        "evaluation": LEAN
        | {"best_in_class": True, "fit_steps": 50 * KILLS, "starts": 0, "frontier": 0.1},
        "resources": {"checkpoint_seconds": 0.2},
    }
    (tmp_path / "whole").mkdir()
    expected = sweep(tmp_path / "whole", **grid)[1]
    path, root, rng = write_config(tmp_path, **grid), tmp_path / "results/tiny", random.Random(0)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
    stages = [
        "store/checkpoints/*.npz",
        "store/cells/*/h*.npz",
        "store/fits/*",
        "receipts/tables",
        "../mlflow.db",
    ]

    def assert_unbroken():
        tables = hb.load_results(root)
        for name in expected:
            pd.testing.assert_frame_equal(tables[name], expected[name], check_exact=True)
        copy = shutil.copy(root.parent / "mlflow.db", tmp_path / f"{time.time_ns()}.db")
        runs = mlflow_runs(copy, "tiny")[1]  # a copy, since MLflow keeps a database open
        assert sorted(run.data.tags["cell_id"] for run in runs) == sorted(expected.cells.cell_id)

    kills = 0
    while kills < KILLS:
        started = time.time()
        with subprocess.Popen(
            ["hbounds", "run", path, "--cores", "2"], cwd=tmp_path, env=environment(), **quiet
        ) as run:
            stage = stages[round(kills / max(1, KILLS - 1) * (len(stages) - 1))]
            while run.poll() is None and not (any(root.glob(stage)) and time.time() > started + 5):
                time.sleep(0.05)
            time.sleep(rng.uniform(0, 1.5))
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
                kills += 1
                continue
        # It ended first, so the kills that are left fall on a new sweep.
        assert run.returncode == 0
        assert_unbroken()
        shutil.rmtree(root.parent)
    command("hbounds", "run", path, "--cores", 2, cwd=tmp_path)
    assert_unbroken()
