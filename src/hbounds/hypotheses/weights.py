"""A user's file of weights, loaded into their network without running anything in it."""

import hashlib
import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hbounds.core.errors import InputError
from hbounds.core.unread_formats import refuse_hdf5_or_onnx

State = dict[str, Tensor]


def buffers_of(network: nn.Module) -> dict[str, Tensor]:
    """Registered or not: a plain tensor attribute is as much a part of the function."""
    return dict(network.named_buffers()) | {
        f"{path}.{name}".lstrip("."): value
        for path, module in network.named_modules()
        for name, value in vars(module).items()
        # One with a gradient is worked out anew on each call, as under weight normalization.
        if isinstance(value, Tensor) and not value.requires_grad
    }


def load_weights(network: nn.Module, file: tuple[str, str], key: str | None = None) -> None:
    """The one set of weights in the file, or under its `key`, that fits the network.

    `file` is a path with the SHA-256 that it was planned with. It may also set those of the
    network's buffers that a state dict leaves out.
    """
    path, sha256 = file
    content = Path(path).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError(f"{path} changed after the sweep was planned; run the sweep again")
    refuse_hdf5_or_onnx(path, content[:16])
    own, found = network.state_dict(), {}
    optional = {name: t for name, t in buffers_of(network).items() if name not in own}
    for nest, state in _states(_read(content, path), ""):
        starts = {n.removesuffix(end) for n in state for end in own if f".{n}".endswith(f".{end}")}
        for start in sorted(starts) or [""]:
            part = {n.removeprefix(start): t for n, t in state.items() if n.startswith(start)}
            beside = [n for n in state if not n.startswith(start)]
            found[(nest + start).removesuffix(".")] = part, beside
    if not found:
        raise InputError(f"{path} holds no state dict; save network.state_dict()")
    if key is not None:
        under = [key] if key in found else [n for n in found if n.startswith(f"{key}.")]
        if not under:
            raise InputError(f"weights_key: {path} has no {key!r}; it has {_names(list(found))}")
        found = {name: found[name] for name in under}
    faults = {name: _faults(part, own, optional) for name, (part, _) in found.items()}
    if not (fitting := [name for name in found if not faults[name]]):
        nearest = max(found, key=lambda name: len(found[name][0].keys() & own.keys()))
        raise InputError(f"{path} does not fit the factory's network: {faults[nearest]}")
    if len(fitting) > 1:
        raise InputError(
            f"{path} holds several sets of weights, {_names(fitting)}; name one as `weights_key`"
        )
    state, beside = found[name := fitting[0]]
    if beside and name != key:
        raise InputError(
            f"{path} also has {_some(beside)}, which the network lacks; if its whole function is "
            f"under {name!r}, add `weights_key: {name}`"
        )
    network.load_state_dict(state, strict=False)
    for name in optional.keys() & state.keys():
        optional[name].copy_(state[name])


def _states(value: Any, nest: str) -> Iterator[tuple[str, State]]:
    """The tensors of each mapping, at any depth."""
    if isinstance(value, Mapping):
        if state := {n: t for n, t in value.items() if isinstance(t, Tensor) and type(n) is str}:
            yield nest, state
        for name, inner in value.items():
            yield from _states(inner, f"{nest}{name}.")


def _faults(state: State, own: State, optional: State) -> str:
    known = own | optional
    shapes = [
        f"{key} ({list(state[key].shape)}, not {list(known[key].shape)})"
        for key in known
        if key in state and state[key].shape != known[key].shape
    ]
    # safetensors keeps one name of a tensor that has two, and old files lack batch norm's counter.
    loaded = {own[key].data_ptr() for key in own if key in state}
    lacking = [k for k in own if own[k].data_ptr() not in loaded and "num_batches_tracked" not in k]
    faults = {
        "it lacks": lacking,
        "the network has no": [key for key in state if key not in known],
        "it has another shape for": shapes,
    }
    return "; ".join(f"{fault} {_some(keys)}" for fault, keys in faults.items() if keys)


def _names(keys: list[str]) -> str:
    return _some([repr(key) for key in keys])


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:6]) + (f" and {len(keys) - 6} more" if len(keys) > 6 else "")


class _Ignored:
    """Stands for a class or a function that a checkpoint names, such as of its arguments."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _IgnoredMapping:
    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _read(content: bytes, path: str) -> Any:
    cure, ignored = "save network.state_dict() with torch.save or safetensors", []
    try:
        if content[8:9] == b"{":
            from safetensors.torch import load

            return load(content)
        if zipfile.is_zipfile(io.BytesIO(content)):
            ignored = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
        stand_ins = [
            (_IgnoredMapping if n.lower().endswith("dict") else _Ignored, n) for n in ignored
        ]
        with torch.serialization.safe_globals([*stand_ins]):
            value = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        if ignored and not any(_states(value, "")):
            raise pickle.UnpicklingError
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it is not loaded; {cure}") from None
    except Exception as error:
        raise InputError(f"{path} cannot be read as weights ({error}); {cure}") from None
    return value
