"""Reading a file of `torch.save` or of safetensors, without running any code that it names."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from hbounds.core.errors import InputError
from hbounds.core.unread_formats import refuse_hdf5_or_onnx

StateDict = dict[str, Tensor]

_CURE = "save network.state_dict() with torch.save or safetensors"


def read_state_dicts(content: bytes, path: str) -> list[tuple[str, StateDict]]:
    """The tensors of each mapping in a file, at any depth, after the keys that lead to it.

    For example, {"model": {"bias": b}, "epoch": 3} gives [("model.", {"bias": b})].
    """
    refuse_hdf5_or_onnx(path, content[:16])
    try:
        checkpoint = _load(content)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it is not loaded; {_CURE}") from None
    except Exception as error:
        raise InputError(f"{path} cannot be read as weights ({error}); {_CURE}") from None
    return list(_state_dicts_in(checkpoint, prefix=""))


def _load(content: bytes) -> Any:
    """PyTorch's safe loader refuses a file that names any unknown class, so those get stand-ins."""
    if content[8:9] == b"{":  # safetensors: 8 bytes of length, and then a JSON header
        from safetensors.torch import load

        return load(content)

    unknown_names = []
    if zipfile.is_zipfile(io.BytesIO(content)):
        unknown_names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
    stand_ins: list[Any] = []
    for name in unknown_names:
        stand_in = _MappingStandIn if name.lower().endswith("dict") else _StandIn
        stand_ins.append((stand_in, name))
    with torch.serialization.safe_globals(stand_ins):
        checkpoint = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)

    if stand_ins and not any(_state_dicts_in(checkpoint, prefix="")):
        raise pickle.UnpicklingError  # the weights were inside an object, such as a whole network
    return checkpoint


def _state_dicts_in(value: Any, prefix: str) -> Iterator[tuple[str, StateDict]]:
    if not isinstance(value, Mapping):
        return
    state = {
        name: entry
        for name, entry in value.items()
        if type(name) is str and isinstance(entry, Tensor)
    }
    if state:
        yield prefix, state
    for name, entry in value.items():
        yield from _state_dicts_in(entry, f"{prefix}{name}.")


class _StandIn:
    """For a class or function that a checkpoint names, such as its arguments'. It keeps nothing."""

    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _MappingStandIn:
    """For a kind of dictionary, whose entries are kept, since they may be the weights."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()
