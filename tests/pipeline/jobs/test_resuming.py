"""Finished work is never lost, redone, or mixed with another setting's."""

import errno
import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack

import pandas as pd
import pytest
import torch

import hbounds as hb
from hbounds.cli import main
from hbounds.cli.steps import main as step
from hbounds.core.errors import Terminated
from hbounds.pipeline.jobs import device, tasks
from hbounds.pipeline.planning.planner import make_plan
from hbounds.pipeline.planning.stacks import stack_key
from hbounds.reporting.tabulate import write_tables
from hbounds.store.ownership import record_run
from hbounds.store.records import FORMAT, Record
from hbounds.training.trainer import Trainer
from tests.sweeps import (
    LEAN,
    TINY,
    command,
    job_arguments,
    run_jobs,
    stored_times,
    sweep,
    write_config,
)

GRID = {"hypotheses": {"net": {"kind": "relu", "hidden": 8}}, "gamma": [0.05], "seeds": [0, 1]}
LOSSES = """
def one(s, y):
    return s.logsumexp(1) - s.gather(1, y[:, None])[:, 0]

def two(s, y):
    return 2 * one(s, y)
"""


def new_records(folder, **changes):
    """How many models and other records a changed config adds. Stored ones must be untouched."""
    before = stored_times(folder / "results/tiny")
    _, tables = sweep(folder, **GRID | changes)
    after = stored_times(folder / "results/tiny")
    assert before.items() <= after.items()
    added = [path for path in after.keys() - before.keys() if path.parent.name != "data"]
    models = sum(path.name == "model.npz" for path in added)
    return models, len(added) - models, len(tables.cells)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return sweep(tmp_path_factory.mktemp("unbroken"), **GRID)[1]


def assert_same(tables, expected):
    for name in ("cells", "bounds", "curves"):
        pd.testing.assert_frame_equal(tables[name], expected[name], check_exact=True)


def test_one_seed_gives_the_same_tables_twice(tmp_path, unbroken):
    assert_same(sweep(tmp_path, **GRID)[1], unbroken)


def test_a_changed_config_does_only_what_is_new(tmp_path):
    assert new_records(tmp_path) == (4, 4, 4)
    assert new_records(tmp_path, seeds=[0, 1, 2]) == (2, 2, 6)
    assert new_records(tmp_path, gamma=[0.05, 0]) == (4, 12, 8)
    assert new_records(tmp_path, losses=["max/rho:rho=1", "logistic"]) == (2, 2, 4)
    assert new_records(tmp_path, evaluation=LEAN | {"restarts": 2}) == (0, 4, 4)
    assert new_records(tmp_path, evaluation=LEAN | {"loss_branches": 10}) == (0, 4, 4)
    fitted = LEAN | {"best_in_class": True, "fit_steps": 5, "starts": 0, "frontier": []}
    assert new_records(tmp_path, evaluation=fitted) == (0, 2, 4)
    assert new_records(tmp_path, evaluation=fitted | {"meeting_points": 9}) == (0, 2, 4)
    renamed = {"datasets": {"other": TINY["datasets"]["mix"]}, "device": "cpu"}
    assert new_records(tmp_path, losses=[{"name": "sum/exp", "bound": "r"}], **renamed) == (0, 0, 2)


def test_a_changed_file_retrains_only_the_cells_that_it_touches(tmp_path):
    rows = "".join(f"{i % 7}.5,{i % 5},{'ab'[i % 2]}\n" for i in range(40))
    (tmp_path / "a.csv").write_text("x,y,label\n" + rows)
    (tmp_path / "mine.py").write_text(LOSSES)
    grid = {"losses": ["mine.py:one", "mine.py:two"], "seeds": 0, "gamma": 0}
    grid["datasets"] = TINY["datasets"] | {"file": {"path": "a.csv", "label": "label"}}
    assert new_records(tmp_path, **grid)[0] == 4
    (tmp_path / "a.csv").write_text("x,y,label\n" + rows + "1.5,1,a\n")
    assert new_records(tmp_path, **grid)[0] == 2
    (tmp_path / "mine.py").write_text("# a comment\n" + LOSSES.replace("2 *", "3 *"))
    assert new_records(tmp_path, **grid)[0] == 2


def test_edits_after_planning_cannot_reach_a_queued_job(tmp_path):
    (tmp_path / "mine.py").write_text(LOSSES)
    plan = make_plan(write_config(tmp_path, losses="mine.py:one"))
    arguments = job_arguments(plan)
    (tmp_path / "mine.py").write_text("raise SystemExit")
    make_plan(write_config(tmp_path, training={"steps": 3}))
    # With none of the submitting host's libraries.
    absent = ["yaml", "snakemake", "mlflow", "matplotlib", "tabulate", "openpyxl"]
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    script += "from hbounds.cli.steps import main; sys.exit(main(*sys.argv[1:]))"
    command(sys.executable, "-c", script, *arguments, cwd=tmp_path)
    assert plan.store.model(*plan.config.cells).values()["steps"] == 40


def interrupt_at(monkeypatch, at, how):
    plain, taken = Trainer.step, []

    def step(trainer):
        plain(trainer)
        if trainer.steps != TINY["training"]["steps"]:  # one of the searches that follow training
            return
        taken.append(trainer.done)
        if len(taken) == at:
            how()

    monkeypatch.setattr(Trainer, "step", step)
    return taken


def test_sigterm_checkpoints_and_the_rest_gives_the_unbroken_result(
    tmp_path, monkeypatch, unbroken
):
    taken = interrupt_at(monkeypatch, 17, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(Terminated, match="step 17"):
        sweep(tmp_path, **GRID)
    plan, tables = sweep(tmp_path, **GRID)
    assert taken == list(range(1, 41)) and not plan.store.checkpoints()
    assert_same(tables, unbroken)


def test_ctrl_c_checkpoints_and_leaves_the_job_pending(tmp_path, monkeypatch, capsys, unbroken):
    taken = interrupt_at(monkeypatch, 17, lambda: os.kill(os.getpid(), signal.SIGINT))
    plan = make_plan(path := write_config(tmp_path, **GRID))
    with pytest.raises(KeyboardInterrupt):
        step(*job_arguments(plan))
    main(["status", str(path)])
    assert "0 done, 4 pending, 0 failed" in capsys.readouterr().out
    assert_same(sweep(tmp_path, **GRID)[1], unbroken)
    assert taken == list(range(1, 41))


def test_status_follows_config_entries_and_counts_trained_cells(tmp_path, capsys):
    sweep(tmp_path, seeds=[0, 1])
    record_run(make_plan(write_config(tmp_path), {"seeds": [0, 1]}))
    path = str(write_config(tmp_path))

    def status(*entries):
        assert main(["status", path, *entries]) == 0
        return "".join(capsys.readouterr())

    assert "leaves out 2 of the last run's cells" in status()
    both = status("--config", "seeds=[0,1]")
    assert "4 done" in both and "leaves out" not in both
    wider = status("--config", "seeds=[0,1]", "gamma=[0,0.1]")
    assert "8 pending" in wider and "4 are trained" in wider
    assert main(["status", path, "--config", "seeds"]) == 2


def test_a_crash_goes_on_from_the_last_checkpoint(tmp_path, monkeypatch, unbroken):
    taken, often = interrupt_at(monkeypatch, 30, sys.exit), {"checkpoint_seconds": 1e-9}
    with pytest.raises(SystemExit):
        sweep(tmp_path, resources=often, **GRID)
    assert_same(sweep(tmp_path, **GRID)[1], unbroken)
    assert len(taken) == 41


@pytest.mark.parametrize("writes", [1, 3, 7])
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, monkeypatch, capsys, unbroken, writes):
    path, count = write_config(tmp_path, **GRID), iter(range(99))
    plan = make_plan(path)

    def fsync(descriptor):
        if next(count) >= writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*npz"):
        patch.setattr(os, "fsync", fsync)
        run_jobs(path)
    assert not list(plan.root.rglob("*.part")) and not write_tables(plan)
    assert_same(sweep(tmp_path, **GRID)[1], unbroken)


@pytest.mark.parametrize("damage", ["truncated model", "truncated evaluation", "flipped byte"])
def test_a_damaged_record_is_recomputed(tmp_path, damage):
    options = GRID | {"training": {"steps": 40, "dtype": "float64"}}
    plan, before = sweep(tmp_path, **options)
    model, evaluation = plan.records("train", next(iter(plan.config.cells.values())))
    path = (model if damage == "truncated model" else evaluation).path
    content = bytearray(path.read_bytes())
    if damage == "flipped byte":
        content[len(content) // 2] ^= 1
    path.write_bytes(content if damage == "flipped byte" else content[: len(content) // 2])
    assert not write_tables(plan) and hb.load_results(plan.root).cells.status[0] == "pending"
    pd.testing.assert_frame_equal(
        sweep(tmp_path, **options)[1].cells, before.cells, atol=1e-6, rtol=0
    )


def test_running_out_of_memory_halves_the_stack(tmp_path, monkeypatch):
    plain, sizes = tasks.train_stack, []

    def cramped(bench, cells):
        sizes.append(len(cells))
        if len(cells) > 1:
            raise torch.OutOfMemoryError
        plain(bench, cells)

    monkeypatch.setattr(tasks, "train_stack", cramped)
    assert set(sweep(tmp_path, **GRID)[1].cells.status) == {"ok"}
    assert sizes == [4, 2, 1, 1, 2, 1, 1]


def test_a_failing_loss_leaves_the_others_and_status_names_it(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "def f(s, y):\n    assert len(s) < 100, 'too many rows'\n    return s.square().sum(1)\n"
    )
    path = write_config(tmp_path, losses=["mine.py:f", "sum/exp"])
    plan = make_plan(path)
    assert main(["status", str(path)]) == 0
    assert (
        "0 done, 2 pending, 0 failed" in (before := capsys.readouterr().out) and "hours" in before
    )
    command(
        sys.executable,
        "-m",
        "hbounds.cli.steps",
        *job_arguments(plan),
        cwd=tmp_path,
        status=3,
    )
    main(["status", str(path)])
    after = capsys.readouterr().out
    assert "1 done, 0 pending, 1 failed" in after and "too many rows" in after and ".log" in after
    assert not write_tables(plan)
    assert hb.load_results(plan.root).cells.status.tolist() == ["failed", "ok"]
    assert "1 of 2 cells pending or failed" in (plan.root / "tables/PARTIAL.txt").read_text()


def test_a_download_is_sized_by_what_arrives(tmp_path, monkeypatch):
    from sklearn import datasets

    iris = datasets.load_iris(as_frame=True)
    iris.target = iris.target.astype(str).astype("category")
    iris.frame, iris.target_names = iris.data.assign(target=iris.target), ["target"]
    iris.details = {"name": "iris", "version": "1", "id": "61"}
    monkeypatch.setattr(datasets, "fetch_openml", lambda *args, **keywords: iris)
    path = write_config(
        tmp_path, datasets={"far": {"openml": "iris"}}, evaluation={"best_in_class": False}
    )
    guessed = make_plan(path, download=False)
    (data_id,) = guessed.datasets
    assert not guessed.store.data(data_id).exists()
    plan = run_jobs(path)
    seconds = [sum(job.seconds for job in p.jobs.values()) for p in (guessed, plan)]
    assert seconds[1] < seconds[0] / 2 and write_tables(plan)
    assert hb.load_results(plan.root).cells.eval_rows.tolist() == [46, 46]


def test_a_moved_folder_needs_no_work_and_a_newer_format_is_refused(tmp_path, unbroken):
    sweep(tmp_path, **GRID)
    moved = tmp_path / "else where"
    moved.mkdir()
    shutil.move(tmp_path / "results", moved)
    assert new_records(moved) == (0, 0, 4)
    assert_same(hb.load_results(moved / "results/tiny"), unbroken)
    (moved / "results/tiny/store/format.json").write_text(json.dumps({"version": FORMAT + 1}))
    for attempt in (lambda: sweep(moved), lambda: hb.load_model(moved / "results/tiny", "h")):
        with pytest.raises(hb.InputError, match=f"but this hbounds reads up to {FORMAT}"):
            attempt()


def test_jobs_share_out_the_gpus(tmp_path):
    with ExitStack() as jobs:
        with device.seat("ab", tmp_path) as first:
            others = [jobs.enter_context(device.seat("ab", tmp_path)) for _ in range(3)]
        assert [first, *others, jobs.enter_context(device.seat("ab", tmp_path))] == [0, 1, 0, 1, 0]


def test_asking_for_a_gpu_that_is_not_there_is_an_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(hb.InputError, match="sees no GPU here; use `device: cpu`"):
        sweep(tmp_path, device="cuda")


def test_a_calibration_curve_is_searched_once_for_an_output_folder(tmp_path):
    grid = {"evaluation": {"best_in_class": False}, "losses": "sum/exp"}
    first, _ = sweep(tmp_path, **grid)
    plan = make_plan(write_config(tmp_path, name="other", **grid | {"losses": ["sum/exp", "mae"]}))
    (job,) = (job for job in plan.jobs.values() if job.kind == "calibrate")
    assert [str(cell.loss.spec) for cell in plan.unfinished(job)] == ["mae"]
    (own,), (kept,) = (one.store.folder.glob("curves/*") for one in (plan, first))
    assert Record(own).values() == Record(kept).values()


def test_sizes_that_share_a_batch_share_a_stack_and_train_as_they_would_alone(tmp_path):
    def swept(sizes):
        (folder := tmp_path / str(sizes)).mkdir()
        data = {"mix": {"source": "gaussian_mixture", "train_size": sizes, "eval_size": 100}}
        training = {"steps": 40, "batch_size": 32, "dtype": "float64", "attack_steps": 2}
        plan, tables = sweep(folder, datasets=data, training=training, **GRID)
        stacks = {stack_key(cell) for cell in plan.config.cells.values()}
        return len(stacks), tables.cells.set_index(["train_size", "loss", "seed"])

    (stacks, together), (_, alone) = swept([20, 50, 300]), swept([300])
    assert stacks == 2 and (together.train_rows == together.index.get_level_values(0)).all()
    for column in ("training_risk", "surrogate_risk_lo"):
        assert together[column][alone.index].tolist() == pytest.approx(alone[column].tolist())
