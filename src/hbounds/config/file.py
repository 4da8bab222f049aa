"""A config as a YAML file."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from hbounds.config.grid import Config
from hbounds.config.parsing import parse_config
from hbounds.core.errors import InputError, under

_DEEPEST, _MOST_REPEATED = 50, 100_000


class _Loader(yaml.SafeLoader):
    """YAML in which a repeated key is an error, where PyYAML would keep the last.

    A date stays text, and so does a number that would not be spelt the same again, like 2024_01_05
    or 1.10. A key that wants a number reads it from the text.
    """

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth, self._nodes, self._repeated = 0, 0, 0
        self._sizes: dict[Any, int] = {}  # of each finished node, with its aliases spelt out

    def compose_node(self, parent: Any, index: Any) -> Any:
        line, before = self.peek_event().start_mark.line + 1, self._nodes
        is_alias = self.check_event(yaml.AliasEvent)
        if self._depth >= _DEEPEST:
            raise InputError(
                f"line {line}: it nests past the limit of {_DEEPEST} levels; flatten it"
            )
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        size = self._sizes.get(node, _MOST_REPEATED + 1) if is_alias else 1
        self._nodes, self._repeated = self._nodes + size, self._repeated + size * is_alias
        if self._repeated > _MOST_REPEATED:
            raise InputError(
                f"line {line}: its aliases repeat values past the limit of {_MOST_REPEATED:,}; "
                "do not put aliases inside what another one names"
            )
        self._sizes[node] = self._nodes - before
        return node

    def as_typed(self, node: yaml.ScalarNode) -> Any:
        if node.tag.endswith("timestamp"):
            return node.value
        value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return value if str(value) == node.value or "x" in node.value else node.value

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise InputError(f"line {line}: the key {key.value!r} is repeated; keep one")
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _kind in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", _Loader.as_typed)


def read_entries(entries: Iterable[str]) -> dict[str, Any]:
    """Those of `--config`, each KEY=VALUE with the value as in a config file."""
    found: dict[str, Any] = {}
    for key, sign, value in (entry.partition("=") for entry in entries):
        if not (key and sign):
            raise InputError("--config: write each entry as KEY=VALUE, as in seeds=[0,1]")
        try:
            with under(f"--config {key}"):
                found[key] = value if key in ("name", "output") else yaml.load(value, _Loader)
        except yaml.YAMLError:
            found[key] = value  # such as */*
    return found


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
        entries = {"name": None, **(loaded or {}), **(overrides or {})}
        if entries["name"] is None:
            entries["name"] = path.stem
        text = yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, default_flow_style=None)
        config = parse_config(entries, path.parent)
        origin = os.path.relpath(path.resolve(), config.root.resolve())
        changes = json.dumps(dict(sorted(overrides.items())), default=str) if overrides else ""
        return replace(config, text=text, origin=origin, overrides=changes)
