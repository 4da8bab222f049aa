"""Finding the config of a Snakemake process: its command line's, or a module's."""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from hbounds.config.file import read_config, read_entries
from hbounds.config.parsing import parse_config
from hbounds.core.errors import InputError, under
from hbounds.core.files import digest, stored_json, write_text
from hbounds.pipeline.cluster.internals import Internals
from hbounds.pipeline.planning.frozen_config import FOLDER, POINTER_KEY, FrozenConfig


def pipeline_folder() -> Path:
    """The folder of the Snakefile: the checkout's, or the copy that a wheel carries."""
    package = Path(str(files("hbounds")))
    installed = package / "pipeline"
    return installed if (installed / "Snakefile").exists() else package.parents[1]


def frozen_config(snakemake: Internals, config: Mapping[str, Any]) -> FrozenConfig:
    """The main process freezes it, and a queued job finds what was frozen."""
    if snakemake.is_module:
        return _of_module(snakemake, config)
    if POINTER_KEY in config:
        return FrozenConfig.load(Path(config[POINTER_KEY]))
    given = snakemake.config_files
    if len(given) > 1:
        raise InputError("give one --configfile; several are not merged")
    path = given[0] if given else pipeline_folder() / "config" / "config.yaml"
    frozen = FrozenConfig.of(read_config(path, read_entries(snakemake.config_entries)), str(path))
    snakemake.give_queued_jobs(frozen.pointer())
    return frozen


def _of_module(snakemake: Internals, config: Mapping[str, Any]) -> FrozenConfig:
    """The module's config is the sweep's, or names its file as `configfile`."""
    if not config:
        raise InputError(
            'module: give it `config:`, a sweep\'s keys or {"configfile": "sweep.yaml"}'
        )
    pointer = FOLDER / f"module-{digest(repr(config))}.json"
    if snakemake.is_queued_job:
        if not pointer.exists():
            raise InputError("the module's config changed while this job was queued; run it again")
        with stored_json(pointer) as path:
            return FrozenConfig.load(Path(path))

    if "configfile" in config:
        origin = str(config["configfile"])
        overrides = {key: value for key, value in config.items() if key != "configfile"}
        parsed = read_config(Path(origin), overrides)
    else:
        origin = "the module's config"
        with under(origin):
            parsed = parse_config(config, Path())
    frozen = FrozenConfig.of(parsed, origin)
    write_text(pointer, json.dumps(str(frozen.path)))
    return frozen
