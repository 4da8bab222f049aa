"""What Snakemake's users expect of any workflow."""

import re
from types import SimpleNamespace

import pytest

import hbounds as hb
from hbounds.config.file import read_config, read_entries
from hbounds.pipeline.cluster.host import host_of
from tests.sweeps import ROOT, command, write_config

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


def test_it_has_no_lints(tmp_path):
    words = ["snakemake", "-s", ROOT / "Snakefile", "--configfile", write_config(tmp_path)]
    assert "Congratulations" in command(*words, "--lint", cwd=tmp_path)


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
    with pytest.raises(SystemExit):
        host_of(SimpleNamespace(overwrite_configfiles=[]), {})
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
