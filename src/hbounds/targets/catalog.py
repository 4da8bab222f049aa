"""Every target by its name, and reading the config's `target` key."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Annotated, Any

from pydantic import TypeAdapter

from hbounds.core.errors import InputError, under
from hbounds.core.validation import JsonSchema, one_of, validate
from hbounds.targets.spec import TableReader, TargetSpec


def _find_targets() -> dict[str, type[TargetSpec]]:
    """The subclasses of `TargetSpec` in this folder's files."""
    for module in iter_modules([str(Path(__file__).parent)]):
        if not module.ispkg:
            import_module(f"{__package__}.{module.name}")
    found: dict[str, type[TargetSpec]] = {}
    waiting = TargetSpec.__subclasses__()
    while waiting:
        kind = waiting.pop()
        waiting += kind.__subclasses__()
        if found.setdefault(kind.name, kind) is not kind:
            raise TypeError(f"two targets are named {kind.name!r}; rename one")
    # The default first, and the bare names before those that take a value.
    order = sorted(found.values(), key=lambda one: (not one.is_zero_one, bool(one.form), one.name))
    return {kind.name: kind for kind in order}


TARGETS = _find_targets()


def read_targets(given: Any, read_table: TableReader) -> dict[str, TargetSpec]:
    """A list of values fans out. Each target then has a suffix for its dataset, like `:k=5`."""
    kind, value = _kind_and_value(given)
    value = validate(kind.value_type, value, kind.name)
    with under(kind.name):
        found = kind.read(value, read_table)
    if len(found) == 1:
        return {"": next(iter(found.values()))}
    return {f":{label}": target for label, target in found.items()}


def read_target(given: Any, read_table: TableReader) -> TargetSpec:
    found = read_targets(given, read_table)
    if len(found) > 1:
        raise InputError("only a sweep takes a list of values; give one")
    return found[""]


def read_target_without_data(given: Any, read_table: TableReader) -> TargetSpec:
    kind, value = _kind_and_value(given)
    value = kind.without_data(value)
    return read_target({kind.name: value} if kind.form else given, read_table)


def stored_target(name: str, classes: tuple[Any, ...], values: tuple[Any, ...]) -> TargetSpec:
    return TARGETS[name](classes, values)


def forms(quote: str = "") -> str:
    """How each target is written, for messages and the manual."""
    *others, last = (
        f"{quote}{{{name}: {kind.form}}}{quote}" if kind.form else f"{quote}{name}{quote}"
        for name, kind in TARGETS.items()
    )
    return f"{', '.join(others)} or {last}"


def target_schema() -> JsonSchema:
    bare = [name for name, kind in TARGETS.items() if not kind.form]
    with_value = {
        name: TypeAdapter(kind.value_type).json_schema()
        for name, kind in TARGETS.items()
        if kind.form
    }
    mapping = {"type": "object", "properties": with_value, "additionalProperties": False}
    return {"anyOf": [{"enum": bare}, mapping]}


def _kind_and_value(given: Any) -> tuple[type[TargetSpec], Any]:
    if isinstance(given, str):
        name = given
        value = None
    elif isinstance(given, Mapping) and len(given) == 1:
        ((name, value),) = given.items()
    elif isinstance(given, Mapping):
        raise InputError(f"give one key, as in {forms()}")
    else:
        raise InputError(f"write {forms()}")
    kind = TARGETS[validate(Annotated[str, one_of(*TARGETS)], name)]
    if bool(kind.form) != isinstance(given, Mapping):
        raise InputError(f"write {forms()}")
    return kind, value
