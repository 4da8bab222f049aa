"""The config's `hypotheses`. An entry gives one set for each combination of its lists."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from hbounds.config.grid import NamedHypothesis
from hbounds.core.errors import InputError, under
from hbounds.core.files import sha256
from hbounds.core.settings import axes_of, keys_of, read_each, refuse_unknown_keys, short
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
    varied = [axis for axis in axes if _is_long_list(given.get(axis))]
    for values in read_each(cls, given, place, axes):
        spelt = ",".join(f"{axis}={short(values.get(axis))}" for axis in varied)
        label = f"{name}:{spelt}" if spelt else name
        yield NamedHypothesis(name, label, cls(**values))


def _is_long_list(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) > 1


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
    elif given.get("weights_key") is not None:
        raise InputError(f"{place}: `weights_key` needs `weights`; give them")
    return files


def _weights(name: str, folder: Path) -> tuple[str, str]:
    path = (folder / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise InputError(f"{path} is not a file; name one, relative to the config file")
    return str(path), sha256(path)
