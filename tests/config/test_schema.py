import re
import tomllib
from dataclasses import fields

import jsonschema
import pytest
import yaml

from hbounds.config.grid import Config
from hbounds.config.schema import GENERATED, config_schema
from tests.sweeps import ROOT

CONFIGS = [*ROOT.glob("config/*.yaml"), *ROOT.glob("examples/*.yaml"), *ROOT.glob("src/**/*.yaml")]


@pytest.mark.parametrize("path", GENERATED)
def test_the_committed_file_is_current(path):
    assert (ROOT / path).read_text() == GENERATED[path](), "run python -m hbounds.config.schema"


def test_it_has_every_key_each_with_a_meaning():
    jsonschema.Draft7Validator.check_schema(config_schema())
    assert set(config_schema()["properties"]) == {f.name for f in fields(Config)} - {
        "text",
        "origin",
        "overrides",
        "reads",
        "revision",
    }
    assert "|  |\n" not in GENERATED["config/README.md"]()


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_every_shipped_config_passes(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), config_schema())


@pytest.mark.parametrize(
    "fault", [{"gama": 0}, {"training": {"optimizer": "lion"}}, {"datasets": {"a": {"folds": 1}}}]
)
def test_a_mistake_fails(fault):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"datasets": {"a": {"source": "iris"}}} | fault, config_schema())


def test_the_rules_environment_pins_every_dependency_that_they_import():
    pins = yaml.safe_load((ROOT / "workflow/envs/hbounds.yaml").read_text())["dependencies"][-1][
        "pip"
    ]
    assert set(pins) <= set((ROOT / "constraints.txt").read_text().split())
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = [{re.match(r"[\w-]+", line)[0].lower() for line in lines} for lines in (needed, pins)]
    hosts = {"snakemake", "snakemake-executor-plugin-slurm", "psutil", "pygments", "rich"}
    assert names[0] - names[1] == hosts
