"""The config's `hypotheses`. An entry gives one set for each combination of its lists."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from hbounds.config.grid import NamedHypothesis
from hbounds.core.errors import InputError, under
from hbounds.core.files import sha256
from hbounds.core.settings import axes_of, keys_of, read_each, refuse_unknown_keys, varied_values
from hbounds.core.usercode.capture import capture
from hbounds.core.usercode.source import UserCode
from hbounds.core.validation import Entries, Text, one_of, validate
from hbounds.hypotheses.sets import KINDS


def read_hypotheses(entries: Mapping[str, Any], folder: Path) -> tuple[NamedHypothesis, ...]:
    found: dict[str, NamedHypothesis] = {}
    for name, entry in entries.items():
        for named in _fan_out(name, entry, folder):
            first = found.setdefault(repr(named.set.identity()), named)
            if first.name != name:
                raise InputError(f"hypotheses.{name}: is the same set as {first.label!r}; keep one")
    return tuple(found.values())


def _fan_out(name: str, entry: object, folder: Path) -> Iterator[NamedHypothesis]:
    place = f"hypotheses.{name}"
    given = validate(Entries, entry, place)
    if "kind" not in given:
        raise InputError(f"{place}: needs a `kind`; choose from {', '.join(KINDS)}")
    kind = validate(Annotated[str, one_of(*KINDS)], given.pop("kind"), f"{place}.kind")
    cls = KINDS[kind]
    refuse_unknown_keys(given, ["kind", *keys_of(cls)], place)
    if "factory" in keys_of(cls):
        given |= _network_files(given, place, folder)

    axes = axes_of(cls)
    for values in read_each(cls, given, place, axes):
        spelt = varied_values(given, axes, values)
        label = f"{name}:{spelt}" if spelt else name
        if values.get("weights_skip") and not values.get("train", True):
            raise InputError(
                f"{place}: `weights_skip` leaves random weights, which `train: false` would "
                "measure as they are; remove one of the two"
            )
        yield NamedHypothesis(name, label, cls(**values))


def _network_files(given: Mapping[str, Any], place: str, folder: Path) -> dict[str, Any]:
    """A user's `factory` as frozen code, and any `weights` as their path and checksum."""
    files: dict[str, Any] = {}
    factory = given.get("factory", "")
    with under(f"{place}.factory"):
        if callable(factory):
            files["factory"] = capture(factory)
        else:
            files["factory"] = UserCode.read(str(factory), folder)
    if given.get("weights") is not None:
        with under(f"{place}.weights"):
            files["weights"] = _weights(validate(Text, given["weights"]), folder)
    for name in ("weights_key", "weights_skip"):
        if given.get(name) is not None and "weights" not in files:
            raise InputError(f"{place}: `{name}` needs `weights`; give them")
    return files


def _weights(name: str, folder: Path) -> tuple[str, str]:
    path = (folder / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"{path} is not a file; name one, relative to the config file")
    return str(path), sha256(path)
