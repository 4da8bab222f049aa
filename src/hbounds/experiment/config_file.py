"""A config as a YAML file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from hbounds.errors import InputError, under
from hbounds.experiment.config import parse_config
from hbounds.experiment.grid import Config
from hbounds.settings import mapping


class _Loader(yaml.SafeLoader):
    """YAML in which a repeated key is an error, where PyYAML would keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: the key {key.value!r} is repeated; keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """The config in the file, with `overrides` in place of its top-level keys."""
    with under(f"{path} with --config" if overrides else str(path)):
        try:
            loaded = yaml.load(path.read_bytes(), _Loader)
        except IsADirectoryError:
            raise InputError("is a folder; give the sweep's YAML config") from None
        except OSError as error:
            raise InputError(f"{error.strerror}; `hbounds init` writes a config") from None
        except yaml.YAMLError as error:
            cure = 'indent with spaces, and put "*/*" and text with colons in quotes'
            raise InputError(
                f"is not valid YAML ({' '.join(str(error).split())}); {cure}"
            ) from None
        if loaded is not None and not isinstance(loaded, Mapping):
            raise InputError(
                "is not a config, which is a YAML mapping such as "
                "datasets: {mine: {path: table.csv}}; `hbounds init` writes one"
            )
        entries = {"name": None, **mapping(loaded), **(overrides or {})}
        if entries["name"] is None:
            entries["name"] = path.stem
        text = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, default_flow_style=None)
        return replace(parse_config(entries, path.parent), text=text)
