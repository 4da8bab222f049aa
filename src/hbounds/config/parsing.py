"""Checking a config."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from itertools import product
from pathlib import Path
from typing import Any

from hbounds.config.grid import REVISIONS, Config, NamedDataset, NamedHypothesis
from hbounds.config.loss_axis import read_losses
from hbounds.config.methods import loss_name, selectable
from hbounds.config.resources import Resources
from hbounds.core import settings
from hbounds.core.errors import InputError, under, unknown
from hbounds.core.files import sha256
from hbounds.core.settings import axis, mapping, number, one_of, short, text
from hbounds.core.usercode.capture import capture
from hbounds.core.usercode.source import LiveCode, UserCode
from hbounds.data.limits import Limits
from hbounds.data.spec import read_dataset
from hbounds.data.targets import TargetSpec
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import KINDS
from hbounds.training.objectives import Objective, read_objectives
from hbounds.training.settings import TrainingSettings

DEFAULTS = {
    "output": "results",
    "hypotheses": {"linear": {"kind": "linear"}, "relu": {"kind": "relu"}},
    "losses": "*/*",
    "norm": "inf",
    "gamma": 0,
    "objective": "pgd",
    "seeds": 0,
    "witnesses": False,
    "device": "auto",
    "confidence": 0.95,
}
_DERIVED = ("text", "origin", "overrides", "reads", "revision")
SECTIONS = {
    "training": TrainingSettings,
    "evaluation": EvaluationSettings,
    "resources": Resources,
    "limits": Limits,
}


def parse_config(entries: Mapping[str, Any], folder: Path) -> Config:
    known = [field.name for field in fields(Config) if field.name not in _DERIVED]
    for key in entries:
        if key not in known:
            raise unknown("key", key, known)
    given = DEFAULTS | {key: value for key, value in entries.items() if value is not None}
    values: dict[str, Any] = {}
    simple: Any = {"name": _name, "output": _output, "witnesses": settings.flag, "device": _device}
    simple["confidence"] = _confidence
    for key, parse in simple.items():
        with under(key):
            values[key] = parse(given.get(key, "sweep"))
    values["select"] = axis(text, given["select"], "select") if given.get("select") else ()
    for key, cls in SECTIONS.items():
        if cls is TrainingSettings:
            values[key] = _trainings(given.get(key), values["select"])
        else:
            values[key] = cls(**settings.read(cls, given.get(key), key))
    config = Config(
        datasets=_datasets(given.get("datasets"), folder),
        hypotheses=_hypotheses(given["hypotheses"], folder),
        losses=read_losses(given["losses"], folder),
        norm=axis(read_norm, given["norm"], "norm"),
        gamma=axis(read_gamma, given["gamma"], "gamma"),
        seeds=axis(settings.whole(0), given["seeds"], "seeds"),
        objective=_objectives(given["objective"]),
        text=json.dumps(_plain(entries), ensure_ascii=False, indent=1),
        revision=REVISIONS["model"],
        **values,
    )
    what = f"the grid has {config.size:,} cells"
    config.limits.check("cells", config.size, what, "shorten an axis")
    config.check_models(features=1, classes=2)  # the least that any data has
    with under("select"):
        for key in set(config.select) - (keys := selectable(config)):
            raise unknown("key of these sets, losses, objectives or `training`,", key, sorted(keys))
    return replace(config, display_names=tuple(_display_names(given.get("display_names"), config)))


def _trainings(given: object, select: tuple[str, ...]) -> tuple[TrainingSettings, ...]:
    with under("training"):
        axes = [*TrainingSettings.axes, *({"lr"} & set(select))]
        entries = settings.combinations(mapping(given), axes)
    parsed = (settings.read(TrainingSettings, entry, "training") for entry in entries)
    return tuple(dict.fromkeys(TrainingSettings(**values) for values in parsed))


def _display_names(given: object, config: Config) -> Iterator[tuple[str, str, str]]:
    specs = [choice.spec for choice in config.losses]
    known = {
        "datasets": {name for named in config.datasets for name in (named.name, named.key)},
        "hypotheses": {name for named in config.hypotheses for name in (named.name, named.label)},
        "losses": {name for spec in specs for name in (str(spec), loss_name(spec, config.select))},
    }
    with under("display_names"):
        axes = {one_of(*known)(axis): names for axis, names in mapping(given).items()}
    for key, names in axes.items():
        with under(f"display_names.{key}"):
            shown = {text(name): text(value) for name, value in mapping(names).items()}
            for name in shown.keys() - known[key]:
                raise unknown("name", name, sorted(known[key]))
            if len({shown.get(name, name) for name in known[key]}) < len(known[key]):
                raise InputError("two would be shown alike; give each a name of its own")
        yield from ((key, name, value) for name, value in shown.items())


def _objectives(given: object) -> tuple[Objective, ...]:
    entries = axis(lambda entry: tuple(read_objectives(entry)), given, "objective")
    return tuple(dict.fromkeys(objective for entry in entries for objective in entry))


def _weights(given: object, folder: Path) -> tuple[str, str]:
    path = (folder / Path(text(given)).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"{path} is not a file; name one, relative to the config file")
    return str(path), sha256(path)


def _plain(value: Any) -> Any:
    """A config that was given in Python, with names in place of its functions and paths."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    return str(LiveCode(value) if callable(value) else value)


_device = one_of("auto", "cpu", "cuda")
_confidence = settings.checked(lambda x: 0.5 <= x < 1, "is out of range; use a share, like 0.95")


def _name(value: object) -> str:
    name = text(value)
    _without_variables(name)
    if re.search(r"[/\\{}\x00-\x1f]", name) or not name.strip(". ") or len(name.encode()) > 200:
        raise InputError(f"{name!r} cannot name a folder; keep it short, without / \\ {{ or }}")
    return name


def _output(value: object) -> str:
    if re.search(r"[{}\x00-\x1f]", folder := text(value)):
        raise InputError(f"Snakemake would read the braces in {folder!r} as a wildcard; rename it")
    return _without_variables(str(Path(folder).expanduser()))


def _without_variables(path: str) -> str:
    if found := re.search(r"<[a-z][a-z0-9_]*>", path):
        raise InputError(f"Snakemake would read {found[0]} in {path!r} as a variable; rename it")
    return path


def read_norm(value: object) -> float:
    spelt = str(value).lower().removeprefix("l").removeprefix("ℓ").removeprefix("_")
    if spelt not in ("inf", "∞", ".inf", "infinity", "1", "2", "1.0", "2.0"):
        raise InputError(f"{value!r} is not a supported norm; use inf, 2 or 1")
    return number(spelt)


def read_gamma(value: object) -> float:
    gamma = number(value)
    if not 0 <= gamma < math.inf:
        cause = "negative" if gamma < 0 else "not finite"
        raise InputError(f"{value} is {cause}; use 0 for no adversary")
    return settings.magnitude_or_zero(value)


def _named(given: object, key: str, example: str) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(f"{key}: give at least one, each under a name, as in {key}: {example}")
    with under(key):
        return {text(name): entry for name, entry in given.items()}


def _datasets(given: object, folder: Path) -> tuple[NamedDataset, ...]:
    found: dict[str, NamedDataset] = {}
    for name, entry in _named(given, "datasets", "{digits: {source: digits}}").items():
        spec, sizes = read_dataset(entry, f"datasets.{name}", folder)
        with under(f"datasets.{name}.target"):
            given = entry.get("target")
            targets = TargetSpec.axis("zero_one" if given is None else given, folder)
            spec = replace(spec, experts=next(iter(targets.values())).experts)
            if spec.experts and spec.source:
                raise InputError(f"defer: {spec.source} has no expert's answers; give a file")
        with under(f"datasets.{name}.train_labels"):
            usual = "drawn" if spec.knows_p or spec.label_noise else "exact"
            draws = one_of("drawn", "exact")(entry.get("train_labels") or usual) == "drawn"
        for suffix, fold in product(targets, range(spec.folds) if spec.folds else [None]):
            dataset = NamedDataset.of(name, replace(spec, fold=fold), sizes, targets[suffix])
            dataset = replace(dataset, scale_stated=bool(entry.get("scale")), draws_labels=draws)
            key = repr((dataset.fingerprint, sizes, dataset.target, draws))
            if key in found:
                raise InputError(
                    f"datasets.{name}: is the same data as {found[key].name!r}; keep one"
                )
            found[key] = replace(dataset, name=name + suffix)
    return tuple(found.values())


def _hypotheses(given: object, folder: Path) -> tuple[NamedHypothesis, ...]:
    found: dict[str, NamedHypothesis] = {}
    for name, entry in _named(given, "hypotheses", "{lin: {kind: linear}}").items():
        for member in _fan_out(name, entry, folder):
            first = found.setdefault(repr(member.set.identity()), member)
            if first.name != name:
                raise InputError(f"hypotheses.{name}: is the same set as {first.label!r}; keep one")
    return tuple(found.values())


def _fan_out(name: str, entry: object, folder: Path) -> Iterator[NamedHypothesis]:
    key = f"hypotheses.{name}"
    with under(key):
        given = mapping(entry)
        if "kind" not in given:
            raise InputError(f"needs a `kind`; choose from {', '.join(KINDS)}")
    with under(f"{key}.kind"):
        cls = KINDS[one_of(*KINDS)(given.pop("kind"))]
    known = [field.name for field in fields(cls)]
    for stray in given.keys() - known:
        with under(key):
            raise unknown("key", stray, ["kind", *known])
    fixed: dict[str, Any] = {}
    if "factory" in known:
        with under(f"{key}.factory"):
            make = given.pop("factory", "")
            fixed["factory"] = capture(make) if callable(make) else UserCode.read(str(make), folder)
        if (weights := given.pop("weights", None)) is not None:
            with under(f"{key}.weights"):
                fixed["weights"] = _weights(weights, folder)
        elif given.get("weights_key") is not None:
            raise InputError(f"{key}: `weights_key` needs `weights`; give them")
    with under(key):
        entries = settings.combinations(given, cls.axes)
    lists = [k for k in cls.axes if isinstance(v := given.get(k), list | tuple) and len(v) > 1]
    for parsed in (settings.read(cls, values, key) for values in entries):
        varied = ",".join(f"{k}={short(parsed.get(k))}" for k in lists)
        yield NamedHypothesis(name, f"{name}:{varied}" if varied else name, cls(**parsed, **fixed))
