"""The config's JSON Schema and its table of keys, both made from the settings themselves.

`python -m hbounds.config.schema`, in a checkout, rewrites the two files that hold them.
"""

import json
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from hbounds.config.loss_axis import OPTIONS
from hbounds.config.parsing import DEFAULTS, SECTIONS
from hbounds.core.settings import flag, magnitude, one_or_list, schema_of, short, text, whole
from hbounds.data.spec import DatasetSpec
from hbounds.hypotheses.sets import KINDS
from hbounds.losses.catalog import LOSSES
from hbounds.training.objectives import OBJECTIVES

Schema = dict[str, Any]
_NUMBERS, _TEXT = one_or_list(schema_of(magnitude)), schema_of(text)
_SEEDS, _SIZES = (one_or_list(schema_of(whole(least))) for least in (0, 1))


def _keys(cls: Any) -> Schema:
    keys = {}
    for field in (field for field in fields(cls) if field.metadata):
        key = schema_of(field.metadata["parse"])
        if field.name in getattr(cls, "axes", ()) or cls in OBJECTIVES.values():
            key = one_or_list(key)
        keys[field.name] = key | {"description": field.metadata["meaning"]}
        if field.default not in (None, ()):
            keys[field.name]["default"] = "inf" if field.default == float("inf") else field.default
    return keys


def _object(keys: Schema, *required: str, closed: bool = True) -> Schema:
    needs = {"required": list(required)} if required else {}
    return {"type": "object", "properties": keys, "additionalProperties": not closed, **needs}


def _as(meaning: str, schema: Schema) -> Schema:
    return schema | {"description": meaning}


def _entries() -> dict[str, Schema]:
    """The keys of each part of a config that has its own."""
    numbers = {"type": ["number", "string", "array"]}
    given = {"weights": {"type": ["object", "array"]}, "costs": {}, "abstain": numbers}
    given = _object(given | {"defer": _object({"expert": numbers, "cost": {}}), "top_k": numbers})
    dataset = _keys(DatasetSpec) | {
        "train_size": _as("axis: each seed trains on a sample of so many rows", _SIZES),
        "train_labels": _as(
            "one label `drawn` for each row, as for generators, `teacher` and `label_noise`; or "
            "its `exact` p(y|x), as for other data",
            {"enum": ["drawn", "exact"]},
        ),
        "target": _as(
            "`zero_one`, `balanced`, `{weights: {class: w}}`, `{costs: file}`, `{abstain: cost}`, "
            "`{defer: {expert: column, cost: cost}}` or `{top_k: k}`",
            {"anyOf": [{"enum": ["zero_one", "balanced"]}, given], "default": "zero_one"},
        ),
    }
    hypothesis = {"kind": _as("of the set", {"enum": list(KINDS)})}
    hypothesis |= {name: key for cls in KINDS.values() for name, key in _keys(cls).items()}
    hypothesis |= {
        "factory": _as("`file.py:function`, which makes a `module`'s network", _TEXT),
        "weights": _as("a safetensors file or a saved state dict to start from", _TEXT),
    }
    loss = {name: _as(meaning, schema_of(parse)) for name, (parse, meaning) in OPTIONS.items()}
    loss["name"] |= {"type": "string", "examples": ["*/*", *LOSSES]}
    for key in dict.fromkeys(key for entry in LOSSES.values() for key in entry.parameters):
        owners = [name for name, entry in LOSSES.items() if key in entry.parameters]
        default = LOSSES[owners[0]].parameters[key].default
        loss[key] = _as(f"axis: of `{'`, `'.join(owners)}`", _NUMBERS | {"default": default})
    objective = {"name": _as("what training minimizes", {"enum": list(OBJECTIVES)})}
    for cls in OBJECTIVES.values():
        objective |= _keys(cls)
    return {
        **{"datasets": dataset, "hypotheses": hypothesis, "losses": loss, "objective": objective},
        **{name: _keys(cls) for name, cls in SECTIONS.items()},
    }


def config_schema() -> Schema:
    parts = _entries()

    def by_name(schema: Schema) -> Schema:
        return {"type": "object", "additionalProperties": schema}

    def listed(name: str, closed: bool) -> Schema:
        plain = {"type": "string", "examples": parts[name]["name"].get("examples", [*OBJECTIVES])}
        return one_or_list({"anyOf": [plain, _object(parts[name], "name", closed=closed)]})

    names = dict.fromkeys(("datasets", "hypotheses", "losses"), by_name(_TEXT))
    keys = {
        "name": _as("of its folder and its MLflow experiment; else the file's name", _TEXT),
        "output": _as("a folder, from the working one; it also holds MLflow and downloads", _TEXT),
        "datasets": _as("axis: each under a name", by_name(_object(parts["datasets"]))),
        "hypotheses": _as("axis: each under a name", by_name(_object(parts["hypotheses"], "kind"))),
        "losses": _as("axis: names, or entries with options", listed("losses", False)),
        "objective": _as("axis: names, or entries with a weight", listed("objective", True)),
        "norm": _as("axis: of the adversary's ball, `inf`, 2 or 1", _NUMBERS),
        "gamma": _as("axis: the adversary's radius, on the scaled features", _NUMBERS),
        "seeds": _as("axis: of the training sample, initial weights and batches", _SEEDS),
        "select": _as(
            "keys of a set, loss, objective or `training`, whose listed values are chosen among on "
            "the validation part",
            one_or_list(_TEXT),
        ),
        "confidence": _as("of the population's intervals and the ranking", schema_of(magnitude)),
        "witnesses": _as("add the counterexamples as cells of their own", schema_of(flag)),
        "device": _as("`auto` takes a GPU where there is one", {"enum": ["auto", "cpu", "cuda"]}),
        "display_names": _as("for the report: `{losses: {max/rho: ρ-margin}}`", _object(names)),
        **{name: _as("see its own keys", _object(parts[name])) for name in SECTIONS},
    }
    keys = {k: v | ({"default": DEFAULTS[k]} if k in DEFAULTS else {}) for k, v in keys.items()}
    dialect = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An hbounds sweep"}
    return dialect | _object(keys, "datasets")


def schema_text() -> str:
    return json.dumps(config_schema(), indent=1, ensure_ascii=False) + "\n"


def _table(keys: Schema) -> Iterator[str]:
    yield "| Key | Default | Meaning |\n|---|---|---|"
    for name, key in keys.items():
        value = key.get("default", "")
        default = json.dumps(value) if isinstance(value, bool | dict) else short(value)
        default, meaning = default.replace('"', ""), key["description"].replace("|", "\\|")
        if "enum" in key:
            meaning += f". One of `{'`, `'.join(key['enum'])}`"
        yield f"| `{name}` | {default and f'`{default}`'} | {meaning} |"


def key_tables() -> str:
    top = {name: key for name, key in config_schema()["properties"].items() if name not in SECTIONS}
    lines = [
        "# Config keys\n",
        "<!-- Made by `python -m hbounds.config.schema`. Do not edit. -->\n",
        "Only `datasets` is required. An axis takes one value or a list, and the grid is the",
        "product of all axes. The manual explains [data](../docs/data.md) and",
        "[models](../docs/config.md).\n",
        *_table(top),
    ]
    for name, keys in _entries().items():
        lines += [f"\n## `{name}`\n", *_table(keys)]
    return "\n".join(lines) + "\n"


GENERATED = {"workflow/schemas/config.schema.json": schema_text, "config/README.md": key_tables}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        Path(path).write_text(make(), "utf-8")
