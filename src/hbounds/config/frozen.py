"""Configs and cells as JSON, and back. Only the classes listed here are ever rebuilt."""

from dataclasses import fields, is_dataclass
from typing import Any

from hbounds.config.grid import Cell, Config, NamedDataset, NamedHypothesis
from hbounds.config.resources import Resources
from hbounds.core.usercode.source import UserCode
from hbounds.data.limits import Limits
from hbounds.data.spec import DatasetSpec
from hbounds.data.targets import TargetSpec
from hbounds.evaluation.settings import EvaluationSettings
from hbounds.hypotheses.sets import KINDS
from hbounds.losses.spec import LossSpec
from hbounds.theory.loss_choice import LossChoice
from hbounds.training.objectives import OBJECTIVES
from hbounds.training.settings import TrainingSettings

# These names, and those of the `KINDS`, are part of the store's format.
_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(Config, Cell, NamedDataset, NamedHypothesis, LossChoice, LossSpec, UserCode, DatasetSpec),
        *(TrainingSettings, EvaluationSettings, Resources, Limits, TargetSpec),
        *OBJECTIVES.values(),
    )
}


def freeze(value: Any) -> Any:
    if is_dataclass(value):
        frozen = {field.name: freeze(getattr(value, field.name)) for field in fields(value)}
        return {"type": type(value).__name__, **frozen}
    return [freeze(item) for item in value] if isinstance(value, tuple) else value


def thaw(value: Any) -> Any:
    if isinstance(value, dict):
        classes = _CLASSES | {cls.__name__: cls for cls in KINDS.values()}
        return classes[value["type"]](**{k: thaw(v) for k, v in value.items() if k != "type"})
    return tuple(map(thaw, value)) if isinstance(value, list) else value
