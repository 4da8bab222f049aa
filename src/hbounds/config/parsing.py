"""From a config's mapping to a checked `Config`.

The plain top-level keys are checked as `Config` declares them. Each nested one has a reader here,
or in the `*_axis.py` beside this file.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from hbounds.config.dataset_axis import read_datasets
from hbounds.config.grid import REVISIONS, Config
from hbounds.config.hypothesis_axis import read_hypotheses
from hbounds.config.loss_axis import read_losses
from hbounds.config.methods import loss_name, selectable
from hbounds.config.resources import Resources
from hbounds.core.errors import InputError, under, unknown
from hbounds.core.settings import axes_of, read, read_each, refuse_unknown_keys
from hbounds.core.usercode.source import LiveCode
from hbounds.core.validation import Entries, Several, Text, validate
from hbounds.data.limits import Limits
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.training.objectives import Objective, read_objectives
from hbounds.training.settings import TrainingSettings

# What a nested key that is left out stands for, as a user would write it.
USUAL_ENTRIES = {
    "hypotheses": {"linear": {"kind": "linear"}, "relu": {"kind": "relu"}},
    "losses": "*/*",
    "objective": "pgd",
}
SECTIONS: dict[str, type] = {
    "training": TrainingSettings,
    "evaluation": EvaluationSettings,
    "resources": Resources,
    "limits": Limits,
}

_ObjectiveEntry = Annotated[Any, AfterValidator(lambda entry: tuple(read_objectives(entry)))]


def parse_config(entries: Mapping[str, Any], folder: Path) -> Config:
    """The config with these top-level entries. The files that it names start from `folder`."""
    values: dict[str, Any] = USUAL_ENTRIES | read(Config, entries, place="")
    display_names = values.pop("display_names", None)

    for name, cls in SECTIONS.items():
        if cls is TrainingSettings:
            values[name] = _read_trainings(values.get(name), values.get("select", ()))
        else:
            values[name] = cls(**read(cls, values.get(name), name))
    datasets = _by_name(values.get("datasets"), "datasets", example="{digits: {source: digits}}")
    hypotheses = _by_name(values["hypotheses"], "hypotheses", example="{lin: {kind: linear}}")
    values["datasets"] = read_datasets(datasets, folder)
    values["hypotheses"] = read_hypotheses(hypotheses, folder)
    values["losses"] = read_losses(values["losses"], folder)
    values["objective"] = _read_objectives(values["objective"])

    text = json.dumps(_plain(entries), ensure_ascii=False, indent=1)
    config = Config(**values, text=text, revision=REVISIONS["model"])
    _check_whole(config)
    return replace(config, display_names=tuple(_read_display_names(display_names, config)))


def _by_name(given: object, place: str, example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"{place}: give at least one, each under a name, as in {place}: {example}")
    return {validate(Text, name, place): entry for name, entry in given.items()}


def _read_trainings(given: object, select: tuple[str, ...]) -> tuple[TrainingSettings, ...]:
    axes = axes_of(TrainingSettings)
    if "lr" in select:  # otherwise each cell chooses among the listed rates by itself
        axes.append("lr")
    choices = read_each(TrainingSettings, given, "training", axes)
    return tuple(dict.fromkeys(TrainingSettings(**values) for values in choices))


def _read_objectives(given: object) -> tuple[Objective, ...]:
    entries = validate(Several[_ObjectiveEntry], given, "objective")
    return tuple(dict.fromkeys(objective for entry in entries for objective in entry))


def _check_whole(config: Config) -> None:
    """The checks that need more than one key."""
    what = f"the grid has {config.size:,} cells"
    config.limits.check("cells", config.size, what, "shorten an axis")
    config.check_models(features=1, classes=2)  # the least that any data has
    known = selectable(config)
    for name in config.select:
        if name not in known:
            with under("select"):
                kind = "key of these sets, losses, objectives or `training`,"
                raise unknown(kind, name, sorted(known))


def _read_display_names(given: object, config: Config) -> Iterator[tuple[str, str, str]]:
    """Each as its axis, a name on that axis, and what is shown in its place."""
    specs = [choice.spec for choice in config.losses]
    names_by_axis = {
        "datasets": {name for named in config.datasets for name in (named.name, named.key)},
        "hypotheses": {name for named in config.hypotheses for name in (named.name, named.label)},
        "losses": {name for spec in specs for name in (str(spec), loss_name(spec, config.select))},
    }
    entries = validate(Entries, given, "display_names")
    refuse_unknown_keys(entries, names_by_axis, "display_names")
    for axis, entry in entries.items():
        place = f"display_names.{axis}"
        shown = validate(dict[Text, Text], entry or {}, place)
        known = names_by_axis[axis]
        with under(place):
            for stray in shown.keys() - known:
                raise unknown("name", stray, sorted(known))
            if len({shown.get(name, name) for name in known}) < len(known):
                raise InputError("two would be shown alike; give each a name of its own")
        yield from ((axis, name, value) for name, value in shown.items())


def _plain(value: Any) -> Any:
    """A config that was given in Python, with names in place of its functions and paths."""
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    return str(LiveCode(value) if callable(value) else value)
