"""The config's JSON Schema and its tables of keys, both made from the keys' declarations.

Pydantic gives each key's schema from its type. This file only puts the sections together.
`python -m hbounds.config.schema`, in a checkout, rewrites the two files in `GENERATED`.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from hbounds.config.grid import Config
from hbounds.config.loss_axis import LossOptions
from hbounds.config.parsing import SECTIONS, USUAL_ENTRIES
from hbounds.core.settings import Stage, keys_of, short, types_of
from hbounds.core.validation import JsonSchema, Several, Text, one_of
from hbounds.data.spec import CellKeys, DatasetSpec
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import KINDS
from hbounds.losses.catalog import LOSSES
from hbounds.targets.catalog import forms, target_schema
from hbounds.training.objectives import OBJECTIVES

Properties = dict[str, JsonSchema]  # the schema of each key, by its name


class _WithoutNull(GenerateJsonSchema):
    """A key whose default is None is left out to get it, so null need not be offered."""

    def nullable_schema(self, schema: Any) -> JsonSchema:
        return self.generate_inner(schema["schema"])


def _schema_of(value_type: Any) -> JsonSchema:
    return TypeAdapter(value_type).json_schema(schema_generator=_WithoutNull)


def _one_or_list(schema: JsonSchema) -> JsonSchema:
    as_list = {"type": "array", "items": schema}
    is_already = any(option.get("type") == "array" for option in schema.get("anyOf", ()))
    return schema if is_already else {"anyOf": [schema, as_list]}


def _object(properties: Properties, required: str | None = None, closed: bool = True) -> JsonSchema:
    schema = {"type": "object", "properties": properties, "additionalProperties": not closed}
    return schema | {"required": [required]} if required else schema


def _by_name(schema: JsonSchema) -> JsonSchema:
    return {"type": "object", "additionalProperties": schema}


def _as_typed(default: Any) -> Any:
    """A default as a config would spell it."""
    if isinstance(default, tuple):
        items = [_as_typed(item) for item in default]
        return items[0] if len(items) == 1 else items
    return "inf" if default == math.inf else default


def _properties(cls: type, nested: Properties | None = None) -> Properties:
    """The keys that `cls` declares. A nested key has its schema in `nested`, or is text."""
    defaults = {field.name: field.default for field in fields(cls)}
    properties = {}
    for name, declared in keys_of(cls).items():
        if declared.nested:
            schema = (nested or {}).get(name) or _schema_of(Text)
        else:
            schema = _schema_of(types_of(cls)[name])
            if declared.axis:
                schema = _one_or_list(schema)
            if defaults[name] not in (None, (), ""):
                schema["default"] = _as_typed(defaults[name])
        meaning = f"axis: {declared.meaning}" if declared.axis else declared.meaning
        properties[name] = {"description": meaning} | schema
    return properties


def _dataset_properties() -> Properties:
    target = target_schema() | {"description": forms("`"), "default": CellKeys.target}
    return _properties(DatasetSpec) | _properties(CellKeys, {"target": target})


def _variants_properties(name: str, meaning: str, classes: dict[str, Any]) -> Properties:
    """Of an entry whose key `name` chooses one of the `classes`, each with keys of its own."""
    properties = {name: {"description": meaning} | _schema_of(Annotated[str, one_of(*classes)])}
    for cls in classes.values():
        properties |= _properties(cls)
    return properties


def _loss_properties() -> Properties:
    properties = _properties(LossOptions)
    properties["name"]["examples"] = ["*/*", *LOSSES]
    for entry in LOSSES.values():
        for name, parameter in entry.parameters.items():
            owners = [f"`{loss}`" for loss, other in LOSSES.items() if name in other.parameters]
            described = {"description": f"axis: of {', '.join(owners)}"}
            schema = _schema_of(Several[parameter.value_type])  # type: ignore[name-defined]
            properties.setdefault(name, described | schema | {"default": parameter.default})
    return properties


def _parts() -> dict[str, Properties]:
    """The keys of each part of a config that has its own."""
    return {
        "datasets": _dataset_properties(),
        "hypotheses": _variants_properties("kind", "the kind of set", KINDS),
        "losses": _loss_properties(),
        "objective": _variants_properties("name", "what training minimizes", OBJECTIVES),
        **{name: _properties(cls) for name, cls in SECTIONS.items()},
    }


def _names_or_entries(examples: list[str], entry: JsonSchema) -> JsonSchema:
    return _one_or_list({"anyOf": [{"type": "string", "examples": examples}, entry]})


def config_schema() -> JsonSchema:
    parts = _parts()
    loss = _object(parts["losses"], required="name", closed=False)  # a user's takes any parameter
    objective = _object(parts["objective"], required="name")
    shown = dict.fromkeys(("datasets", "hypotheses", "losses"), _by_name(_schema_of(Text)))
    nested = {
        "datasets": _by_name(_object(parts["datasets"])),
        "hypotheses": _by_name(_object(parts["hypotheses"], required="kind")),
        "losses": _names_or_entries(["*/*", *LOSSES], loss),
        "objective": _names_or_entries(list(OBJECTIVES), objective),
        "display_names": _object(shown),
        **{name: _object(parts[name]) for name in SECTIONS},
    }
    for name, default in USUAL_ENTRIES.items():
        nested[name]["default"] = default
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "An hbounds sweep"}
    return heading | _object(_properties(Config, nested), required="datasets")


def schema_text() -> str:
    return json.dumps(config_schema(), indent=1, ensure_ascii=False) + "\n"


def _choices(schema: JsonSchema) -> list[str]:
    """The values of a key that takes only some words."""
    first_option = schema.get("anyOf", [schema])[0]
    return first_option.get("enum", [])


def _row(name: str, schema: JsonSchema) -> str:
    value = schema.get("default", "")
    default = json.dumps(value) if isinstance(value, bool | dict | list) else short(value)
    default = default.replace('"', "")
    meaning = schema["description"].replace("|", "\\|")
    unnamed = [choice for choice in _choices(schema) if f"`{choice}`" not in meaning]
    if unnamed:
        meaning += ". One of " + ", ".join(f"`{choice}`" for choice in _choices(schema))
    return f"| `{name}` | {default and f'`{default}`'} | {meaning} |"


def _table(properties: Properties) -> Iterator[str]:
    yield "| Key | Default | Meaning |"
    yield "|---|---|---|"
    for name, schema in properties.items():
        yield _row(name, schema)


def _evaluation_table(properties: Properties) -> Iterator[str]:
    """With a further column, for the stages whose stored records a change of the key sets aside."""
    yield "| Key | Default | Meaning | A change redoes |"
    yield "|---|---|---|---|"
    for name, declared in keys_of(EvaluationSettings).items():
        stages = ", ".join(str(stage.name).lower() for stage in Stage if stage in declared.enters)
        condition = " at γ > 0" if declared.only_under_attack else ""
        yield f"{_row(name, properties[name])} {stages or 'nothing'}{condition} |"


def key_tables() -> str:
    properties = config_schema()["properties"]
    top_level = {name: schema for name, schema in properties.items() if name not in SECTIONS}
    lines = [
        "# Config keys\n",
        "<!-- Made by `python -m hbounds.config.schema`. Do not edit. -->\n",
        "Only `datasets` is required. An axis takes one value or a list, and the grid is the",
        "product of all axes. The manual explains [data](../docs/data.md) and",
        "[models](../docs/config.md). `1e-3`, `inf` and `8/255` are all numbers.\n",
        *_table(top_level),
    ]
    for name, part in _parts().items():
        table = _evaluation_table if name == "evaluation" else _table
        lines += [f"\n## `{name}`\n", *table(part)]
    return "\n".join(lines) + "\n"


GENERATED = {"workflow/schemas/config.schema.json": schema_text, "config/README.md": key_tables}

if __name__ == "__main__":
    for path, make in GENERATED.items():
        Path(path).write_text(make(), "utf-8")
