"""Running small sweeps, in this process or through the real commands."""

import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

import hbounds as hb
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.tabulate import write_tables

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
LEAN = {"best_in_class": False, "calibrate": False, "loss_branches": 2000}
TINY = {
    "name": "tiny",
    "datasets": {"mix": {"source": "gaussian_mixture", "size": 200, "eval_size": 100}},
    "hypotheses": {"lin": {"kind": "linear", "W": 30}},
    "losses": ["sum/exp", "max/rho"],
    "training": {"steps": 40},
    "evaluation": LEAN,
}


def write_config(folder, **changes):
    path = folder / "config.yaml"
    config = TINY | {"output": str(folder / "results")} | changes
    path.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return path


def saved(plan):
    """Its file, as the rule `plan` writes it."""
    plan.save(file := plan.step("plan").output)
    return file


def job_arguments(plan):
    """Those of `hbounds.cli.steps` for the plan's only job."""
    (name,) = plan.jobs
    return [plan.step(name).rule, str(saved(plan)), str(plan.step(name).output)]


def run_jobs(path):
    plan = make_plan(path)
    for job in plan.jobs.values():
        run_job(plan, job)
    return plan


def sweep(folder, **changes):
    """The plan and its tables."""
    plan = run_jobs(write_config(folder, **changes))
    write_tables(plan)
    return plan, hb.load_results(plan.root)


def wait_for(condition, seconds=180):
    for _ in range(5 * seconds):
        if found := condition():
            return found
        time.sleep(0.2)
    raise TimeoutError


def environment(**extra):
    inherited = {k: v for k, v in os.environ.items() if k != "MLFLOW_TRACKING_URI"}
    return inherited | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | extra


def command(*words, cwd, status=0, **extra):
    done = subprocess.run(
        list(map(str, words)), cwd=cwd, env=environment(**extra), capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def snakemake(config, *options, status=0, **extra):
    """What the bare command prints, in the config's folder."""
    words = ["snakemake", *options, "-s", ROOT / "Snakefile", "--configfile", config, "--cores", 2]
    return command(*words, cwd=config.parent, status=status, **extra)


def stored_times(root):
    return {path: path.stat().st_mtime_ns for path in (root / "store").rglob("*.npz")}


def mlflow_runs(database, name):
    """The runs of cells, by their id."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{database}")
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return client, [run for run in runs if "cell_id" in run.data.tags]
