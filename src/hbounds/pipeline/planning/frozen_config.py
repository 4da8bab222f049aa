"""A config as a run read it. No later edit of its file, or of a user's code, can reach it.

It lies among Snakemake's own files, so that a command that only asks leaves the results alone.
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hbounds.config.frozen import freeze, thaw
from hbounds.config.grid import Config
from hbounds.core.errors import under
from hbounds.core.files import digest, stored_json, write_text
from hbounds.store.records import Store

FOLDER = Path(".snakemake", "hbounds")
POINTER_KEY = "frozen_hbounds_config"


@dataclass(frozen=True)
class FrozenConfig:
    """`origin` is what errors call the config, and `path` is the file that holds it."""

    config: Config
    origin: str
    path: Path

    @classmethod
    def of(cls, config: Config, origin: str) -> Self:
        """Freeze it. A sweep's folder that hbounds may not write to is refused.

        The file's bytes are new each time, so Snakemake takes it for a changed input.
        """
        with under(origin):
            Store(config.root).refuse_foreign_files()
        content = {"config": freeze(config), "origin": origin}
        path = FOLDER / f"{digest(content)}.json"
        write_text(path, json.dumps(content | {"read_at": time.time()}))
        return cls(config, origin, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        with stored_json(path) as content:
            return cls(thaw(content["config"]), content["origin"], path)

    def pointer(self) -> Path:
        """A `--configfile` that names this one, whose content Snakemake would merge and log."""
        path = self.path.with_suffix(".pointer.json")
        write_text(path, json.dumps({POINTER_KEY: str(self.path)}))
        return path.absolute()
