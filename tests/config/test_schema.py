import re
import tomllib
from dataclasses import fields

import jsonschema
import pytest
import yaml

from hbounds.config.grid import Config
from hbounds.config.schema import GENERATED, config_schema
from tests.config.test_ids import BASE
from tests.config.test_ids import CONFIGS as SPREAD
from tests.sweeps import ROOT

CONFIGS = [*ROOT.glob("config/*.yaml"), *ROOT.glob("examples/*.yaml"), *ROOT.glob("src/**/*.yaml")]


@pytest.mark.parametrize("path", GENERATED)
def test_the_generated_files_agree_with_the_declarations(path):
    assert (ROOT / path).read_text() == GENERATED[path](), "run python -m hbounds.config.schema"


def test_the_schema_is_valid_and_has_every_top_level_key():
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
def test_the_schema_accepts_every_shipped_config(path):
    jsonschema.validate(yaml.safe_load(path.read_text()), config_schema())


@pytest.mark.parametrize("name", SPREAD)
def test_the_schema_accepts_what_the_parser_accepts(name):
    given = {key: value for key, value in (BASE | SPREAD[name]).items() if value is not None}
    jsonschema.validate(given, config_schema())


@pytest.mark.parametrize(
    "fault", [{"gama": 0}, {"training": {"optimizer": "lion"}}, {"datasets": {"a": {"folds": 1}}}]
)
def test_the_schema_refuses_a_mistake(fault):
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
