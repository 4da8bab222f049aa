"""A user's file of weights, loaded into their network without running anything in it."""

import hashlib
import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from hbounds.errors import InputError

_NESTS = ("state_dict", "model_state_dict", "model", "net")  # as checkpoints name their weights
_WRAPPERS = ("module.", "_orig_mod.")  # which DataParallel and torch.compile put before each key


def load_weights(network: nn.Module, path: str, sha256: str) -> None:
    """The file must still be the one that was planned with."""
    content = Path(path).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError(f"{path} changed after the sweep was planned; run the sweep again")
    state, own = _state(content, path), network.state_dict()
    for prefix in _WRAPPERS:
        if all(key.startswith(prefix) and key not in own for key in state):
            state = {key.removeprefix(prefix): value for key, value in state.items()}
    shapes = [
        f"{key} ({list(state[key].shape)}, not {list(own[key].shape)})"
        for key in own
        if key in state and state[key].shape != own[key].shape
    ]
    # safetensors keeps one name of a tensor that has two, and old files lack batch norm's counter.
    loaded = {own[key].data_ptr() for key in own if key in state}
    lacking = [k for k in own if own[k].data_ptr() not in loaded and "num_batches_tracked" not in k]
    faults = {
        "it lacks": lacking,
        "the network has no": [key for key in state if key not in own],
        "it has another shape for": shapes,
    }
    if found := [f"{fault} {_some(keys)}" for fault, keys in faults.items() if keys]:
        raise InputError(f"{path} does not fit the factory's network: {'; '.join(found)}")
    network.load_state_dict(state, strict=False)


def _some(keys: list[str]) -> str:
    return ", ".join(keys[:6]) + f" and {len(keys) - 6} more" * (len(keys) > 6)


def _state(content: bytes, path: str) -> Mapping[str, Tensor]:
    cure = "save network.state_dict() with torch.save or safetensors"
    state: Any
    try:
        if content[8:9] == b"{":
            from safetensors.torch import load

            state = load(content)
        else:
            state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it is not loaded; {cure}") from None
    except Exception as error:
        raise InputError(f"{path} cannot be read as weights ({error}); {cure}") from None
    if isinstance(state, Mapping):
        state = next((state[key] for key in _NESTS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping) or not all(isinstance(v, Tensor) for v in state.values()):
        raise InputError(f"{path} is not a state dict; {cure}")
    return state
