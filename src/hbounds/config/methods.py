"""A method is what the tables compare: a cell's names, without the keys in `select`.

The cells that differ only in those keys are the method's candidates, and one of them is chosen on
the validation part. A name is written `base:key=value,key=value`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from hbounds.config.grid import Cell, Config
from hbounds.core.settings import axes_of, short
from hbounds.losses.spec import LossSpec


@dataclass(frozen=True)
class Method:
    """The fields are named as the tables' columns."""

    hypothesis_label: str
    loss: str
    objective: str
    weighted: bool | None
    training: str

    @classmethod
    def of(cls, cell: Cell, select: Collection[str]) -> "Method":
        objective, _, parameters = str(cell.objective).partition(":")
        return cls(
            hypothesis_label=set_name(cell.hypothesis.name, cell.hypothesis.label, select),
            loss=loss_name(cell.loss.spec, select),
            objective=_joined(objective, _without(parameters, select)),
            weighted=None if "weighted" in select else cell.loss.is_weighted,
            training=_without(cell.training_label, select),
        )


def set_name(name: str, label: str, select: Collection[str]) -> str:
    """A set's `label`, which begins with its `name`, without the selected keys."""
    settings = label.removeprefix(name).removeprefix(":")
    return _joined(name, _without(settings, select))


def loss_name(spec: LossSpec, select: Collection[str]) -> str:
    """A loss's name without the selected keys."""
    kept = tuple((name, value) for name, value in spec.given if name not in select)
    return str(replace(spec, given=kept))


def candidate(cell: Cell, select: Collection[str]) -> str:
    """What tells the cell from its method's other candidates: its values of the selected keys."""
    values = [(name, getattr(cell.set, name)) for name in axes_of(cell.set)]
    values += cell.loss.spec.parameters.items()
    values += vars(cell.objective).items()
    values.append(("weighted", str(cell.loss.is_weighted).lower()))
    values += cell.training.spelt().items()
    return ", ".join(f"{name}={short(value)}" for name, value in values if name in select)


def selectable(config: Config) -> set[str]:
    """The keys that this config's `select` may name."""
    names = {name for named in config.hypotheses for name in axes_of(named.set)}
    names |= {name for choice in config.losses for name in choice.spec.parameters}
    names |= {name for objective in config.objective for name in vars(objective)}
    return names | {"weighted", *config.training[0].spelt()}


def _without(settings: str, select: Collection[str]) -> str:
    return ",".join(pair for pair in settings.split(",") if pair.partition("=")[0] not in select)


def _joined(base: str, settings: str) -> str:
    return f"{base}:{settings}" if settings else base
