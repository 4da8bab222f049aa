"""The real `snakemake` and `hbounds` commands, and MLflow read back."""

import os
import random
import re
import shutil
import signal
import socket
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

import hbounds as hb
from hbounds.reporting.mlflow.publisher import publish
from hbounds.reporting.views import build_view
from hbounds.store.plan import Plan
from hbounds.store.progress import claimed
from hbounds.store.stamps import is_stamped
from tests.sweeps import (
    LEAN,
    TINY,
    command,
    environment,
    mlflow_runs,
    snakemake,
    stored_times,
    sweep,
    write_config,
)

NAME = "it's a $weep & more"
KILLS = int(os.environ.get("HBOUNDS_KILLS", "2"))


def test_a_locale_without_greek_letters_fails_nothing(tmp_path):
    path = write_config(tmp_path, gamma=[0.1], losses=["sum/exp"])
    narrow = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert r"\u03b3" in snakemake(path, **narrow)
    assert r"\u03b3" in command("hbounds", "report", path, cwd=tmp_path, **narrow)


def test_a_sweep_from_the_snakefile_to_mlflow(tmp_path):
    grid = {"gamma": [0, "8/255"], "evaluation": LEAN}
    path = write_config(tmp_path, name=NAME, output="out é%20put", **grid)
    printed = snakemake(path)
    root, database = tmp_path / "out é%20put" / NAME, tmp_path / "out é%20put/mlflow.db"
    cells = pd.read_csv(root / "tables/cells.csv").set_index("cell_id")
    assert set(cells.dataset) == {"mix"} and list(cells.status) == ["ok"] * 4  # no default leaks in
    assert "Estimation errors against their bounds" in printed
    assert "none was violated" in " ".join(printed.split())  # wherever the lines are wrapped

    client, runs = mlflow_runs(database, NAME)
    assert sorted(run.data.tags["cell_id"] for run in runs) == sorted(cells.index)
    for run in runs:
        cell = cells.loc[run.data.tags["cell_id"]]
        assert (run.data.params["loss"], float(run.data.params["gamma"])) == (
            cell.loss,
            pytest.approx(cell.gamma),
        )
        assert run.data.metrics["target_regret_hi"] == pytest.approx(cell.target_regret_hi)
        assert run.data.tags["verdict"].startswith("holds")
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
    assert "Nothing to be done" in snakemake(path)
    snakemake(path, "--report", "snakemake.html")
    assert "theorems.csv" in (tmp_path / "snakemake.html").read_text()
    with claimed(root):
        assert "Nothing to be done" in snakemake(path, "-n")
        database.unlink()
        assert "another sweep is writing" in snakemake(path, status=2)

    printed = command("hbounds", "run", path, cwd=tmp_path)
    assert "none was violated" in " ".join(printed.split())
    assert "4 of 4 cells" in printed and "localrule" not in printed
    assert stored_times(root) == stored
    shutil.copy(database, tmp_path / "rebuilt.db")  # this process still has the deleted one open
    assert len(mlflow_runs(tmp_path / "rebuilt.db", NAME)[1]) == 4


def test_a_bad_config_stops_snakemake_without_a_traceback(tmp_path):
    printed = snakemake(write_config(tmp_path, gama=0), status=2)
    assert "did you mean 'gamma'" in printed and "Traceback" not in printed


def test_no_dataset_trains_until_all_are_prepared(tmp_path):
    (tmp_path / "rows.csv").write_text("x,label\n1,a\n2,a\n3,a\n")
    path = write_config(tmp_path, datasets=TINY["datasets"] | {"bad": {"path": "rows.csv"}})
    printed = snakemake(path, "--keep-going", status=1)
    assert "error: " in printed and "bad" in printed and "Traceback" not in printed
    assert (tmp_path / "results/tiny/prepare/mix.json").exists()
    assert not list(tmp_path.rglob("model.npz"))


def test_a_growing_sweep_runs_only_what_is_asked_for_and_new(tmp_path):
    datasets = TINY["datasets"] | {"iris": {"source": "iris"}}
    path, root = write_config(tmp_path, datasets=datasets), tmp_path / "results/tiny"
    snakemake(path, root / "datasets/iris/cells.csv")
    assert pd.read_csv(root / "datasets/iris/cells.csv").dataset.tolist() == ["iris"] * 2
    assert [file.parts[-4] for file in root.glob("train/**/*.parquet")] == ["iris"]
    assert pd.read_parquet(root / "train/iris/lin/0/1.parquet").loss.tolist() == TINY["losses"]
    assert pd.read_table(root / "benchmarks/train/iris/lin/0/1.tsv").s.item() > 0

    stored = stored_times(root)
    printed = snakemake(path, "--until", "tabulate")
    assert "dataset=mix, hypothesis=lin" in printed and "dataset=iris" not in printed

    write_config(tmp_path, datasets={"iris": datasets["iris"]}, seeds=[0, 1])
    snakemake(path, "--until", "tabulate")
    assert stored.items() < stored_times(root).items()
    assert pd.read_csv(root / "tables/cells.csv").seed.tolist() == [0, 1, 0, 1]
    assert not (root / "train/mix").exists() and not (root / "datasets/iris").exists()


def test_a_job_asks_for_what_its_prepared_data_need(tmp_path):
    """The file is small, since it is compressed, and its rows are not."""
    bits = (np.arange(20_000)[:, None] >> np.arange(15)) % 2
    x = np.tile(bits.astype(np.float32), 60)
    np.savez_compressed(tmp_path / "rows.npz", x=x, y=bits[:, 0] ^ bits[:, 1])
    path = write_config(tmp_path, datasets={"rows": {"path": "rows.npz"}}, losses="sum/exp")

    def megabytes(printed):
        return int(re.search(r"rule train:.*?mem_mb=(\d+)", printed, re.DOTALL)[1])

    guessed = megabytes(snakemake(path, "-n"))
    asked = megabytes(snakemake(path, "--until", "train"))
    (job,) = Plan.load(tmp_path / "results/tiny/plan.json").jobs.values()
    assert asked == job.megabytes > guessed + 200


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
    assert not is_stamped(plan, "publish")

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/elsewhere.db")
    build_view(plan, "publish")
    assert is_stamped(plan, "publish")

    def run_ids():
        assert publish(plan)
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
        ".stamps/tabulate.stamp",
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
