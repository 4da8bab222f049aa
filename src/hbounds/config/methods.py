"""What is left of a cell's names once the keys in `select` are chosen for it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from hbounds.config.grid import Cell, Config
from hbounds.core.settings import axes_of, short
from hbounds.losses.spec import LossSpec


@dataclass(frozen=True)
class Method:
    """Cells that agree in it are candidates. The fields are named as the tables' columns."""

    hypothesis_label: str
    loss: str
    objective: str
    weighted: bool | None
    training: str

    @classmethod
    def of(cls, cell: Cell, select: Collection[str]) -> "Method":
        objective, _, weights = str(cell.objective).partition(":")
        return cls(
            set_name(cell.hypothesis.name, cell.hypothesis.label, select),
            loss_name(cell.loss.spec, select),
            _joined(objective, _without(weights, select)),
            None if "weighted" in select else cell.loss.is_weighted,
            _without(cell.training_label, select),
        )


def set_name(name: str, label: str, select: Collection[str]) -> str:
    return _joined(name, _without(label[len(name) + 1 :], select))


def loss_name(spec: LossSpec, select: Collection[str]) -> str:
    return str(replace(spec, given=tuple(pair for pair in spec.given if pair[0] not in select)))


def candidate(cell: Cell, select: Collection[str]) -> str:
    """The cell's values of those keys, where it has them."""
    values = [(key, getattr(cell.set, key)) for key in axes_of(cell.set)]
    values += [*cell.loss.spec.parameters.items(), *vars(cell.objective).items()]
    values += [("weighted", str(cell.loss.is_weighted).lower()), *cell.training.spelt().items()]
    return ", ".join(f"{key}={short(value)}" for key, value in values if key in select)


def selectable(config: Config) -> set[str]:
    keys = {key for named in config.hypotheses for key in axes_of(named.set)}
    keys |= {key for choice in config.losses for key in choice.spec.parameters}
    keys |= {key for objective in config.objective for key in vars(objective)}
    return keys | {"weighted", *config.training[0].spelt()}


def _without(values: str, select: Collection[str]) -> str:
    return ",".join(pair for pair in values.split(",") if pair.partition("=")[0] not in select)


def _joined(name: str, values: str) -> str:
    return f"{name}:{values}" if values else name
