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

# No real config comes near these. Past them, a small file could exhaust the stack or the memory.
_MOST_LEVELS = 50
_MOST_REPEATED_VALUES = 100_000


class _Loader(yaml.SafeLoader):
    """YAML in which a repeated key is an error, where PyYAML would keep the last.

    A date stays text, and so does a number that would not be spelt the same again, like 2024_01_05
    or 1.10. A key that wants a number reads it from the text.
    """

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._depth = 0
        self._values = 0  # so far, with every alias spelt out
        self._repeated_values = 0  # those of them that aliases stand for
        self._values_in: dict[Any, int] = {}  # each finished node

    def compose_node(self, parent: Any, index: Any) -> Any:
        """As PyYAML's, within the limits."""
        line = self.peek_event().start_mark.line + 1
        if self._depth >= _MOST_LEVELS:
            raise InputError(
                f"line {line}: it nests past the limit of {_MOST_LEVELS} levels; flatten it"
            )
        is_alias = self.check_event(yaml.AliasEvent)
        values_before = self._values
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            self._count_alias(node, line)
        else:
            self._values += 1
            self._values_in[node] = self._values - values_before
        return node

    def _count_alias(self, node: Any, line: int) -> None:
        is_inside_itself = node not in self._values_in
        values = self._values_in.get(node, 0)
        self._values += values
        self._repeated_values += values
        if is_inside_itself or self._repeated_values > _MOST_REPEATED_VALUES:
            raise InputError(
                f"line {line}: its aliases repeat values past the limit of "
                f"{_MOST_REPEATED_VALUES:,}; do not put aliases inside what another one names"
            )

    def as_typed(self, node: yaml.ScalarNode) -> Any:
        """A number or a date, or its text if the value would lose the spelling."""
        if node.tag.endswith("timestamp"):
            return node.value
        value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        is_hexadecimal = "x" in node.value  # no key could read that from its text
        return value if str(value) == node.value or is_hexadecimal else node.value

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
    values: dict[str, Any] = {}
    for entry in entries:
        key, equals_sign, text = entry.partition("=")
        if not key or not equals_sign:
            raise InputError("--config: write each entry as KEY=VALUE, as in seeds=[0,1]")
        try:
            with under(f"--config {key}"):
                values[key] = text if key in ("name", "output") else yaml.load(text, _Loader)
        except yaml.YAMLError:
            values[key] = text  # such as */*
    return values


def read_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """The config in the file, with `overrides` in place of its top-level keys."""
    with under(f"{path} with --config" if overrides else str(path)):
        entries = {"name": None, **_load(path), **(overrides or {})}
        if entries["name"] is None:
            entries["name"] = path.stem
        config = parse_config(entries, path.parent)
    return replace(
        config,
        text=yaml.safe_dump(entries, sort_keys=False, allow_unicode=True, default_flow_style=None),
        origin=os.path.relpath(path.resolve(), config.root.resolve()),
        overrides=json.dumps(dict(sorted(overrides.items())), default=str) if overrides else "",
    )


def _load(path: Path) -> Mapping[str, Any]:
    try:
        loaded = yaml.load(path.read_bytes(), _Loader)
    except IsADirectoryError:
        raise InputError("is a folder; give the sweep's YAML config") from None
    except OSError as error:
        raise InputError(f"{error.strerror}; `hbounds init` writes a config") from None
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
        cure = 'indent with spaces, and put "*/*" and text with colons in quotes'
        raise InputError(f"is not valid YAML ({cause}); {cure}") from None
    if loaded is not None and not isinstance(loaded, Mapping):
        raise InputError(
            "is not a config, which is a YAML mapping such as "
            "datasets: {mine: {path: table.csv}}; `hbounds init` writes one"
        )
    return loaded or {}
