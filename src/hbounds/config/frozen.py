"""Configs and cells as JSON, and back. Only the classes listed here are ever rebuilt."""

from dataclasses import fields, is_dataclass
from typing import Any

from hbounds.config.grid import Cell, Config, NamedDataset, NamedHypothesis
from hbounds.config.resources import Resources
from hbounds.core.usercode.source import UserCode
from hbounds.data.corruption import Corruption
from hbounds.data.limits import Limits
from hbounds.data.spec import DatasetSpec
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import KINDS
from hbounds.losses.spec import LossSpec
from hbounds.targets.catalog import stored_target
from hbounds.targets.spec import TargetSpec
from hbounds.theory.loss_choice import LossChoice
from hbounds.training.objectives import OBJECTIVES
from hbounds.training.settings import TrainingSettings

# The names of these classes and of their fields are part of the store's format, as are those of
# the sets and the objectives. A stored value that lacks a field gets the field's default.
_CLASSES = (
    Cell,
    Config,
    Corruption,
    DatasetSpec,
    EvaluationSettings,
    Limits,
    LossChoice,
    LossSpec,
    NamedDataset,
    NamedHypothesis,
    Resources,
    TrainingSettings,
    UserCode,
)
_TARGET = "TargetSpec"  # the `type` of every target; its `name` tells its class


def freeze(value: Any) -> Any:
    """A dataclass becomes a mapping with its class's name under `type`, and a tuple a list."""
    if is_dataclass(value):
        frozen = {field.name: freeze(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, TargetSpec):
            return {"type": _TARGET, "name": value.name, **frozen}
        return {"type": type(value).__name__, **frozen}
    if isinstance(value, tuple):
        return [freeze(item) for item in value]
    return value


def thaw(value: Any) -> Any:
    """The inverse of `freeze`."""
    if isinstance(value, dict):
        thawed = {name: thaw(item) for name, item in value.items() if name != "type"}
        if value["type"] == _TARGET:
            return stored_target(**thawed)
        classes = (*_CLASSES, *KINDS.values(), *OBJECTIVES.values())
        by_name: dict[str, Any] = {cls.__name__: cls for cls in classes}
        return by_name[value["type"]](**thawed)
    if isinstance(value, list):
        return tuple(thaw(item) for item in value)
    return value
