"""What Snakemake's users expect of any workflow."""

import re
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

import hbounds as hb
from hbounds.config.file import read_config, read_entries
from hbounds.pipeline.cluster.host import host_of
from hbounds.pipeline.cluster.launcher import write_launcher
from tests.sweeps import ROOT, TINY, command, snakemake, write_config

PARENT = """
import hbounds

rule first:
    input: "lines.txt"

module bounds:
    snakefile: hbounds.snakefile()
    config: {config}

use rule * from bounds as bounds_*

rule count:
    input: "results/tiny/tables/cells.csv"
    output: "lines.txt"
    shell: "wc -l < {{input}} > {{output}}"
"""


@pytest.mark.parametrize("config", ["config", '{"configfile": "config.yaml", "seeds": 1}'])
def test_it_is_a_module_of_another_workflow(tmp_path, config):
    write_config(tmp_path, output="results")
    (tmp_path / "Snakefile").write_text(PARENT.format(config=config))
    words = ["snakemake", "--cores", 2, "--configfile", "config.yaml"]
    if config == "config":
        command(*words, cwd=tmp_path)
        assert (tmp_path / "lines.txt").read_text().strip() == "3"
    assert "bounds_report" in command(*words, "-n", "bounds_all", cwd=tmp_path)


def test_a_module_with_a_prefix_is_refused(tmp_path):
    write_config(tmp_path, output="results")
    parent = PARENT.format(config='{"configfile": "config.yaml"}\n    prefix: "mine"')
    (tmp_path / "Snakefile").write_text(parent)
    said = command("snakemake", "-n", "bounds_all", cwd=tmp_path, status=2)
    assert "set the config's `output`" in said


def test_questions_show_every_job_and_write_nothing_into_the_results(tmp_path):
    (tmp_path / "rows.csv").write_text("never read")
    datasets = TINY["datasets"] | {"my rows": {"path": "rows.csv"}}
    path = write_config(tmp_path, datasets=datasets, gamma=[0, 0.05], evaluation={})
    assert "Congratulations" in snakemake(path, "--lint")
    assert "wildcards: dataset=mix, hypothesis=lin, gamma=0.05, part=1" in snakemake(path, "-n")
    assert "tiny/fit/my_rows/lin/0/1.parquet" in snakemake(path, "--summary")
    rules = re.findall(r'label = "(\w+)', snakemake(path, "--dag"))
    expected = {"prepare": 2, "train": 4, "fit": 4, "calibrate": 2}
    once = dict.fromkeys(["plan", "tabulate", "report", "publish", "sweep"], 1)
    assert Counter(rules) == expected | once
    assert not (tmp_path / "results").exists()


def test_only_one_file_uses_snakemakes_internals():
    sources = [
        *ROOT.glob("src/**/*.py"),
        *ROOT.glob("workflow/rules/*"),
        ROOT / "workflow/Snakefile",
    ]
    assert [
        file.name for file in sources if re.search(r"\bworkflow\.(?!rst)\w", file.read_text())
    ] == ["internals.py"]


def test_a_rules_own_environment_gets_this_package_and_its_version(tmp_path, monkeypatch):
    """As under `--sdm conda`, here with a Python that has no packages at all."""
    monkeypatch.chdir(tmp_path)
    (python := tmp_path / "env/bin/python").parent.mkdir(parents=True)
    script = "import importlib.metadata as m, importlib.util as u; "
    script += "print(m.version('hbounds'), bool(u.find_spec('hbounds')), u.find_spec('torch'))"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} -S -c "{script}"')
    python.chmod(0o755)
    activated = {"CONDA_PREFIX": str(tmp_path / "env"), "PATH": f"{python.parent}:/bin"}
    said = command("sh", write_launcher(), cwd=tmp_path, **activated)
    assert said.split() == [hb.__version__, "True", "None"]


def test_a_name_that_looks_like_a_number_is_kept(tmp_path):
    words = ["snakemake", "-s", ROOT / "workflow/Snakefile", "--configfile", write_config(tmp_path)]
    assert "results/2024_01_05/" in command(
        *words, "-n", "--config", "name=2024_01_05", cwd=tmp_path
    )


@pytest.mark.parametrize("name", ["2024_01_05", "2024-01-05", "1.10", "007", "1e3", "12:30", "+1"])
def test_names_stay_as_typed_and_numbers_are_still_read(tmp_path, name):
    path = tmp_path / "a.yaml"
    path.write_text(
        f"name: {name}\ndatasets: {{{name}: {{source: rings, size: 1_000}}}}\ngamma: 0.10"
    )
    config = read_config(path)
    assert (config.name, config.datasets[0].name) == (name, name)
    assert (config.gamma, config.datasets[0].spec.size) == ((0.1,), 1000)
    config = read_config(path, read_entries([f"name={name}", "losses=*/hinge", "seeds=[1,2]"]))
    assert (config.name, len(config.losses), config.seeds) == (name, 3, (1, 2))


@pytest.mark.parametrize("key", ["name", "output"])
def test_a_path_variable_is_refused(tmp_path, key):
    with pytest.raises(hb.InputError, match="would read <u> in 'a<u>' as a variable"):
        read_config(write_config(tmp_path, **{key: "a<u>"}))


def test_a_snakemake_without_the_internals_gets_a_message(capsys):
    settings = SimpleNamespace(configfiles=[], config_args=[])
    with pytest.raises(SystemExit):
        host_of(SimpleNamespace(config_settings=settings), {})
    assert "needs `workflow.is_main_process`, which Snakemake" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--cores", "-j"])
def test_a_card_takes_one_job_at_a_time(tmp_path, option):
    """The job itself then fails where PyTorch sees no GPU."""
    words = ["run", write_config(tmp_path, resources={"gpu": True}), option, 4, "--verbose"]
    said = command("hbounds", *words, cwd=tmp_path, status=3, CUDA_VISIBLE_DEVICES="98,99")
    assert 'local_gpu=Resource("local_gpu", 2)' in said
    assert re.search(r"resources:.* gpu=1, local_gpu=1", said)


def test_jobs_do_not_queue_for_a_card_that_pytorch_cannot_use(tmp_path):
    words = ["run", write_config(tmp_path, device="auto"), "--cores", 4, "--verbose", "--dry-run"]
    said = command("hbounds", *words, cwd=tmp_path, CUDA_VISIBLE_DEVICES="98,99")
    assert "mem_mb=" in said and "gpu=1" not in said
