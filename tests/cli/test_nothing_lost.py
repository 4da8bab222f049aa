"""No command deletes or overwrites what is not its own, and one that reports writes nothing."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from hbounds.cli import main
from hbounds.config.file import read_entries
from hbounds.core.errors import InputError
from hbounds.pipeline.jobs.tasks import run_job
from hbounds.pipeline.planning.planner import make_plan
from hbounds.reporting.page.html import write_report
from hbounds.store.migration.unclaimed import supersede
from hbounds.store.ownership import record_run
from tests.sweeps import ROOT, command, sweep, write_config


def contents(folder):
    return {p: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.rglob("*") if p.is_file()}


def run(path, *entries):
    record_run(plan := make_plan(path, read_entries(entries)))
    for job in plan.jobs.values():
        run_job(plan, job)
    return {plan.store.model(cell_id).path for cell_id in plan.config.cells}


def test_a_folder_of_one_s_own_is_not_adopted(tmp_path):
    (mine := tmp_path / "paper/figures/plot.pdf").parent.mkdir(parents=True)
    mine.write_text("mine")
    path = write_config(tmp_path, name="paper", output=str(tmp_path))
    before = contents(tmp_path)
    with pytest.raises(InputError, match="`output`"):
        make_plan(path)
    assert contents(tmp_path) == before


def test_a_file_added_to_a_sweep_s_folders_survives_the_next_run(tmp_path):
    assert write_report(sweep(tmp_path)[0])
    mine = [tmp_path / "results/tiny" / f for f in ("figures/a.pdf", "tables/paper/a.tex")]
    for file in mine:
        file.write_text("mine")
    command("hbounds", "run", write_config(tmp_path, losses="sum/exp"), cwd=tmp_path)
    assert [file.read_text() for file in mine] == ["mine", "mine"]


def test_prune_spares_the_last_overrides_also_after_a_dry_run(tmp_path, capsys):
    path, entries = write_config(tmp_path), ["seeds=[1]", "losses=[logistic]"]
    (model,) = run(path, *entries)
    command("hbounds", "run", path, "--dry-run", cwd=tmp_path)
    assert main(["prune", str(path), "--delete"]) == 0
    assert model.exists() and "Refusing to delete 1 cell" in capsys.readouterr().out
    assert main(["prune", str(path), "--config", entries[0], "--config", entries[1]]) == 0
    assert "stores nothing that the config does not name" in capsys.readouterr().out


def test_prune_spares_another_file_s_models_and_steps_over_strangers(tmp_path):
    theirs = run(write_config(tmp_path, seeds=1).rename(tmp_path / "other.yaml"))
    dropped, kept = run(write_config(tmp_path, seeds=2)), run(path := write_config(tmp_path))
    strangers = {folder / ".DS_Store" for folder in list(min(dropped).parents)[:3]}
    for file in strangers:
        file.touch()
    assert main(["prune", str(path), "--delete"]) == 0
    assert all(map(Path.exists, theirs | kept | strangers)) and not any(map(Path.exists, dropped))


@pytest.mark.parametrize("released", ["format_1", "format_2", "format_3"])
def test_looking_changes_nothing(tmp_path, monkeypatch, released):
    shutil.copytree(ROOT / "tests/store" / released, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    before, paths = contents(tmp_path), set(tmp_path.rglob("*"))
    assert main(["status", "config.yaml"]) == main(["prune", "config.yaml"]) == 0
    assert contents(tmp_path) == before and set(tmp_path.rglob("*")) == paths


@pytest.mark.parametrize("released", ["format_2", "format_3"])
@pytest.mark.parametrize("jobs", [0, 1])
def test_prune_deletes_what_it_showed_after_an_upgrade_that_was_cut_off(
    tmp_path, monkeypatch, capsys, released, jobs
):
    shutil.copytree(ROOT / "tests/store" / released, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    plan = make_plan(Path("config.yaml"))
    supersede(plan)
    record_run(plan)
    for job in [job for job in plan.jobs.values() if plan.unfinished(job)][:jobs]:
        run_job(plan, replace(job, cells=[plan.unfinished(job)[0].id]))
    before = set(Path().rglob("cells/*/model.npz"))
    assert main(["prune", "config.yaml"]) == 0
    shown = re.search(r"To delete these (\d+) cell", capsys.readouterr().out)
    assert main(["prune", "config.yaml", "--delete"]) == 0
    deleted = before - set(Path().rglob("cells/*/model.npz"))
    assert len(deleted) == (int(shown[1]) if shown else 0)
    assert jobs or released == "format_3" or not deleted
